"""How many clicks a value has had lately."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from keras_ctr.features.base import Columns, Encode, Encoding, Tensor, digest
from keras_ctr.features.keys import FOLDS, Cells, KeyCounter, Tally
from keras_ctr.features.kinds.derived import DEFAULT_MAX_KEYS, Derived, loaded, stored

_KNOTS = 5


@dataclass(frozen=True, eq=False)
class TrendOutline(Encoding):
    """Rows of the table for counts from 0 to `highest`, in even steps of their logarithm."""

    highest: float
    fingerprint: str

    size, zero_rows = _KNOTS, ()
    dtype, shape = "float32", (2,)  # the fractional row from the last period, and from that before the row's
    complete, fractional = False, True

    def ramps(self) -> list[range]:
        return [range(self.size)]

    def record(self, outline: bool) -> dict[str, Any]:
        names = ("highest", "fingerprint") if outline else self.__dataclass_fields__
        return {name: stored(getattr(self, name)) for name in names}

    @staticmethod
    def rows(encoded: Tensor, training: bool) -> tuple[Tensor, None]:
        return encoded[:, :, int(training)], None

    def held_out(self, encoded: np.ndarray) -> np.ndarray:
        return encoded[:, [1, 1]]

    def matching_rows(self, old: Encoding) -> np.ndarray | None:
        """A row stands for a share of the highest count, however many clicks that is."""
        return super().matching_rows(self) if isinstance(old, TrendOutline) else None


@dataclass(frozen=True, eq=False)
class Trends(TrendOutline):
    """Each key's clicks in each period, by key. `ends` holds the nanosecond at which each has ended."""

    keys: np.ndarray
    clicks: np.ndarray
    ends: Sequence[int]

    complete = True

    def encoder(self, lookup: Callable[..., Encode]) -> Encode:
        import tensorflow as tf

        find = lookup(self.keys, np.arange(len(self.keys)), len(self.keys))
        # A column for before the first period, and a row for unknown keys.
        clicks = np.pad(self.clicks.reshape(len(self.keys), -1), [(0, 1), (1, 0)])
        positions = (np.log1p(clicks) / np.log1p(self.highest)).clip(max=1).astype(np.float32) * (
            self.size - 1
        )
        with tf.init_scope(), tf.device("CPU"):
            latest = tf.constant(positions[:, -1])

        def encode(keys: Tensor, periods: np.ndarray | None = None) -> Tensor:
            now = tf.gather(latest, slots := find(keys))
            return tf.stack([now, now if periods is None else positions[slots.numpy(), periods]], axis=1)

        return encode


@dataclass(frozen=True)
class Trend(Derived):
    """How many clicks a row's values had in the latest tenth of the training rows.

    A training row gets the count of the tenth before its own, and so nothing from its own time or later. The
    encoder computes the column, and `adapt` needs `label=` for it. Scoring needs no time.

    Args:
        columns: One to three `Categorical` or `Numeric` columns, as for `Rate`.
        time: The column of times, which need not be in the schema.

    Examples:
        >>> from keras_ctr import Categorical, Schema
        >>> schema = Schema({"item": Categorical(), "lately": Trend("item", time="day")})
        >>> table = {"item": ["x", "x", "y"], "day": [1, 2, 3], "clicked": [1, 0, 1]}
        >>> schema.adapt(table, label="clicked").summary().splitlines()[-1]
        'lately  trend        item: recent clicks of 2 values'
    """

    _: KW_ONLY
    time: str

    kind, uses_label = "trend", True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_text("time")

    @property
    def ordered_by(self) -> str:
        return self.time

    def folds(self, cells: Cells, batch: Any, encoding: Any) -> np.ndarray | None:
        return cells.periods(batch, self.time, encoding.ends)

    def learner(self, name: str, columns: Columns, known: Trends | None, label: str) -> Any:
        return _Counter(self, known, label)

    def load_encoding(self, record: dict[str, Any]) -> Encoding:
        return (Trends if "keys" in record else TrendOutline)(**{k: loaded(v) for k, v in record.items()})

    def describe(self, encoding: Encoding) -> str:
        values = f" of {len(encoding.keys):,} values" if isinstance(encoding, Trends) else ""
        return f"{' & '.join(self.sources)}: recent clicks{values}"


class _Counter:
    def __init__(self, column: Trend, known: Trends | None, label: str) -> None:
        self._column, self._known, self._label = column, known, label
        self._counter = KeyCounter(DEFAULT_MAX_KEYS)
        if known:  # Its last period is the first now, and all the new rows are the second.
            last = known.clicks.reshape(len(known.keys), -1)[:, -1]
            self._counter.add(Tally(known.keys, np.zeros(len(last), np.int8), last, last))

    def begin(self, ordered_times: np.ndarray) -> None:
        starts = ordered_times[[0] if self._known else np.arange(1, FOLDS) * len(ordered_times) // FOLDS]
        self.ends = [*starts.tolist(), int(ordered_times[-1]) + 1]

    def add(self, cells: Cells, batch: Any) -> None:
        clicks, periods = batch.labels(self._label), self._column.folds(cells, batch, self)
        assert periods is not None
        self._counter.add(Tally(cells.key(self._column.sources), periods, clicks, clicks))

    def result(self) -> Trends:
        tally = self._counter.result()
        keys, slots = np.unique(tally.keys, return_inverse=True)
        clicks = np.zeros((len(keys), len(self.ends)), np.float32)
        clicks[slots, tally.folds] = tally.sums
        if self._known:  # The new clicks push out as many old ones, so that counts keep their scale.
            old, new = clicks.sum(axis=0) + 1e-9
            clicks[:, 1] = clicks[:, 0] * max(1 - new / old, 0) + clicks[:, 1] * min(old / new, 1)
        highest = self._known.highest if self._known else max(float(clicks.max()), 1.0)
        fingerprint = digest(
            [highest, self.ends, [hashlib.sha256(a.data).hexdigest() for a in (keys, clicks)]]
        )
        return Trends(highest, fingerprint, keys, clicks.ravel(), self.ends)
