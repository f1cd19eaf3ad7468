"""Turns an event log into history columns that cannot leak the future."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from keras_ctr._common.checks import whole_number
from keras_ctr.events.event_log import EventLog, SortedLog
from keras_ctr.tables import Table


def add_history(
    events: Table,
    *,
    user: str,
    time: str,
    columns: Mapping[str, str],
    where: str | None = None,
    max_length: int = 50,
) -> pd.DataFrame:
    """Give each event the values of its user's strictly earlier events.

    Events at the same time never see one another. In later histories they stand in row order.
    A row with no user has an empty history and enters none.

    Args:
        events: The log, in any order. It is read into memory.
        user: The column of user ids.
        time: The column of times: datetimes, ISO text or numbers.
        columns: The name of each new column, with the column whose values it collects.
        where: A binary column, such as the label. Only events where it is true enter a history.
        max_length: How many of the latest events to keep.

    Returns:
        The rows in their order, with the new columns. A cell is a read-only array of the original
        values, oldest first. Cells share memory, so `max_length` does not change their cost.

    Examples:
        >>> log = {"user": ["a", "a", "a"], "time": [1, 2, 2], "item": [7, 8, 9]}
        >>> rows = add_history(log, user="user", time="time", columns={"seen": "item"})
        >>> [cell.tolist() for cell in rows["seen"]]
        [[], [7], [7]]
    """
    _check_arguments(columns, max_length)
    log = EventLog(events)
    if taken := [name for name in columns if name in log.frame]:
        raise ValueError(
            f"The log already has a column {taken[0]!r}. Give the history another name or drop that "
            "column; `columns` maps each new name to the column that it collects."
        )
    ordered = log.sort(user, time, where)
    positions = ordered.in_row_order(np.arange(len(log.frame)))
    return _with_histories(log.frame, log, ordered, columns, ordered.events.window(positions, max_length))


def latest_history(
    events: Table,
    *,
    user: str,
    time: str,
    columns: Mapping[str, str],
    where: str | None = None,
    max_length: int = 50,
) -> pd.DataFrame:
    """The histories that each user's next event would get, for serving.

    The arguments are those of `add_history`; pass the same values as in training.

    Returns:
        A row a user, in order of first appearance, with the user column and the histories.

    Examples:
        >>> log = {"user": ["a", "b", "a"], "time": [3, 2, 1], "item": [7, 8, 9]}
        >>> latest_history(log, user="user", time="time", columns={"seen": "item"})
          user    seen
        0    a  [9, 7]
        1    b     [8]
    """
    _check_arguments(columns, max_length)
    if user in columns:
        raise ValueError(f"A history cannot take the user column's name, {user!r}. Give it another.")
    log = EventLog(events)
    ordered = log.sort(user, time, where)
    first_rows = pd.Series(ordered.rows).groupby(ordered.events.user_last).min().sort_values()
    first_rows = first_rows[~ordered.anonymous[first_rows.index]]  # by the position of the user's last event
    users = log.frame[log.spelling(user)].take(first_rows).reset_index(drop=True).to_frame(user)
    window = ordered.events.window(first_rows.index.to_numpy(), max_length, after=True)
    return _with_histories(users, log, ordered, columns, window)


def _check_arguments(columns: Mapping[str, str], max_length: int) -> None:
    if not isinstance(columns, Mapping) or not columns:
        raise ValueError(
            f"Got columns={columns!r}. Pass a dict from each history's name to the column that it "
            "collects, such as {'item_history': 'item_id'}."
        )
    whole_number("max_length", max_length)


def _with_histories(
    frame: pd.DataFrame,
    log: EventLog,
    ordered: SortedLog,
    columns: Mapping[str, str],
    window: tuple[np.ndarray, np.ndarray],
) -> pd.DataFrame:
    """Gives each row of `frame` a view of the log's values in its window."""
    frame, counted = frame.copy(deep=False), ordered.rows[ordered.events.counts]
    for name, column in columns.items():
        values = _read_only_values(log.frame[log.spelling(column)].take(counted))
        views = (values[start:stop] for start, stop in zip(*window, strict=True))
        cells = np.fromiter(views, dtype=object, count=len(frame))
        frame[name] = pd.Series(cells, index=frame.index, dtype=object)
    return frame


def _read_only_values(column: pd.Series) -> np.ndarray:
    if column.hasnans and not isinstance(column.dtype, np.dtype):
        # Nullable integers would otherwise become floats, which round long ids.
        values = column.astype(object).to_numpy(na_value=None)
    else:
        values = column.to_numpy()
    values.flags.writeable = False
    return values
