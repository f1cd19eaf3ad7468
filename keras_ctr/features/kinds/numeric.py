"""One number a row: scaled, cut into bins, or placed between knots."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_ctr.features.base import (
    FIRST_VALUE_INDEX,
    MISSING_INDEX,
    Column,
    Columns,
    Encode,
    Encoding,
    Tensor,
    digest,
)
from keras_ctr.features.knots import quantile_knots
from keras_ctr.features.quantiles import MISSING_NUMBER, NumberSample, as_float32

MAX_BINS = 10_000
MAX_KNOTS = 256  # A step weighs every knot for every row.
_NORMAL_QUARTILE_RANGE = 1.349
_TIME_UNITS = (1, 10**3, 10**6, 10**9)


class _Numbers(Encoding):
    """An encoding with `typical` values in rising order, and an `_encode(numbers, present)`."""

    typical: Any
    _encode: Callable[..., Tensor]

    def encoder(self, lookup: Callable[..., Encode]) -> Encode:
        # NaN is not less than anything, so it is missing too.
        return lambda x: self._encode(_in_training_unit(x, self.typical), abs(x) < MISSING_NUMBER)

    def _landmarks(self) -> tuple[float, float, float] | None:
        """The lowest number of training, its median and its highest."""
        return None

    def tally(self, encoded: np.ndarray, batch: Any, name: str) -> np.ndarray | None:
        if (landmarks := self._landmarks()) is None:
            return None
        x = np.asarray(_in_training_unit(as_float32(batch.numbers(name)), self.typical))
        lowest, median, highest = np.array(landmarks, np.float32)
        return np.sum([~np.isnan(x), (x < lowest) | (x > highest), x < median, x > median], axis=1)

    def drift(self, tally: np.ndarray, with_histories: bool) -> tuple[float, str]:
        if not tally[0]:
            return 1.0, "all of its cells are empty"
        outside, below, above = (tally[1:] / tally[0]).tolist()
        side, shift = "below" if below > above else "above", max(2 * max(below, above) - 1, 0)
        if outside >= shift / 2:
            return max(outside, shift), f"{outside:.0%} of its numbers lie outside the range of training"
        return shift, f"{max(below, above):.0%} of its numbers lie {side} the median of training"


@dataclass(frozen=True)
class Scale(_Numbers):
    """Encodes `x` as `sign(z) * log(1 + |z|)` with `z = (x - center) / spread`, clipped to `±LIMIT`.

    The logarithm tames heavy tails, and the limit keeps products of embeddings within float16.
    """

    center: float
    spread: float

    LIMIT = 10.0
    size, zero_rows = 2, (1,)  # one embedding that the value multiplies, and one for a missing value
    dtype, shape = "float32", (2,)  # the scaled value, and whether it is missing

    @classmethod
    def of(cls, numbers: np.ndarray) -> "Scale":
        lower, median, upper = np.quantile(numbers, [0.25, 0.5, 0.75])
        spread = (upper - lower) / _NORMAL_QUARTILE_RANGE
        if not spread:  # Mostly one value, such as a count that is usually 0: measure the others from it.
            distances = np.abs(numbers[numbers != median] - median)
            spread = np.median(distances) if len(distances) else 1.0
        return cls(float(median), float(spread))

    @property
    def fingerprint(self) -> str:
        return digest([float(self.center), float(self.spread)])

    @property
    def typical(self) -> Sequence[float]:
        return self.center - self.spread, self.center + self.spread

    def _landmarks(self) -> tuple[float, float, float]:
        return -np.inf, self.center, np.inf

    def __str__(self) -> str:
        return f"center {self.center:.6g}, spread {self.spread:.6g}"

    def _encode(self, numbers: Tensor, present: Tensor) -> Tensor:
        import tensorflow as tf

        z = (tf.cast(numbers, tf.float64) - self.center) / self.spread  # No distance overflows float64.
        scaled = tf.cast(tf.sign(z) * tf.minimum(tf.math.log1p(tf.abs(z)), self.LIMIT), tf.float32)
        return tf.stack([tf.where(present, scaled, 0.0), tf.cast(~present, tf.float32)], axis=-1)

    @staticmethod
    def rows(encoded: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        return encoded[:, :, 1], encoded[:, :, 0] + encoded[:, :, 1]

    def ramps(self) -> list[range]:
        return [range(1)]


@dataclass(frozen=True)
class Bins(_Numbers):
    """Encodes `x` as 2 plus the number of boundaries that are at most `x`, and a missing value as 0."""

    boundaries: tuple[float, ...]

    @classmethod
    def of(cls, ordered: np.ndarray, bins: int) -> "Bins":
        """Moves each quantile to the nearest change of value, so that ties leave no bin empty."""
        changes = np.flatnonzero(np.diff(ordered)) + 1
        if len(changes) >= bins:
            cuts = np.arange(1, bins) * len(ordered) / bins
            changes = np.unique(changes[np.searchsorted((changes[:-1] + changes[1:]) / 2, cuts)])
        return cls(tuple(ordered[changes].tolist()))

    @property
    def size(self) -> int:
        return FIRST_VALUE_INDEX + len(self.boundaries) + 1

    @property
    def fingerprint(self) -> str:
        return digest([float(boundary) for boundary in self.boundaries])

    @property
    def typical(self) -> Sequence[float]:
        return self.boundaries

    def __str__(self) -> str:
        return f"{len(self.boundaries) + 1} quantile bins"

    def _encode(self, numbers: Tensor, present: Tensor) -> Tensor:
        import tensorflow as tf

        bins = tf.raw_ops.Bucketize(input=numbers, boundaries=list(self.boundaries))
        return tf.where(present, FIRST_VALUE_INDEX + bins, MISSING_INDEX)


@dataclass(frozen=True)
class Knots(_Numbers):
    """Encodes `x` as a fractional row: 1 at the first knot, 2 at the next, and so on. Missing is row 0."""

    knots: tuple[float, ...]
    median: float | None = None

    dtype, zero_rows, fractional = "float32", (MISSING_INDEX,), True

    @property
    def size(self) -> int:
        return 1 + len(self.knots)

    @property
    def fingerprint(self) -> str:
        return digest(["knots", self.knots])

    @property
    def typical(self) -> Sequence[float]:
        return self.knots

    def __str__(self) -> str:
        return f"piecewise linear between {len(self.knots)} knots"

    def record(self, outline: bool) -> dict[str, Any]:
        return {"knots": self.knots} if outline or self.median is None else super().record(outline)

    def ramps(self) -> list[range]:
        return [range(1, self.size)]

    def _landmarks(self) -> tuple[float, float, float]:
        return self.knots[0], np.nan if self.median is None else self.median, self.knots[-1]

    def extended(self, ordered: np.ndarray) -> "Knots":
        """With up to two more knots on each side that a hundredth of these numbers lie beyond."""
        sides = ordered[ordered < self.knots[0]], ordered[ordered > self.knots[-1]]
        added = {knot for side in sides if 100 * len(side) > len(ordered) for knot in quantile_knots(side, 2)}
        knots = (
            tuple(sorted({*self.knots, *added})) if len(self.knots) + len(added) <= MAX_KNOTS else self.knots
        )
        return Knots(knots, float(np.median(ordered)) if len(ordered) else self.median)

    def matching_rows(self, old: Encoding) -> np.ndarray | None:
        """A knot beyond the old ends starts as the nearest end, so no score changes."""
        if not isinstance(old, Knots) or {k for k in self.knots if old.knots[0] <= k <= old.knots[-1]} != {
            *old.knots
        }:
            return None
        nearest = np.searchsorted(old.knots, self.knots).clip(max=len(old.knots) - 1)
        return np.column_stack([np.arange(self.size), np.append(MISSING_INDEX, 1 + nearest)])

    def _encode(self, numbers: Tensor, present: Tensor) -> Tensor:
        import tensorflow as tf

        segments = tf.raw_ops.Bucketize(input=numbers, boundaries=list(self.knots[1:]))
        starts, widths = np.array(self.knots), np.diff(self.knots, append=np.inf)  # flat after the last
        shares = (tf.cast(numbers, tf.float64) - tf.gather(starts, segments)) / tf.gather(widths, segments)
        positions = tf.cast(segments + 1, tf.float32) + tf.cast(tf.maximum(shares, 0), tf.float32)
        return tf.where(present, positions, float(MISSING_INDEX))


@dataclass(frozen=True, kw_only=True)
class Numeric(Column):
    """One number or time a row. NaN and infinities count as missing, which has its own embedding.

    By default one embedding is multiplied by the centred, log-compressed value.

    Args:
        bins: Cut the values at their quantiles into at most this many bins, each with an embedding.
        knots: Give at most this many quantiles an embedding each, from the lowest value to the highest.
            The embedding is linear between two knots, and constant beyond the ends.
    """

    bins: int | None = None
    knots: int | None = None

    kind = "numeric"
    raw_dtype = "float32"

    def __post_init__(self) -> None:
        self._check_count("bins", 2, MAX_BINS, optional=True)
        self._check_count("knots", 2, MAX_KNOTS, optional=True)
        if self.bins and self.knots:
            raise ValueError(f"Numeric got bins={self.bins} and knots={self.knots}. Pass one or the other.")

    def learner(self, name: str, columns: Columns, known: Encoding | None, label: str | None) -> Any:
        def encoding(ordered: np.ndarray) -> Encoding:
            if not len(ordered):
                warnings.warn(f"Column {name!r} holds no number in any row. Leave it out.", stacklevel=2)
                ordered = np.zeros(1)
            if self.knots:
                return Knots(quantile_knots(ordered, self.knots), float(np.median(ordered)))
            return Bins.of(ordered, self.bins) if self.bins else Scale.of(ordered)

        if isinstance(known, Knots):
            return NumberSample(name, known.extended)
        return None if known else NumberSample(name, encoding)

    def load_encoding(self, record: dict[str, Any]) -> Encoding:
        if self.knots:
            return Knots(tuple(record["knots"]), record.get("median"))
        return Scale(**record) if "center" in record else Bins(tuple(record["boundaries"]))

    def describe(self, encoding: Encoding) -> str:
        return str(encoding)

    def read(self, batch: Any, name: str, columns: Columns) -> dict[str, Any]:
        return {name: batch.numbers(name)}

    def plain(self, batch: Any, name: str) -> np.ndarray:
        return batch.numbers(name)

    def distinct(self, cells: np.ndarray) -> np.ndarray:
        return as_float32(cells)

    def request(self, cells: np.ndarray) -> np.ndarray:
        return np.nan_to_num(as_float32(cells), nan=MISSING_NUMBER)

    def shown(self, cells: np.ndarray) -> np.ndarray:
        return cells[:, None]

    def examples(self, encoding: _Numbers) -> list[Any]:
        return [*np.quantile(encoding.typical or [0.0], [0.5, 0.0, 1.0]).tolist(), None]


def time_unit(typical: Sequence[float]) -> int | None:
    """For numbers that are times since 1970, how many of their unit make a second."""
    from keras_ctr.tables.times import EPOCH_SECONDS

    first, last = EPOCH_SECONDS
    for unit in _TIME_UNITS if typical else ():
        # Amounts of this size range far more widely than times do.
        if first * unit < typical[0] and typical[-1] < min(last * unit, 2 * typical[0]):
            return unit
    return None


def _in_training_unit(numbers: Tensor, typical: Sequence[float]) -> Tensor:
    """Lets a column that was adapted on times since 1970 take them in any unit."""
    import tensorflow as tf

    from keras_ctr.tables.times import EPOCH_SECONDS

    if (unit := time_unit(typical)) is None:
        return numbers
    first, last = EPOCH_SECONDS
    for other in (other for other in _TIME_UNITS if other != unit):
        in_other_unit = (numbers > first * other) & (numbers < last * other)
        numbers = tf.where(in_other_unit, numbers * (unit / other), numbers)
    return numbers
