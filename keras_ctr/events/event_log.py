"""The arithmetic of histories and baskets on sorted events, and a log that is sorted in memory."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_ctr.tables import Batch, Categories, Table, open_table
from keras_ctr.tables.source import find_columns

MISSING_CODE = -1


class SortedEvents:
    """Whole users' events in order of user and time. A basket is a user's events at one time.

    Every history and every split by last events comes from here, for a log in memory or on disk.

    Args:
        users: A number for each event's user. Each anonymous event must have a number of its own.
        times: Each event's time.
        counts: Whether each event enters histories. All do by default.

    Attributes:
        user_start, basket_start: For each row, the first row of its user, and of its basket.
    """

    def __init__(self, users: np.ndarray, times: np.ndarray, counts: np.ndarray | None = None) -> None:
        self.times = times
        self.counts = np.ones(len(times), bool) if counts is None else counts
        self.user_start, self.basket_start = run_starts(users), run_starts(users, times)
        self._counted_before = np.append(0, np.cumsum(self.counts))

    def __len__(self) -> int:
        return len(self.times)

    @cached_property
    def user_last(self) -> np.ndarray:
        """For each row, the last row of its user."""
        return np.searchsorted(self.user_start, self.user_start, side="right") - 1

    def window(self, rows: np.ndarray, length: int, after: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The start and stop of each row's history, as positions among the events that count.

        A history ends before the row's basket, or with `after` it ends with the row itself.
        """
        stops = self._counted_before[rows + 1 if after else self.basket_start[rows]]
        return np.maximum(self._counted_before[self.user_start[rows]], stops - length), stops

    def is_latest(self, length: int) -> np.ndarray:
        """Which rows would be in the history of their user's next event."""
        starts, _ = self.window(self.user_last, length, after=True)
        return self.counts & (self._counted_before[:-1] >= starts)

    def later_baskets(self) -> np.ndarray:
        """For each row, how many of its user's baskets come after its own."""
        number = np.cumsum(self.basket_start == np.arange(len(self)))
        return number[self.user_last] - number


class SortedLog(NamedTuple):
    """A log's events, and for each of them its row in the log and whether it has no user."""

    events: SortedEvents
    rows: np.ndarray
    anonymous: np.ndarray

    def in_row_order(self, values: np.ndarray) -> np.ndarray:
        """A value for each of the sorted events, put back in the order of the log's rows."""
        unsorted = np.empty_like(values)
        unsorted[self.rows] = values
        return unsorted


class EventLog:
    """A whole table as `frame`, and its key columns as arrays with an entry for each row."""

    def __init__(self, table: Table) -> None:
        self._source = open_table(table)
        self.frame: pd.DataFrame = self._source.to_frame()

    def spelling(self, column: str) -> str:
        """The column's name in `frame`, which may differ in case."""
        return self.frame.columns[find_columns([column], self._source.columns, self._source.name)[column]]

    def text(self, column: str) -> pa.Array:
        """Each row's user, or "" for an anonymous one."""
        return pa.concat_arrays(self._read(column, lambda batch: batch.users(column).text()))

    def ids(self, column: str) -> pa.Array:
        return pa.concat_arrays(self._read(column, lambda batch: batch.ids(column).text()))

    def codes(self, column: str, read: Callable[[Batch, str], Categories] = Batch.ids) -> np.ndarray:
        """Numbers the column's distinct values from 0. A missing value is `MISSING_CODE`."""
        parts = self._read(column, lambda batch: read(batch, column))
        values = np.concatenate([part.values.to_numpy(zero_copy_only=False) for part in parts])
        values[values == ""] = None
        codes, _ = pd.factorize(values)
        firsts = np.cumsum([0, *(len(part.values) for part in parts[:-1])])
        return np.concatenate([codes[first + part.codes] for first, part in zip(firsts, parts, strict=True)])

    def users(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns user numbers, and which rows are anonymous. Each of those is a user of its own."""
        users = self.codes(column, Batch.users)
        anonymous = users == MISSING_CODE
        users[anonymous] = users.max() + 1 + np.arange(anonymous.sum())
        return users, anonymous

    def times(self, column: str) -> np.ndarray:
        return np.concatenate(self._read(column, lambda batch: batch.times(column)))

    def positives(self, column: str) -> np.ndarray:
        return np.concatenate(self._read(column, lambda batch: batch.labels(column, "binary"))) > 0

    def sort(self, user: str, time: str, where: str | None = None) -> SortedLog:
        """Only events that are true in the column `where` enter histories. Ties keep their order."""
        (users, anonymous), times = self.users(user), self.times(time)
        order = np.lexsort((times, users))
        counts = None if where is None else self.positives(where)[order]
        return SortedLog(SortedEvents(users[order], times[order], counts), order, anonymous[order])

    def _read(self, column: str, read: Callable) -> list:
        return [read(batch) for batch in self._source.batches([column], rows=2**22)]


def run_starts(*keys: np.ndarray) -> np.ndarray:
    """For sorted rows, the position at which each row's run of equal keys begins."""
    begins = np.zeros(len(keys[0]), bool)
    for key in keys:
        begins[1:] |= key[1:] != key[:-1]
    return np.maximum.accumulate(np.where(begins, np.arange(len(begins)), 0))
