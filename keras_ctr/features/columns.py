"""The register of the kinds of column, and the checks on a set of columns."""

from collections.abc import Mapping

from keras_ctr.features.base import Column, Columns
from keras_ctr.features.kinds.categorical import Categorical
from keras_ctr.features.kinds.cross import Cross
from keras_ctr.features.kinds.event_times import EventTimes, Now
from keras_ctr.features.kinds.history import Ages, History
from keras_ctr.features.kinds.multi_valued import MultiValued
from keras_ctr.features.kinds.numeric import Numeric
from keras_ctr.features.kinds.rate import Rate
from keras_ctr.features.kinds.shown import ShownItems, ShownNumbers
from keras_ctr.features.kinds.signal import EventSignal, LastAction, Signal
from keras_ctr.features.kinds.text import Text
from keras_ctr.features.kinds.time import Time
from keras_ctr.features.kinds.trend import Trend
from keras_ctr.features.kinds.vector import Vector

MAX_COLUMNS = 2_000

KINDS = {
    kind.kind: kind
    for kind in (
        *(Categorical, MultiValued, Text, Numeric, History, Cross, Rate, Trend, Time, Ages, Vector),
        *(Now, EventTimes, ShownItems, ShownNumbers, Signal, EventSignal, LastAction),
    )
}


def checked_columns(columns: Columns) -> dict[str, Column]:
    """The columns, and after them any that they bring along."""
    if not isinstance(columns, Mapping):
        raise TypeError(
            f"Schema takes a dict from column name to kind, but got a {type(columns).__name__}. "
            "To make one from a table, call Schema.infer(table)."
        )
    if not 1 <= len(columns) <= MAX_COLUMNS:
        raise ValueError(f"A schema holds 1 to {MAX_COLUMNS:,} columns, but got {len(columns):,}.")
    for name, column in columns.items():
        if not isinstance(name, str) or not name:
            raise TypeError(f"Column names must be non-empty strings, but got {name!r}. Rename the column.")
        if not isinstance(column, Column):
            raise TypeError(
                f"Column {name!r} is described by {column!r}. "
                "Use Categorical(), Numeric(), MultiValued() or History(of=...), with the parentheses."
            )
    whole = dict(columns)
    for column in columns.values():
        whole |= {name: kind for name, kind in column.companions().items() if name not in whole}
    for name, column in whole.items():
        column.check(name, whole)
    return whole
