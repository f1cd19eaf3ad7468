"""The encoding of columns whose values each get a row of the embedding table."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from keras_ctr.features.base import (
    FIRST_VALUE_INDEX,
    MISSING_INDEX,
    UNKNOWN_INDEX,
    Encode,
    Encoding,
    Tensor,
    digest,
)

MAX_VOCABULARY_SIZE = 100_000_000
_DRIFT_BINS = 10


def hashed_indices(text: Tensor, bins: int) -> Tensor:
    """`2 + FarmHash Fingerprint64(text) % bins`, with 0 for an empty string. Stored models depend on it."""
    import tensorflow as tf  # Only a hashed column makes `adapt` load TensorFlow.

    indices = FIRST_VALUE_INDEX + tf.cast(tf.strings.to_hash_bucket_fast(text, bins), tf.int32)
    return tf.where(tf.equal(text, ""), MISSING_INDEX, indices)


@dataclass(frozen=True)
class VocabularyOutline(Encoding):
    """A vocabulary's size and fingerprint: enough to build a model whose values are yet to be loaded."""

    size: int
    fingerprint: str

    complete = False


class Vocabulary(Encoding):
    """The values of a column, or the number of bins that they are hashed into.

    Attributes:
        values: The known values in index order, starting at index 2. Empty when hashed.
        counts: For each index, 0 and 1 included, how many training rows hold it. None when not counted.
        hash_bins: When set, a value's index is `2 + Fingerprint64(value) % hash_bins`.
        size: The number of indices, with missing and unknown.
    """

    def __init__(
        self, values: Iterable[Any] = (), counts: ArrayLike | None = None, hash_bins: int | None = None
    ) -> None:
        self.values = tuple(values)
        self.hash_bins = hash_bins
        self.size = FIRST_VALUE_INDEX + (hash_bins or len(self.values))
        self.counts: NDArray[np.int64] | None = None
        if counts is not None:
            self.counts = np.array(counts, dtype=np.int64)
            self.counts.flags.writeable = False

    @cached_property
    def fingerprint(self) -> str:
        return digest([self.hash_bins, self.values])

    def record(self, outline: bool) -> dict[str, Any]:
        if outline:
            return {"size": self.size, "fingerprint": self.fingerprint}
        counts = None if self.counts is None else self.counts.tolist()
        return {"values": self.values, "counts": counts, "hash_bins": self.hash_bins}

    def encoder(self, lookup: Callable[..., Encode]) -> Encode:
        if self.hash_bins:
            return partial(hashed_indices, bins=self.hash_bins)
        return lookup(["", *self.values], np.delete(np.arange(self.size), UNKNOWN_INDEX), UNKNOWN_INDEX)

    def inverse_counts(self, name: str) -> np.ndarray:
        if self.counts is None:
            raise ValueError(
                f"`minibatch_l2` needs to know how often each value of column {name!r} occurs. "
                "Call `schema = schema.adapt(train)` first, even if every column is hashed."
            )
        return (np.arange(self.size) != MISSING_INDEX) / np.maximum(self.counts, 1)

    @cached_property
    def _bins(self) -> np.ndarray:
        """Missing, unknown, and the known values in ten runs of equal mass, from the most frequent."""
        assert self.counts is not None
        order = FIRST_VALUE_INDEX + np.argsort(-self.counts[FIRST_VALUE_INDEX:], kind="stable")
        before, bins = np.cumsum(self.counts[order]) - self.counts[order], np.arange(self.size)
        bins[order] = FIRST_VALUE_INDEX + before * _DRIFT_BINS // (self.counts[order].sum() + 1)
        return bins

    def tally(self, encoded: np.ndarray, batch: Any, name: str) -> np.ndarray | None:
        if self.counts is None:
            return None
        return np.bincount(self._bins[encoded], minlength=FIRST_VALUE_INDEX + _DRIFT_BINS)

    def drift(self, tally: np.ndarray, with_histories: bool) -> tuple[float, str]:
        then = np.bincount(self._bins, self.counts, len(tally))
        then, now = then / then.sum(), tally / tally.sum()
        if with_histories:  # They were counted too, so only the empty and the unknown cells compare.
            then, now = (np.add.reduceat(shares, range(FIRST_VALUE_INDEX + 1)) for shares in (then, now))
        distance, how = float(np.abs(now - then).sum() / 2), "its common values have changed places"
        for index, what in ((MISSING_INDEX, "are empty"), (UNKNOWN_INDEX, "hold a value that is not known")):
            if now[index] - then[index] > distance / 2:
                how = f"{now[index]:.0%} of its cells {what}, against {then[index]:.0%} in training"
        return distance, how

    def matching_rows(self, old: Encoding) -> np.ndarray | None:
        if type(old) is not type(self) or self.hash_bins or old.hash_bins or old.values == self.values:
            return super().matching_rows(old)
        rows = {value: row for row, value in enumerate(old.values, FIRST_VALUE_INDEX)}
        known = [(row, rows[v]) for row, v in enumerate(self.values, FIRST_VALUE_INDEX) if v in rows]
        return np.array([(row, row) for row in range(FIRST_VALUE_INDEX)] + known)
