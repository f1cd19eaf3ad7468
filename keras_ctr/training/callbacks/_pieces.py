"""Reads and writes a weight a piece at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import keras
import numpy as np

from keras_ctr._cpu import switch
from keras_ctr.layers.common import is_table

_NUMBERS_PER_PIECE = 2**18


def pieces(weight: keras.Variable) -> Iterator[tuple[Any, np.ndarray, Callable[[np.ndarray], Any]]]:
    """Each piece's index, its values, and a function that sets them.

    TensorFlow copies a table whenever it is read or assigned whole, and a table may take gigabytes.
    """
    if not (switch.on_tensorflow() and is_table(weight) and _has_one_copy(weight)):
        yield ..., np.asarray(keras.ops.convert_to_tensor(weight.value)), weight.assign
        return
    import tensorflow as tf

    def write(rows: Any, values: np.ndarray) -> None:
        weight.value.scatter_update(tf.IndexedSlices(tf.convert_to_tensor(values), rows))

    length, width = weight.shape
    step = max(_NUMBERS_PER_PIECE // width, 1)
    for start in range(0, length, step):
        rows = tf.range(start, min(start + step, length))
        yield slice(start, start + step), np.asarray(tf.gather(weight.value, rows)), partial(write, rows)


def _has_one_copy(weight: keras.Variable) -> bool:
    import tensorflow as tf

    return not isinstance(weight.value, tf.distribute.DistributedValues)
