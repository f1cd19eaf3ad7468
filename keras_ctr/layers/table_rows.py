"""Reads rows of an embedding table, with a gradient that lists only those rows."""

import keras
from keras import ops

from keras_ctr._cpu import switch
from keras_ctr.layers.common import Tensor


def gather(variable: keras.Variable, rows: Tensor) -> Tensor:
    """Read rows of a table. On TensorFlow `ops.take` would copy all of it, once it is updated sparsely."""
    if switch.on_tensorflow():
        import tensorflow as tf

        variable._ctr_gathered = True
        return tf.gather(variable.value, rows)
    return ops.take(variable, rows, axis=0)


def was_gathered(variable: keras.Variable) -> bool:
    """Whether a variable's gradient may be sparse because of `gather`."""
    return hasattr(variable, "_ctr_gathered")
