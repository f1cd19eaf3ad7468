"""Checks of all that a caller hands the agent. They run before anything changes."""

import math
import reprlib
import secrets
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from numbers import Real
from typing import Any

import keras
import numpy as np
import pandas as pd

from keras_ctr._common.checks import whole_number
from keras_ctr.agents.memory import Memory, Request
from keras_ctr.agents.settings import Settings
from keras_ctr.agents.slate import Slate
from keras_ctr.layers.graph import candidate_columns_of, task_of
from keras_ctr.tables import Batch, Table, open_table
from keras_ctr.tables.source import find_columns

MAX_CANDIDATES = 100_000

_ONE_ROW = np.zeros(1, np.int64)


def check_network(network: keras.Model, settings: Settings) -> None:
    if not isinstance(network, keras.Model):
        raise TypeError(
            f"An agent needs a Keras model, as models.DRN returns, but got {type(network).__name__}."
        )
    if network.output_shape != (None, 1):
        raise ValueError(f"The network must give one number a row, but its output is {network.output_shape}.")
    if task_of(network, unclear="q_value") == "binary" and (settings.discount or settings.activeness_weight):
        raise ValueError(
            f"Model {network.name!r} ends in a sigmoid, so it cannot hold values above 1. Use models.DRN, "
            "or pass discount=0 and activeness_weight=0 to keep a click model learning."
        )


def candidate_columns(network: keras.Model, given: Iterable[str] | None) -> Iterable[str]:
    if given is not None:
        return given
    if columns := candidate_columns_of(network):
        return columns
    raise ValueError(
        f"Model {network.name!r} was not built by models.DRN, so it does not say which columns differ "
        "between candidates. Pass candidate_columns."
    )


def seed(given: Any) -> int:
    if given is None:
        return secrets.randbits(63)
    return whole_number("seed", given, lowest=0)


def seconds(time: Any) -> float:
    if not isinstance(time, Real) or not math.isfinite(time):
        raise ValueError(f"time must be a number of seconds, such as moment.timestamp(), but it is {time!r}.")
    if abs(float(time)) >= 1e11:
        raise ValueError(
            f"time is in seconds, but {time!r} would be after the year 5000. Is it milliseconds?"
        )
    return float(time)


def user_key(user: Any) -> str:
    """The id spelled as a category, as in `fit`, so that 7, 7.0 and "7" are one person."""
    key = ""
    if user is not None and not isinstance(user, Mapping | list | tuple | set | np.ndarray | pd.Series):
        key = _spelling(user)
    if not key:
        raise ValueError(
            f"user must be one id, but it is {reprlib.repr(user)}. "
            "Give anonymous visitors an id, such as that of their session."
        )
    return key


def read_state(state: Mapping[str, Any], columns: Sequence[str]) -> Batch:
    if not isinstance(state, Mapping | pd.Series):
        raise TypeError(
            f"state must be a dict with a value for each of {list(columns)}, but got {type(state).__name__}."
        )
    entries = list(state.items())
    positions = find_columns(columns, [str(name) for name, _ in entries], "the state")
    return Batch({name: _cell(entries[at][1]) for name, at in positions.items()}, _ONE_ROW, "the state")


def read_candidates(candidates: Table, columns: Sequence[str]) -> tuple[pd.DataFrame, Batch]:
    empty = isinstance(candidates, list | tuple) and not candidates
    frame = pd.DataFrame() if empty else open_table(candidates).to_frame()
    if not len(frame):
        raise ValueError("There are no candidates to recommend from. Pass a table with at least one row.")
    if len(frame) > MAX_CANDIDATES:
        raise ValueError(
            f"There are {len(frame):,} candidates, and the limit is {MAX_CANDIDATES:,}. Retrieve fewer first."
        )
    names = frame.columns.tolist()
    positions = find_columns(columns, [str(name) for name in names], "the candidates")
    return frame, Batch(
        {name: frame[names[at]] for name, at in positions.items()}, frame.index, "the candidates"
    )


def find_request(slate: Slate | str, memory: Memory) -> Request:
    slate_id = slate.id if isinstance(slate, Slate) else slate
    if not isinstance(slate_id, str):
        raise TypeError(f"observe takes a Slate or its id, but got {type(slate).__name__}.")
    if slate_id not in memory.slates:
        raise ValueError(
            f"Slate {slate_id[:60]!r} is unknown. It came from another agent, was made after the "
            f"save that this one was loaded from, or is older than the latest {memory.size:,} slates. "
            "Drop its feedback, or raise memory_size to wait longer."
        )
    return memory.slates[slate_id]


def read_clicks(clicks: Any, items: int) -> np.ndarray:
    ordered = isinstance(clicks, Iterable) and not isinstance(clicks, Mapping | set | pd.DataFrame)
    values = np.array(list(clicks) if ordered else None, dtype=object)
    if values.ndim != 1 or not all(isinstance(v, Real | np.bool_) and v in (0, 1) for v in values):
        raise ValueError(f"clicks must list a 0 or 1 for each item, but it is {reprlib.repr(clicks)}.")
    if len(values) != items:
        raise ValueError(
            f"The slate has {items} items, but clicks has length {len(values)}. "
            "Pass one 0 or 1 for each row of slate.items, in order."
        )
    return values.astype(np.int8)


def _cell(value: Any) -> pd.Series:
    column = np.empty(1, object)
    column[0] = value
    return pd.Series(column, dtype=object, copy=False)


@lru_cache(maxsize=1024, typed=True)
def _spelling(user: Any) -> str:
    return Batch({"user": _cell(user)}, _ONE_ROW, "the request").categories("user").text()[0].as_py()
