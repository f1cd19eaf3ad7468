"""What `Schema.adapt` learns about a column: how its raw values become numbers."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

MISSING_INDEX = 0
UNKNOWN_INDEX = 1
FIRST_VALUE_INDEX = 2

# Numbers at least this large in size count as missing, which gives strict JSON a finite way to say so.
MISSING_NUMBER = 3e38


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


class Vocabulary:
    """The values of a column, or the number of bins that they are hashed into.

    Attributes:
        values: The known values in index order, starting at index 2. Empty when hashed.
        counts: For each index, 0 and 1 included, how many training rows hold it. None when not counted.
        hash_bins: When set, a value's index is `2 + Fingerprint64(value) % hash_bins`.
        size: The number of indices, with missing and unknown.
    """

    def __init__(
        self, values: Iterable[str] = (), counts: ArrayLike | None = None, hash_bins: int | None = None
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


@dataclass(frozen=True)
class VocabularyOutline:
    """A vocabulary's size and fingerprint: enough to build a model whose values are yet to be loaded."""

    size: int
    fingerprint: str


@dataclass(frozen=True)
class Scale:
    """Encodes `x` as `sign(z) * log(1 + |z|)` with `z = (x - center) / spread`, clipped to `±LIMIT`.

    The logarithm tames heavy tails, and the limit keeps products of embeddings within float16.
    """

    center: float
    spread: float

    LIMIT = 10.0
    size = 2  # one embedding that the value multiplies, and one for a missing value

    @property
    def fingerprint(self) -> str:
        return digest([float(self.center), float(self.spread)])


@dataclass(frozen=True)
class Bins:
    """Encodes `x` as 2 plus the number of boundaries that are at most `x`, and a missing value as 0."""

    boundaries: tuple[float, ...]

    @property
    def size(self) -> int:
        return FIRST_VALUE_INDEX + len(self.boundaries) + 1

    @property
    def fingerprint(self) -> str:
        return digest([float(boundary) for boundary in self.boundaries])


Encoding = Vocabulary | Scale | Bins
