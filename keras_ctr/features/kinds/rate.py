"""The smoothed label mean, and the count, of a value or a combination of values."""

import hashlib
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from keras_ctr.features.base import Columns, Encode, Encoding, Tensor, digest
from keras_ctr.features.keys import FOLDS, Cells, KeyCounter, Tally, fold_columns
from keras_ctr.features.kinds.derived import DEFAULT_MAX_KEYS, Derived, loaded, stored
from keras_ctr.features.knots import quantile_knots

KNOTS = 5  # for the rate, and as many for the count
MAX_KEYS = 10_000_000

_BITS_SET = np.array([bits.bit_count() for bits in range(2**FOLDS)])


@dataclass(frozen=True, eq=False)
class RateOutline(Encoding):
    """A rate's rows of the table: one for each knot of the rate, then one for each knot of the count."""

    rate_knots: Sequence[float]
    count_knots: Sequence[float]
    fingerprint: str

    # The fractional rows of the rate and the count: from all training rows, then without the row's fold.
    dtype, shape = "float32", (4,)
    zero_rows = ()
    complete, fractional = False, True

    @property
    def size(self) -> int:
        return len(self.rate_knots) + len(self.count_knots)

    def ramps(self) -> list[range]:
        return [range(len(self.rate_knots)), range(len(self.rate_knots), self.size)]

    def record(self, outline: bool) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("rate_knots", "count_knots", "fingerprint")}

    @staticmethod
    def rows(encoded: Tensor, training: bool) -> tuple[Tensor, None]:
        from keras import ops

        return ops.transpose(encoded[:, :, 2:] if training else encoded[:, :, :2], (0, 2, 1)), None

    def held_out(self, encoded: np.ndarray) -> np.ndarray:
        return np.tile(encoded[:, 2:], 2)

    def matching_rows(self, old: Encoding) -> np.ndarray | None:
        """A row stands for a knot, whatever has been counted since."""
        same = isinstance(old, RateOutline) and old.knots == self.knots
        return super().matching_rows(self) if same else None

    @property
    def knots(self) -> tuple[tuple[float, ...], ...]:
        return tuple(self.rate_knots), tuple(self.count_knots)


@dataclass(frozen=True, eq=False)
class Rates(RateOutline):
    """The rows and labels that were counted for each key, fold by fold.

    Attributes:
        task: "binary" or "regression", which says how `extend` reads labels.
        rows_seen, label_sum: Over all training rows, those of dropped keys included.
        keys: In rising order.
        filled: For each key, a bit for each fold that has rows.
        counts, sums: An entry for each of those bits, by key and then by fold.
        ends: If the folds are periods, the nanosecond at which each has ended.
    """

    task: str
    smoothing: float
    rows_seen: int
    label_sum: float
    keys: np.ndarray
    filled: np.ndarray
    counts: np.ndarray
    sums: np.ndarray
    ends: Sequence[int] = ()

    complete = True

    def record(self, outline: bool) -> dict[str, Any]:
        if outline:
            return super().record(outline)
        return {name: stored(getattr(self, name)) for name in self.__dataclass_fields__}

    def encoder(self, lookup: Callable[..., Encode]) -> Encode:
        import tensorflow as tf

        find = lookup(self.keys, np.arange(len(self.keys)), len(self.keys))
        with tf.init_scope(), tf.device("CPU"):
            table = tf.constant(self._positions(*self._totals))

        def encode(keys: Tensor, folds: np.ndarray | None = None) -> Tensor:
            slots = find(keys)
            whole = tf.gather(table, slots)
            held = whole if folds is None else self._positions(*self.without_fold(slots.numpy(), folds))
            return tf.concat([whole, held], axis=1)

        return encode

    def entries(self) -> Tally:
        slots, folds = np.nonzero(self.filled[:, None] & (1 << np.arange(FOLDS, dtype=np.uint16)))
        return Tally(self.keys[slots], folds, self.counts, self.sums)

    def without_fold(self, slots: np.ndarray, folds: np.ndarray) -> tuple[np.ndarray, ...]:
        """These keys' counts and sums in other folds, or earlier periods. The last slot is for unknowns."""
        filled, bit = np.append(self.filled, 0)[slots], 1 << folds
        if self.ends:
            starts = np.append(self._starts, 0)[slots]
            stops = starts + _BITS_SET[filled & (bit - 1)]
            return tuple(running[stops] - running[starts] for running in self._running)
        counted = np.flatnonzero(filled & bit)
        entries = self._starts[slots[counted]] + _BITS_SET[(filled & (bit - 1))[counted]]
        counts, sums = (totals[slots] for totals in self._totals)
        counts[counted] -= self.counts[entries]
        sums[counted] -= self.sums[entries]
        return counts, sums

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum(_BITS_SET[self.filled]) - _BITS_SET[self.filled]

    @cached_property
    def _running(self) -> list[np.ndarray]:
        return [np.append(0, np.cumsum(part, dtype=np.float64)) for part in (self.counts, self.sums)]

    @cached_property
    def _totals(self) -> list[np.ndarray]:
        parts = self.counts, self.sums
        return [np.append(np.add.reduceat(part, self._starts, dtype=np.float64), 0) for part in parts]

    def _positions(self, counts: np.ndarray, sums: np.ndarray) -> np.ndarray:
        rates = _smoothed(counts, sums, self.smoothing, self.label_sum / self.rows_seen)
        rate_rows, count_rows = self.ramps()
        of_rates = np.interp(rates, self.rate_knots, rate_rows)
        of_counts = np.interp(np.log1p(counts), np.log1p(self.count_knots), count_rows)
        return np.stack([of_rates, of_counts], axis=1, dtype=np.float32)


@dataclass(frozen=True)
class Rate(Derived):
    """How often the label was 1, or its mean, in the training rows that share a row's values.

        rate = (sum of labels + smoothing * overall mean) / (count + smoothing)
        embedding = f(rate) + g(log(1 + count)), with f and g learned and piecewise linear

    In training, the sum and the count leave out the row's own tenth of the table, so that no row sees its
    own label. The encoder computes the column, and `adapt` needs `label=` for it.

    Args:
        columns: One to three `Categorical` or `Numeric` columns. A number takes part by its exact float32
            value. Values count as they are written, even if their own column treats them as unknown.
        smoothing: How many rows at the overall mean are added to each value's own.
        max_size: Keep at most this many values, the most frequent first. The others have a count of 0.
        time: A column of times, which need not be in the schema. The tenths are then periods, and a training
            row counts only those that ended before it. Scoring counts all, and needs no time.

    Examples:
        >>> from keras_ctr import Categorical, Schema
        >>> schema = Schema({"user": Categorical(), "item": Categorical(), "item_rate": Rate("item")})
        >>> table = {"user": ["a", "b", "c"], "item": ["x", "x", "y"], "clicked": [1, 0, 0]}
        >>> schema.adapt(table, label="clicked").summary().splitlines()[-1]
        'item_rate  rate         item: label mean and count of 2 values'
    """

    _: KW_ONLY
    smoothing: float = 2.0
    max_size: int = DEFAULT_MAX_KEYS
    time: str | None = None

    kind = "rate"
    uses_label = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_count("max_size", 1, MAX_KEYS)
        if not isinstance(self.smoothing, Real) or not 0 < self.smoothing < math.inf:
            raise ValueError(f"Rate got smoothing={self.smoothing!r}. Pass a number above 0, such as 2.")
        object.__setattr__(self, "smoothing", float(self.smoothing))

    @property
    def ordered_by(self) -> str | None:
        return self.time

    def needs(self, name: str, columns: Columns) -> list[str]:
        return list(self.sources) if self.time else fold_columns(columns)

    def folds(self, cells: Cells, batch: Any, encoding: Any) -> np.ndarray | None:
        """Each row's fold, or None if the batch lacks what decides it."""
        return cells.periods(batch, self.time, encoding.ends) if self.time else cells.folds

    def learner(self, name: str, columns: Columns, known: Rates | None, label: str) -> Any:
        if not self.time and set(self.sources) == set(fold_columns(columns)):
            warnings.warn(
                f"Column {name!r} is the rate of all the schema's single-valued columns together. Rows that "
                "agree in all of them share a fold, so training always sees a count of 0. Use a Cross.",
                stacklevel=2,
            )
        return _Counter(self, known, label)

    def load_encoding(self, record: dict[str, Any]) -> Encoding:
        return (Rates if "keys" in record else RateOutline)(**{k: loaded(v) for k, v in record.items()})

    def describe(self, encoding: Encoding) -> str:
        values = f" of {len(encoding.keys):,} values" if isinstance(encoding, Rates) else ""
        return f"{' & '.join(self.sources)}: label mean and count{values}"


class _Counter:
    def __init__(self, column: Rate, known: Rates | None, label: str) -> None:
        self._column, self._known, self._label = column, known, label
        self._counter = KeyCounter(column.max_size)
        self._rows, self._sum = (known.rows_seen, known.label_sum) if known else (0, 0.0)
        self._zero_or_one = self._signed = not known
        self.ends: Sequence[int] = ()
        if known:
            entries = known.entries()
            self._counter.add(entries._replace(folds=0 * entries.folds) if known.ends else entries)

    def begin(self, ordered_times: np.ndarray) -> None:
        """Cuts the new rows into periods. What was counted before makes up the first."""
        periods = FOLDS - bool(self._known)
        starts = ordered_times[np.arange(periods) * len(ordered_times) // periods]
        self.ends = [*starts[0 if self._known else 1 :].tolist(), int(ordered_times[-1]) + 1]

    def add(self, cells: Cells, batch: Any) -> None:
        if self._known:
            labels = batch.labels(self._label, self._known.task).astype(np.float64)
        else:  # Only the whole column tells clicks from other numbers.
            labels = batch.label_numbers(self._label)
            if not (valid := np.abs(labels) <= np.finfo(np.float32).max).all():
                task = "binary" if np.isin(labels[valid], (-1, 0, 1)).all() else "regression"
                batch.labels(self._label, task)  # refuses the cell, by its row
            self._zero_or_one &= bool(np.all((labels == 0) | (labels == 1)))
            self._signed &= bool(np.all(np.abs(labels) == 1))
        self._rows, self._sum = self._rows + len(labels), self._sum + float(labels.sum())
        folds = self._column.folds(cells, batch, self)
        assert folds is not None
        self._counter.add(
            Tally(cells.key(self._column.sources), folds, np.ones(len(labels), np.int8), labels)
        )

    def result(self) -> Rates:
        keys, folds, counts, sums = self._counter.result()
        if self._signed:  # -1/1 becomes 0/1.
            sums, self._sum = (sums + counts) / 2, (self._sum + self._rows) / 2
        task = (
            self._known.task
            if self._known
            else "binary"
            if self._zero_or_one or self._signed
            else "regression"
        )
        is_first = np.append(True, keys[1:] != keys[:-1])
        starts, slots = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        knots = self._known.knots if self._known else self._knots(slots, counts, sums)
        whole = np.min_scalar_type(int(counts.max()))
        arrays = (
            keys[starts],
            np.add.reduceat(1 << folds.astype(np.int64), starts).astype(np.uint16),
            counts.astype(whole),
            sums.astype(whole) if task == "binary" else sums,
        )
        facts = task, self._column.smoothing, self._rows, self._sum
        fingerprint = digest([knots, facts, [hashlib.sha256(array.data).hexdigest() for array in arrays]])
        return Rates(knots[0], knots[1], fingerprint, *facts, *arrays, self.ends)

    def _knots(
        self, slots: np.ndarray, counts: np.ndarray, sums: np.ndarray
    ) -> tuple[tuple[float, ...], ...]:
        """Quantiles of the rates that training sees, and counts from 0 in even steps of their logarithm.

        Quantiles of the counts could lie so close that the tenth which training leaves out would cross them.
        """
        totals = np.bincount(slots, counts)
        others: tuple[np.ndarray, ...] = totals[slots] - counts, np.bincount(slots, sums)[slots] - sums
        if self.ends:
            firsts = np.searchsorted(slots, slots)
            others = tuple((before := np.cumsum(part) - part) - before[firsts] for part in (counts, sums))
        rates = _smoothed(others[0], others[1], self._column.smoothing, self._sum / self._rows)
        count_knots = np.unique(np.geomspace(1, totals.max(), KNOTS - 1).round())
        return quantile_knots(rates, KNOTS, counts), (0.0, *count_knots.tolist())


def _smoothed(counts: np.ndarray, sums: np.ndarray, smoothing: float, overall: float) -> np.ndarray:
    return (sums + smoothing * overall) / (counts + smoothing)
