"""A combination of other columns' values, as one category."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_ctr.features.base import FIRST_VALUE_INDEX, UNKNOWN_INDEX, Columns, Encode, Encoding, Tensor
from keras_ctr.features.keys import Cells, KeyCounter, Tally
from keras_ctr.features.kinds.categorical import Indexed
from keras_ctr.features.kinds.derived import DEFAULT_MAX_KEYS, Derived
from keras_ctr.features.vocabulary import MAX_VOCABULARY_SIZE, Vocabulary


class Combinations(Vocabulary):
    """A vocabulary whose values are 64-bit keys."""

    def encoder(self, lookup: Callable[..., Encode]) -> Encode:
        import tensorflow as tf

        if bins := self.hash_bins:
            return lambda keys, folds=None: tf.cast(_hashed_indices(keys, bins), tf.int32)
        if not self.values:  # TensorFlow refuses an empty table.
            return lambda keys, folds=None: tf.fill(tf.shape(keys), UNKNOWN_INDEX)
        find = lookup(np.array(self.values, np.int64), np.arange(FIRST_VALUE_INDEX, self.size), UNKNOWN_INDEX)
        return lambda keys, folds=None: find(keys)


@dataclass(frozen=True, kw_only=True)
class Cross(Derived, Indexed):
    """The values of up to three other columns together, as one category with its own embedding.

    The encoder computes it, so tables and requests hold only the columns that it is made from.

    Args:
        columns: One to three `Categorical` or `Numeric` columns. A number takes part by its exact float32
            value, so `Cross("amount")` is that number as a category.
        min_count: Combinations held by fewer training rows than this are treated as unknown.
        max_size: Keep at most this many combinations, the most frequent first.
        hash_bins: Hash combinations into this many bins and keep no vocabulary.

    Examples:
        >>> from keras_ctr import Categorical, Schema
        >>> schema = Schema({"user": Categorical(), "item": Categorical(), "pair": Cross(["user", "item"])})
        >>> schema.adapt({"user": ["a", "a", "b"], "item": ["x", "x", "x"]}).encoding("pair").counts.tolist()
        [0, 1, 2]
    """

    min_count: int = 2
    max_size: int | None = DEFAULT_MAX_KEYS

    kind = "cross"
    vocabulary = Combinations

    def __post_init__(self) -> None:
        Derived.__post_init__(self)
        Indexed.__post_init__(self)

    def learner(self, name: str, columns: Columns, known: Vocabulary | None, label: str | None) -> Any:
        return _Counter(self, known or Combinations(hash_bins=self.hash_bins))

    def describe(self, encoding: Encoding) -> str:
        return f"{' & '.join(self.sources)}: {super().describe(encoding)}"


class _Counter:
    def __init__(self, column: Cross, known: Vocabulary) -> None:
        self._column, self._known = column, known
        self._max_size = column.max_size or MAX_VOCABULARY_SIZE
        self._counter = KeyCounter(self._max_size)
        self._counts = np.zeros(known.size, np.int64) if known.counts is None else known.counts.copy()
        self._rows = self._counts.sum()

    def add(self, cells: Cells, batch: Any) -> None:
        keys = cells.key(self._column.sources)
        self._rows += len(keys)
        if self._column.hash_bins:
            np.add.at(self._counts, _hashed_indices(keys, self._column.hash_bins), 1)
        else:
            zeros = np.zeros(len(keys), np.int8)
            self._counter.add(Tally(keys, folds=zeros, counts=zeros + 1, sums=zeros))

    def result(self) -> Combinations:
        if self._column.hash_bins:
            return Combinations(counts=self._counts, hash_bins=self._column.hash_bins)
        keys, _, counts, _ = self._counter.result()
        known, counts = np.array(self._known.values, np.int64), counts.astype(np.int64)
        _, indices, found = np.intersect1d(known, keys, assume_unique=True, return_indices=True)
        self._counts[FIRST_VALUE_INDEX + indices] += counts[found]
        counts[found] = 0
        new = np.argsort(-counts, kind="stable")[: self._max_size - len(known)]
        new = new[counts[new] >= self._column.min_count]
        totals = np.concatenate([self._counts, counts[new]])
        totals[UNKNOWN_INDEX] += self._rows - totals.sum()
        return Combinations([*self._known.values, *keys[new].tolist()], totals)


def _hashed_indices(keys: Tensor, bins: int) -> Tensor:
    high = keys // 2**32  # The low bits of a number's key are mostly zeros.
    return FIRST_VALUE_INDEX + high - high // bins * bins
