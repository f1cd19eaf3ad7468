"""64-bit keys for combinations of raw values. Stored models depend on these hashes, so they never change."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from keras_ctr.features.base import Columns, Tensor
from keras_ctr.features.quantiles import MISSING_NUMBER

FOLDS = 10
NO_TIME = np.iinfo(np.int64).min
_MULTIPLIER = 0x5851F42D4C957F2D
_FEWEST_TO_MERGE = 2**18


def hashes(values: Tensor) -> Tensor:
    """An int64 for each canonically spelled string, number or time. Missing is a value like any other."""
    import tensorflow as tf

    if values.dtype == tf.string:
        return tf.strings.to_hash_bucket_fast(values, 2**63 - 1)
    if values.dtype == tf.int64:
        return values
    bits = tf.bitcast(values, tf.int32)
    bits = tf.where(tf.equal(bits, -(2**31)), 0, bits)  # -0.0 is 0.0
    return tf.cast(tf.where(tf.abs(values) < MISSING_NUMBER, bits, -1), tf.int64)


def id_keys(text: Tensor) -> Tensor:
    """The `hashes` of canonically spelled ids, with 0 for a missing one."""
    import tensorflow as tf

    return tf.where(tf.equal(text, ""), tf.constant(0, tf.int64), hashes(text))


def combine(parts: Iterable[Tensor]) -> Tensor:
    """One key from several columns' hashes, as arrays or as tensors. The products wrap around."""
    key = 0
    for part in parts:
        key = (key + part) * _MULTIPLIER
    return key


def fold_columns(columns: Columns) -> list[str]:
    """The columns that decide a row's fold: all with one raw value a row, in an order that is fixed."""
    return sorted(name for name, column in columns.items() if column.is_scalar and not column.sources)


def times_of(batch: Any, column: str) -> np.ndarray:
    """Nanoseconds since 1970. A row with no time counts as the earliest, so it sees no later row's label."""
    known = np.flatnonzero(~np.isnan(batch.numbers(column)))
    times = np.full(len(batch), NO_TIME)
    times[known] = (batch if len(known) == len(batch) else batch.take(known)).times(column)
    return times


class Cells(dict[str, Any]):
    """One batch's cells by column. It hashes a column's distinct values once, however many keys use them."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._hashes: dict[str, np.ndarray] = {}
        self._times: dict[str, np.ndarray] = {}

    def key(self, names: Sequence[str]) -> np.ndarray:
        """Each row's key for its values in these columns."""
        import tensorflow as tf

        for name in set(names) - self._hashes.keys():
            column = self._columns[name]
            with tf.device("CPU"):
                distinct = hashes(tf.constant(column.distinct(self[name]), column.raw_dtype))
            self._hashes[name] = column.spread(self[name], distinct.numpy())
        return combine(self._hashes[name] for name in names)

    def periods(self, batch: Any, time: str, ends: Sequence[int]) -> np.ndarray | None:
        """How many of these periods have ended by each row's time, or None if the batch has no times."""
        if time not in batch.cells:
            return None
        if time not in self._times:
            self._times[time] = times_of(batch, time)
        return np.searchsorted(ends, self._times[time], side="right")

    @cached_property
    def folds(self) -> np.ndarray | None:
        """Each row's fold, or None if the batch holds only a part of each row."""
        names = fold_columns(self._columns)
        if not all(name in self for name in names):
            return None
        key = self.key(names)
        return (combine([key ^ (key >> 32)]) >> 32) % FOLDS


class Tally(NamedTuple):
    """Rows and the sum of their labels, with an entry for a key in one fold."""

    keys: np.ndarray
    folds: np.ndarray
    counts: np.ndarray
    sums: np.ndarray


class KeyCounter:
    """Adds up tallies, and keeps the most frequent keys.

    A key is dropped whole and by its count alone. So whatever was dropped, an entry holds labels of its
    own fold only, and leaving that fold out leaves a row's label out.
    """

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self._parts: list[Tally] = []

    def add(self, tally: Tally) -> None:
        self._parts.append(tally)
        merged, *waiting = (len(part.keys) for part in self._parts)
        if sum(waiting) > max(merged // 2, _FEWEST_TO_MERGE):
            self._parts = [self._merged(2 * self._max_size)]  # with room for keys that catch up later

    def result(self) -> Tally:
        """One entry for each key and fold that has rows, sorted by key and then by fold."""
        return self._merged(self._max_size)

    def _merged(self, max_size: int) -> Tally:
        keys, folds, counts, sums = map(np.concatenate, zip(*self._parts, strict=True))
        keys, slots = np.unique(keys, return_inverse=True)
        if len(keys) > max_size:
            frequent = np.zeros(len(keys), bool)
            frequent[np.argsort(-np.bincount(slots, counts), kind="stable")[:max_size]] = True
            slots, folds, counts, sums = (part[frequent[slots]] for part in (slots, folds, counts, sums))
        places, entries = np.unique(slots * FOLDS + folds, return_inverse=True)
        return Tally(
            keys[places // FOLDS],
            (places % FOLDS).astype(np.int8),
            np.bincount(entries, counts),
            np.bincount(entries, sums),
        )
