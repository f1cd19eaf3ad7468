"""Learns the scale or the bins of a numeric column from a bounded sample."""

import warnings

import numpy as np

from keras_ctr.features.columns import Numeric
from keras_ctr.features.encodings import MISSING_NUMBER, Bins, Scale

SAMPLE_SIZE = 100_000
_NORMAL_QUARTILE_RANGE = 1.349


def as_float32(numbers: np.ndarray) -> np.ndarray:
    """Rounds as a request to the server does. What is too large for float32 becomes NaN."""
    return np.where(np.abs(numbers) < MISSING_NUMBER, numbers, np.nan).astype(np.float32)


class NumberSample:
    """A uniform sample of a column's numbers, the same however the rows are cut into batches."""

    def __init__(self, name: str, column: Numeric) -> None:
        self._name = name
        self._bins = column.bins
        self._random = np.random.default_rng(0)
        self._numbers = np.empty(0, np.float32)
        self._keys = np.empty(0)
        self._highest_key = 1.0

    def add(self, numbers: np.ndarray) -> None:
        """Gives each number a random key, and keeps those with the lowest."""
        numbers, keys = as_float32(numbers), self._random.random(len(numbers))
        chosen = ~np.isnan(numbers) & (keys < self._highest_key)
        self._numbers = np.concatenate([self._numbers, numbers[chosen]])
        self._keys = np.concatenate([self._keys, keys[chosen]])
        if len(self._keys) > SAMPLE_SIZE:
            lowest = np.argpartition(self._keys, SAMPLE_SIZE)[:SAMPLE_SIZE]
            self._numbers, self._keys = self._numbers[lowest], self._keys[lowest]
            self._highest_key = self._keys.max()

    def result(self) -> Scale | Bins:
        numbers = np.sort(self._numbers).astype(np.float64)
        if not len(numbers):
            warnings.warn(f"Column {self._name!r} holds no number in any row. Leave it out.", stacklevel=2)
            numbers = np.zeros(1)
        return _bins(numbers, self._bins) if self._bins else _scale(numbers)


def _scale(numbers: np.ndarray) -> Scale:
    lower, median, upper = np.quantile(numbers, [0.25, 0.5, 0.75])
    spread = (upper - lower) / _NORMAL_QUARTILE_RANGE
    if not spread:  # Mostly one value, such as a count that is usually 0: measure the others from it.
        distances = np.abs(numbers[numbers != median] - median)
        spread = np.median(distances) if len(distances) else 1.0
    return Scale(float(median), float(spread))


def _bins(ordered: np.ndarray, bins: int) -> Bins:
    """Moves each quantile to the nearest change of value, so that ties leave no bin empty."""
    changes = np.flatnonzero(np.diff(ordered)) + 1
    if len(changes) >= bins:
        cuts = np.arange(1, bins) * len(ordered) / bins
        changes = np.unique(changes[np.searchsorted((changes[:-1] + changes[1:]) / 2, cuts)])
    return Bins(tuple(ordered[changes].tolist()))
