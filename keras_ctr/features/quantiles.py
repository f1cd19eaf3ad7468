"""A bounded sample of a numeric column, to take its quantiles from."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

SAMPLE_SIZE = 100_000
# Numbers at least this large in size count as missing, which gives strict JSON a finite way to say so.
MISSING_NUMBER = 3e38


def as_float32(numbers: np.ndarray) -> np.ndarray:
    """Rounds as a request to the server does. What is too large for float32 becomes NaN."""
    return np.where(np.abs(numbers) < MISSING_NUMBER, numbers, np.nan).astype(np.float32)


class NumberSample:
    """A uniform sample of a column's numbers, the same however the rows are cut into batches."""

    def __init__(self, name: str, encoding_of: Callable[[np.ndarray], Any]) -> None:
        self._name = name
        self._encoding_of = encoding_of
        self._random = np.random.default_rng(0)
        self._numbers = np.empty(0, np.float32)
        self._keys = np.empty(0)
        self._highest_key = 1.0

    def add(self, cells: Mapping[str, Any], batch: Any) -> None:
        """Gives each number a random key, and keeps those with the lowest."""
        numbers, keys = as_float32(cells[self._name]), self._random.random(len(batch))
        chosen = ~np.isnan(numbers) & (keys < self._highest_key)
        self._numbers = np.concatenate([self._numbers, numbers[chosen]])
        self._keys = np.concatenate([self._keys, keys[chosen]])
        if len(self._keys) > SAMPLE_SIZE:
            lowest = np.argpartition(self._keys, SAMPLE_SIZE)[:SAMPLE_SIZE]
            self._numbers, self._keys = self._numbers[lowest], self._keys[lowest]
            self._highest_key = self._keys.max()

    def result(self) -> Any:
        return self._encoding_of(np.sort(self._numbers).astype(np.float64))
