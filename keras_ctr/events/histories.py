"""Turns an event log into history columns that cannot leak the future."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from keras_ctr._common.checks import whole_number
from keras_ctr.events.event_log import EventLog, run_starts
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

    Example:
        >>> log = {"user": ["a", "a", "a"], "time": [1, 2, 2], "item": [7, 8, 9]}
        >>> rows = add_history(log, user="user", time="time", columns={"seen": "item"})
        >>> [cell.tolist() for cell in rows["seen"]]
        [[], [7], [7]]
    """
    log = _Timeline(events, user, time, columns, where, max_length)
    if taken := [name for name in columns if name in log.frame]:
        raise ValueError(
            f"The log already has a column {taken[0]!r}. Give the history another name or drop that "
            "column; `columns` maps each new name to the column that it collects."
        )
    place = np.empty_like(log.order)
    place[log.order] = np.arange(len(place))
    return log.attach(log.frame, log.user_start[place], log.moment_start[place])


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

    Example:
        >>> log = {"user": ["a", "b", "a"], "time": [3, 2, 1], "item": [7, 8, 9]}
        >>> latest_history(log, user="user", time="time", columns={"seen": "item"})
          user    seen
        0    a  [9, 7]
        1    b     [8]
    """
    log = _Timeline(events, user, time, columns, where, max_length)
    if user in columns:
        raise ValueError(f"A history cannot take the user column's name, {user!r}. Give it another.")
    starts = np.unique(log.user_start)
    stops = np.append(starts[1:], len(log.order))
    first_rows = np.minimum.reduceat(log.order, starts)
    chosen = np.argsort(first_rows)
    chosen = chosen[~log.anonymous[first_rows[chosen]]]
    users = log.frame[log.spelling(user)].take(first_rows[chosen]).reset_index(drop=True).to_frame(user)
    return log.attach(users, starts[chosen], stops[chosen])


class _Timeline(EventLog):
    """The log sorted by user and time, in which every history is one stretch.

    Attributes:
        order: The row at each position.
        user_start: For each position, the first position of its user.
        moment_start: For each position, the first one with the same user and time.
    """

    def __init__(
        self, events: Table, user: str, time: str, columns: Mapping[str, str], where: str | None, length: int
    ) -> None:
        super().__init__(events)
        if not isinstance(columns, Mapping) or not columns:
            raise ValueError(
                f"Got columns={columns!r}. Pass a dict from each history's name to the column that it "
                "collects, such as {'item_history': 'item_id'}."
            )
        self._max_length = whole_number("max_length", length)
        collected = {name: self.frame[self.spelling(column)] for name, column in columns.items()}
        users, self.anonymous = self.users(user)
        times = self.times(time)
        self.order = np.lexsort((times, users))
        users, times = users[self.order], times[self.order]
        self.user_start, self.moment_start = run_starts(users), run_starts(users, times)

        counts = np.ones(len(users), bool) if where is None else self.positives(where)[self.order]
        self._counted_before = np.append(0, np.cumsum(counts))
        self._values = {
            name: _read_only_values(column.take(self.order[counts])) for name, column in collected.items()
        }

    def attach(self, frame: pd.DataFrame, starts: np.ndarray, stops: np.ndarray) -> pd.DataFrame:
        """Adds to each row of `frame` the latest counted events between two positions."""
        stops = self._counted_before[stops]
        starts = np.maximum(self._counted_before[starts], stops - self._max_length)
        frame = frame.copy(deep=False)
        for name, values in self._values.items():
            views = map(values.__getitem__, map(slice, starts, stops))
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
