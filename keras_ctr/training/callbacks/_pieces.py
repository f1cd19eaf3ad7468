"""Reads and writes a weight a piece at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import keras
import numpy as np

from keras_ctr._cpu import switch
from keras_ctr.layers.common import is_table

if switch.on_tensorflow():
    import tensorflow as tf

_NUMBERS_PER_PIECE = 2**18


def pieces(weight: keras.Variable) -> Iterator[tuple[Any, np.ndarray, Callable[[np.ndarray], Any]]]:
    """Each piece's index, its values, and a function that sets them.

    TensorFlow copies a table whenever it is read or assigned whole, and a table may take gigabytes.
    """
    has_one_copy = switch.on_tensorflow() and not isinstance(weight.value, tf.distribute.DistributedValues)
    if not (has_one_copy and is_table(weight)):
        yield ..., np.asarray(keras.ops.convert_to_tensor(weight.value)), weight.assign
        return

    def write(rows: Any, values: np.ndarray) -> None:
        weight.value.scatter_update(tf.IndexedSlices(tf.convert_to_tensor(values), rows))

    length, width = weight.shape
    step = max(_NUMBERS_PER_PIECE // width, 1)
    for start in range(0, length, step):
        rows = tf.range(start, min(start + step, length))
        yield slice(start, start + step), np.asarray(tf.gather(weight.value, rows)), partial(write, rows)
