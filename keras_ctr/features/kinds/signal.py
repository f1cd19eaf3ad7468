"""Columns that the encoder computes from a row's history and its list."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_ctr.features.base import MISSING_INDEX, Column, Columns, Encode, Encoding, Tensor, unknown_column
from keras_ctr.features.kinds.categorical import Indexed

_COUNT, _AGE, _RATIO = 11, 32, 17
# The knots of each function in `signals.py` that gives a position among some.
_KNOTS = {
    **dict.fromkeys(("event_count", "match_count", "match_steps", "list_length", "visit_steps"), _COUNT),
    **dict.fromkeys(("idle_time", "match_age", "visit_age"), _AGE),
    **dict.fromkeys(("list_spread", "over_median", "over_visit", "rank_from_visit"), _RATIO),
    "list_rank": 9,
}


@dataclass(frozen=True)
class Steps(Encoding):
    """A fractional row among fixed knots, which start at row 1."""

    knots: int

    dtype, zero_rows, fractional = "float32", (MISSING_INDEX,), True

    @property
    def size(self) -> int:
        return 1 + self.knots

    @property
    def fingerprint(self) -> str:
        return f"steps {self.knots}"

    def encoder(self, lookup: Callable[..., Encode]) -> Encode:
        return lambda positions: positions

    def ramps(self) -> list[range]:
        return [range(1, self.size)]


class Measured(Column):
    """A column whose input is the function `measure` of `signals.py`, of the columns in `compared`."""

    measure: str

    def compute(self, *values: Tensor) -> Tensor:
        import tensorflow as tf

        from keras_ctr.features.signals import FUNCTIONS

        return tf.reshape(FUNCTIONS[self.measure](*values), [-1, *filter(None, [self.events])])

    @property
    def events(self) -> int | None:
        """The length of the input, if it has a number for each event."""
        return None

    def check(self, name: str, columns: Columns) -> None:
        for other in (other for other in self.compared(name) if other not in columns):
            raise ValueError(
                f"Column {name!r} is computed from {other!r}, which is not in the schema. "
                + unknown_column(other, columns)
            )

    def first_encoding(self) -> Encoding | None:
        return Steps(_KNOTS[self.measure]) if self.measure in _KNOTS else None

    def needs(self, name: str, columns: Columns) -> list[str]:
        return []

    def learner(self, name: str, columns: Columns, known: Encoding | None, label: str | None) -> Any:
        return None

    def load_encoding(self, record: dict[str, Any]) -> Encoding:
        return Steps(**record)


@dataclass(frozen=True)
class Signal(Measured):
    """A measure of some raw columns. With `of`, it gives that column's values and shares its embeddings."""

    measure: str
    columns: Sequence[str]
    of: str | None = None

    kind = "signal"

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", tuple(self.columns))

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(self.columns)

    def compared(self, name: str) -> tuple[str, ...]:
        return self.sources

    def owner(self, name: str) -> str:
        return self.of or name

    def describe(self, encoding: Encoding | None) -> str:
        return f"from {', '.join(self.sources)}"

    def read(self, batch: Any, name: str, columns: Columns) -> dict[str, Any]:
        """Only `explain` reads it by its own name, which says all that there is to show."""
        return {name: np.full((len(batch), 1 + (self.events or 0)), None)}

    def shown(self, cells: np.ndarray) -> np.ndarray:
        return cells


@dataclass(frozen=True, kw_only=True)
class EventSignal(Signal):
    """A signal with a value for each event of a sequence."""

    sequence: str
    max_length: int

    kind = "event_signal"

    @property
    def events(self) -> int:
        return self.max_length

    def list_shape(self) -> tuple[int | None, ...]:
        return (self.max_length,)


@dataclass(frozen=True, kw_only=True)
class LastAction(Signal, Indexed):
    """What the user did last. Rows have no action of their own, so this holds the actions' vocabulary."""

    kind = "last_action"

    def needs(self, name: str, columns: Columns) -> list[str]:
        return [self.sources[-1]]

    learner = Indexed.learner  # type: ignore[assignment]
    load_encoding = Indexed.load_encoding
    describe = Indexed.describe  # type: ignore[assignment]
