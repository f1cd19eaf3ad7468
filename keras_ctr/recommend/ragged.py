"""Rows of uneven length in variables, and tables of names, so that an export carries them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

Tensor = Any


def lookup_table(names: Sequence[str] | np.ndarray, default: int) -> tf.lookup.StaticHashTable:
    """From each name to its place."""
    entries = tf.lookup.KeyValueTensorInitializer(tf.constant(names, tf.string), tf.range(len(names)))
    return tf.lookup.StaticHashTable(entries, default_value=default)


def marked(rows: Tensor, columns: Tensor, height: Tensor, width: Tensor) -> Tensor:
    """A matrix that counts the pairs of a row and a column."""
    return tf.scatter_nd(tf.stack([rows, columns], axis=-1), tf.ones_like(rows), [height, width])


class Ragged:
    """Entries by row, in their given order. Row `size` is empty, and so can stand for an unknown one.

    Args:
        rows: The row of each entry.
        size: The number of rows.
        columns: Arrays with a value for each entry.
    """

    def __init__(self, rows: np.ndarray, size: int, *columns: np.ndarray) -> None:
        order, starts = (
            np.argsort(rows, kind="stable"),
            np.cumsum([0, *np.bincount(rows, minlength=size + 1)]),
        )
        self._starts = tf.Variable(starts.astype(np.int64), trainable=False)
        self._columns = [
            tf.Variable(np.append(each[order], each.dtype.type(0)), trainable=False) for each in columns
        ]

    def take(self, rows: Tensor) -> tuple[Tensor, list[Tensor]]:
        """For each entry of these rows: the place of its row among them, and its values."""
        starts = tf.gather(self._starts, rows)
        ends = tf.cumsum(tf.gather(self._starts, rows + 1) - starts)
        entries = tf.range(ends[-1])
        places = tf.searchsorted(ends, entries, side="right")
        stored = entries + tf.gather(tf.gather(self._starts, rows + 1) - ends, places)
        return places, [tf.gather(column, stored) for column in self._columns]
