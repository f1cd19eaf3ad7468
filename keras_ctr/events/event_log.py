"""An event log in memory, with its ids, times and labels read as everywhere else in the library."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_ctr.tables import Batch, Categories, Table, open_table
from keras_ctr.tables.source import find_columns

MISSING_CODE = -1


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

    def _read(self, column: str, read: Callable) -> list:
        return [read(batch) for batch in self._source.batches([column], rows=2**22)]


def run_starts(*keys: np.ndarray) -> np.ndarray:
    """For sorted rows, the position at which each row's run of equal keys begins."""
    begins = np.zeros(len(keys[0]), bool)
    for key in keys:
        begins[1:] |= key[1:] != key[:-1]
    return np.maximum.accumulate(np.where(begins, np.arange(len(begins)), 0))
