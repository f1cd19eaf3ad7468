"""Checks that a set of columns makes sense together."""

import difflib
from collections.abc import Iterable, Mapping

from keras_ctr.features.columns import MAX_COLUMNS, Categorical, Column, History


def unknown_column(name: object, known: Iterable[str]) -> str:
    """The end of an error message about a name that is not among the columns."""
    names = list(known)
    close = difflib.get_close_matches(str(name), names, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Its columns are {names}."


def check_columns(columns: Mapping[str, Column]) -> None:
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
    histories = {name: column for name, column in columns.items() if isinstance(column, History)}
    for name, history in histories.items():
        _check_target(name, history, columns)
    _check_sequences(histories)


def _check_target(name: str, history: History, columns: Mapping[str, Column]) -> None:
    if history.of not in columns:
        raise ValueError(
            f"Column {name!r} is a history of {history.of!r}, which is not in the schema. "
            + unknown_column(history.of, (other for other in columns if other != name))
        )
    if not isinstance(columns[history.of], Categorical):
        raise ValueError(
            f"Column {name!r} is a history of {history.of!r}, which is "
            f"{type(columns[history.of]).__name__}. A history must be of a Categorical column."
        )


def _check_sequences(histories: Mapping[str, History]) -> None:
    first_of_sequence: dict[str, str] = {}
    first_of_target: dict[tuple[str, str], str] = {}
    for name, history in histories.items():
        twin = first_of_target.setdefault((history.sequence, history.of), name)
        if twin != name:
            raise ValueError(
                f"Columns {twin!r} and {name!r} are both histories of {history.of!r} in the sequence "
                f"{history.sequence!r}, so they would be read as the same events. Give them different "
                "names, such as sequence='clicks' and sequence='purchases'."
            )
        first = first_of_sequence.setdefault(history.sequence, name)
        if histories[first].max_length != history.max_length:
            raise ValueError(
                f"Columns {first!r} and {name!r} are parallel histories (sequence {history.sequence!r}), "
                f"but have max_length {histories[first].max_length} and {history.max_length}. "
                "Give them one max_length, or different sequence names if they are different events."
            )
