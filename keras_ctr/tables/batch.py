"""Consecutive rows of a table, read as whichever kind of value a caller needs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

import keras_ctr.tables.numbers as numbers
from keras_ctr.tables.categories import Categories, to_categories
from keras_ctr.tables.cells import CellError, is_text, matches, refuse, to_arrow
from keras_ctr.tables.lists import Lists, Windows, to_lists
from keras_ctr.tables.vectors import to_vectors

MAX_CELL_BYTES = 1_000_000

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows of one file or DataFrame. A cell that cannot be read is a `ValueError` naming its row."""

    cells: Mapping[str, Any]  # Each column, as pandas or Arrow holds it.
    row_names: np.ndarray | pd.Index  # What the user calls each row: its number in the file, or its label.
    origin: str  # The name of the file or table.
    decimal: str | None = None  # The decimal mark of numbers written as text, if the user named one.

    def __len__(self) -> int:
        return len(self.row_names)

    def where(self, row: int) -> str:
        """Names a row for a message, as in "row 1204 of clicks.csv"."""
        return f"row {self.row_names[row]} of {self.origin}"

    def take(self, rows: np.ndarray) -> Batch:
        """The rows at these positions, still under their own names."""
        cells = {name: column.take(rows) for name, column in self.cells.items()}
        return Batch(cells, self.row_names[rows], self.origin, self.decimal)

    def categories(self, column: str) -> Categories:
        """One category for each row."""
        return self._read(column, "is categorical", to_categories)

    def lists(self, column: str, separator: str | None) -> Lists:
        """Any number of categories for each row. Text cells are split at `separator`."""
        if isinstance(self.cells[column], Windows):
            return self.cells[column].lists()
        return self._read(column, "holds lists", lambda array: to_lists(array, separator), separator)

    def blank(self, column: str) -> np.ndarray:
        """Which cells of a column of lists are null or blank text. An empty list is neither."""
        array = self.arrow(column)
        blank = np.asarray(array.is_null(nan_is_null=True))
        return blank | matches(array, r"^\s*$") if is_text(array.type) else blank

    def arrow(self, column: str) -> pa.Array:
        """The cells as they are, in Arrow's types."""
        return self._read(column, "cannot be read", lambda array: array)

    def numbers(self, column: str) -> np.ndarray:
        """Float64, with NaN for a missing or infinite cell and times as seconds since 1970."""
        return self._read_numbers(column, "is numeric", numbers.to_numbers)

    def vectors(self, column: str) -> np.ndarray:
        """Float64 `(rows, size)`, with NaN throughout for a missing cell."""
        return self._read(column, "holds vectors", to_vectors, ",")

    def times(self, column: str) -> np.ndarray:
        """Int64 nanoseconds since 1970. A plain counter is read as seconds, and so keeps its order."""
        return self._read_numbers(column, "holds times", numbers.to_times)

    def labels(self, column: str, task: str = "binary") -> np.ndarray:
        """Float32: zeros and ones for the task "binary", finite numbers for "regression"."""
        if task not in ("binary", "regression"):
            raise ValueError(f'task must be "binary" or "regression", but is {task!r}.')
        parse = numbers.to_clicks if task == "binary" else numbers.to_targets
        return self._read_numbers(column, "is the label", parse)

    def label_numbers(self, column: str) -> np.ndarray:
        """Float64 with yes/no as 1/0 and NaN for other text, to tell which task a label suits."""
        return self._read_numbers(column, "is the label", numbers.to_label_numbers)

    def weights(self, column: str) -> np.ndarray:
        """Float32 sample weights."""
        return self._read_numbers(column, "holds weights", numbers.to_weights)

    def frame(self, columns: Sequence[str] | None = None, as_written: Collection[str] = ()) -> pd.DataFrame:
        """The rows as a DataFrame, indexed from 0. Cells of a CSV file stay text, so no id loses a digit.

        A DataFrame has no `decimal`, so columns of nothing but numbers get points, unless in `as_written`.
        """
        cells = {name: self.cells[name] for name in (self.cells if columns is None else columns)}
        for name in cells.keys() - as_written if self.decimal else ():
            cells[name] = numbers.as_plain_numbers(self.arrow(name), self.decimal)
        return pd.DataFrame({name: _series(cells[name]) for name in cells}, index=pd.RangeIndex(len(self)))

    def _read_numbers(self, column: str, role: str, parse: Callable[[pa.Array], T]) -> T:
        return self._read(column, role, lambda array: parse(numbers.with_decimal_points(array, self.decimal)))

    def _read(
        self, column: str, role: str, parse: Callable[[pa.Array], T], separator: str | None = None
    ) -> T:
        cells = self.cells[column]
        cells = cells.arrow() if isinstance(cells, Windows) else cells
        try:
            array = to_arrow(cells, separator)
            if is_text(array.type) and array.nbytes > MAX_CELL_BYTES:
                too_long = pc.binary_length(array).fill_null(0).to_numpy() > MAX_CELL_BYTES
                refuse(too_long, f"A cell may hold {MAX_CELL_BYTES:,} bytes at most. Shorten it.")
            return parse(array)
        except CellError as error:
            fault = f"{self.where(error.position)} {_contents(cells, error.position)}"
            raise ValueError(f"Column {column!r} {role}, but {fault}.\n{error}") from None


def _contents(cells: Any, row: int) -> str:
    value = cells.iloc[row : row + 1].tolist()[0] if isinstance(cells, pd.Series) else cells[row].as_py()
    if value is None or value is pd.NA or (isinstance(value, str) and not value):
        return "is empty"
    text = repr(value.tolist() if isinstance(value, np.ndarray | np.generic) else value)
    return f"holds {text if len(text) <= 60 else f'{text[:30]}...{text[-27:]}'}"


def _series(cells: Any) -> pd.Series:
    if isinstance(cells, pd.Series):
        return cells.reset_index(drop=True)
    cells = cells.arrow() if isinstance(cells, Windows) else cells
    rounds = pa.types.is_integer(cells.type) and cells.null_count  # As float64, large ids lose digits.
    return cells.to_pandas(types_mapper=pd.ArrowDtype if rounds else None)
