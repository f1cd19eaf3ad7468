"""What a request for lists holds, for a run and for a client alike. It needs no TensorFlow."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from keras_ctr._common.checks import whole_number
from keras_ctr._common.messages import option
from keras_ctr.export.description import ServedColumn
from keras_ctr.features.base import unknown_column
from keras_ctr.features.kinds.time import MISSING_TIME
from keras_ctr.options import MAX_TOP_K
from keras_ctr.tables import open_table
from keras_ctr.tables.source import fold

Request = dict[str, np.ndarray]

CONTEXT = "context_"  # before the input of each of the user's other columns
NOTHING = "(nothing)"  # An `allow` of only padding allows all, so an empty one holds an id that no item has.


def _input(name: str, kind: str, sequence: str | None = None) -> ServedColumn:
    return ServedColumn(name, name, kind, False, sequence=sequence)


USER_INPUTS = (
    _input("user", "categorical"),
    _input("until", "time"),
    _input("items", "history", "events"),
    _input("times", "ages", "events"),
    _input("actions", "history", "events"),
)
FILTER_INPUTS = (
    _input("k", "time"),
    _input("allow", "history"),
    _input("deny", "history"),
    _input("where_columns", "history", "where"),
    _input("where_values", "history", "where"),
    _input("at_most_columns", "history", "at_most"),
    _input("at_most_counts", "ages", "at_most"),
)


@dataclass(frozen=True)
class Filters:
    """The arguments of `recommend` that say which items a list may hold."""

    k: int = 10
    where: Mapping[str, Any] | None = None
    allow: Any = None
    deny: Any = None
    at_most: Mapping[str, int] | None = None

    def request(self, columns: Collection[str]) -> Request:
        """One row of `FILTER_INPUTS`, for a catalog that can be filtered by these columns."""
        whole_number("k", self.k, 1, MAX_TOP_K)
        wanted = [
            (column, value)
            for column, values in _by_column("where", self.where, columns)
            for value in ids_of(values).tolist() or [NOTHING]
        ]
        limits = [
            (column, whole_number(f"at_most[{column!r}]", count))
            for column, count in _by_column("at_most", self.at_most, columns)
        ]
        allow = [] if self.allow is None else ids_of(self.allow).tolist() or [NOTHING]
        lists = {"allow": allow, "deny": [] if self.deny is None else ids_of(self.deny).tolist()}
        lists |= {"where_columns": [each for each, _ in wanted], "where_values": [each for _, each in wanted]}
        lists |= {"at_most_columns": [each for each, _ in limits]}
        request = {name: np.array([values or [""]], object) for name, values in lists.items()}
        counts = [count for _, count in limits] or [0]
        return request | {"k": np.array([self.k], np.int64), "at_most_counts": np.array([counts], np.int64)}


def _by_column(name: str, given: Mapping[str, Any] | None, columns: Collection[str]) -> list[tuple[str, Any]]:
    if given is not None and not isinstance(given, Mapping):
        raise ValueError(f"{option(name)} takes a dict by column, but got {given!r}.")
    spelled = {fold(column): column for column in columns}
    for column in (column for column in given or () if fold(column) not in spelled):
        raise ValueError(
            f"{option(name)} names {column!r}, but the catalog has no such column of categories. "
            + unknown_column(column, columns)
        )
    return [(spelled[fold(column)], value) for column, value in (given or {}).items()]


def ids_of(values: Any) -> np.ndarray:
    """One id or several, as canonical text and without missing ones."""
    if isinstance(values, pd.DataFrame | Mapping):
        raise ValueError("Expected ids, but got a table. Pass one of its columns.")
    values = (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]
    )
    batches = open_table({"id": pd.Series(values, dtype=object)}).batches() if values else ()
    text = [each for batch in batches for each in batch.ids("id").text().to_pylist() if each]
    return np.array(text, object)


def without_events(users: np.ndarray) -> Request:
    """`USER_INPUTS` that leave everything to what is remembered of these users."""
    text, times = np.full((len(users), 1), "", object), np.full((len(users), 1), MISSING_TIME, np.int64)
    return {"user": users, "until": times[:, 0], "items": text, "times": times, "actions": text}


def after_items(items: np.ndarray) -> Request:
    """`USER_INPUTS` for strangers who have each had one item, and a `deny` that leaves it out."""
    column = items[:, None]
    return without_events(np.full(len(items), "", object)) | {"items": column, "deny": column}


def as_frame(names: np.ndarray, items: np.ndarray, scores: np.ndarray, columns: list[str]) -> pd.DataFrame:
    """A row for each place of each list. Lists are filled with ""."""
    rows, ranks = np.nonzero(items != "")
    cells = names[rows], items[rows, ranks], ranks + 1, scores[rows, ranks].astype(np.float32)
    return pd.DataFrame(dict(enumerate(cells))).set_axis([*columns, "rank", "score"], axis=1)


def check_known(items: np.ndarray, known: np.ndarray) -> None:
    for item in items[~known.astype(bool)]:
        raise ValueError(f"The catalog has no item {item!r}, so nothing is known to be like it.")
