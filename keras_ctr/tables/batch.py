"""Consecutive rows of a table, read as whichever kind of value a caller needs."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_ctr.tables import numbers
from keras_ctr.tables.categories import Categories, to_categories
from keras_ctr.tables.cells import CellError, is_text, matches, refuse, to_arrow
from keras_ctr.tables.lists import Lists, to_lists

MAX_CELL_BYTES = 1_000_000

T = TypeVar("T")
_short = reprlib.Repr()
_short.maxstring = _short.maxother = 60


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows of one file or DataFrame. A cell that cannot be read is a `ValueError` naming its row.

    Attributes:
        cells: Each column, as pandas or Arrow holds it.
        row_names: What the user calls each row: its number in the file, or its index label.
        origin: The name of the file or table.
    """

    cells: Mapping[str, Any]
    row_names: np.ndarray | pd.Index
    origin: str

    def __len__(self) -> int:
        return len(self.row_names)

    def where(self, row: int) -> str:
        """Names a row for a message, as in "row 1204 of clicks.csv"."""
        return f"row {self.row_names[row]} of {self.origin}"

    def take(self, rows: np.ndarray) -> Batch:
        """The rows at these positions, still under their own names."""
        cells = {name: column.take(rows) for name, column in self.cells.items()}
        return Batch(cells, self.row_names[rows], self.origin)

    def categories(self, column: str) -> Categories:
        """One category for each row."""
        return self._read(column, "is categorical", to_categories)

    def lists(self, column: str, separator: str | None) -> Lists:
        """Any number of categories for each row. Text cells are split at `separator`."""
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
        return self._read(column, "is numeric", numbers.to_numbers)

    def times(self, column: str) -> np.ndarray:
        """Int64 nanoseconds since 1970. A plain counter is read as seconds, and so keeps its order."""
        return self._read(column, "holds times", numbers.to_times)

    def labels(self, column: str, task: str = "binary") -> np.ndarray:
        """Float32: zeros and ones for the task "binary", finite numbers for "regression"."""
        if task == "binary":
            return self._read(column, "is the label", numbers.to_clicks)
        if task != "regression":
            raise ValueError(f'task must be "binary" or "regression", but is {task!r}.')
        advice = "A regression label must be a finite number. Correct or drop the row."
        return self._read(column, "is the label", lambda array: numbers.to_finite(array, advice))

    def label_numbers(self, column: str) -> np.ndarray:
        """Float64 with yes/no as 1/0 and NaN for other text, to tell which task a label suits."""
        return self._read(column, "is the label", numbers.to_label_numbers)

    def weights(self, column: str) -> np.ndarray:
        """Float32 sample weights."""
        advice = "A weight must be a finite number, 0 or more. Correct or drop the row."
        return self._read(column, "holds weights", lambda array: numbers.to_finite(array, advice, 0))

    def frame(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """The rows as a DataFrame, indexed from 0. Cells of a CSV file stay text, so no id loses a digit."""
        names = self.cells if columns is None else columns
        return pd.DataFrame(
            {name: _series(self.cells[name]) for name in names}, index=pd.RangeIndex(len(self))
        )

    def _read(
        self, column: str, role: str, parse: Callable[[pa.Array], T], separator: str | None = None
    ) -> T:
        cells = self.cells[column]
        try:
            array = to_arrow(cells, separator)
            if is_text(array.type) and array.nbytes > MAX_CELL_BYTES:
                sizes = pc.binary_length(array).fill_null(0).to_numpy()
                refuse(
                    sizes > MAX_CELL_BYTES, f"A cell may hold {MAX_CELL_BYTES:,} bytes at most. Shorten it."
                )
            return parse(array)
        except CellError as error:
            raise ValueError(
                f"Column {column!r} {role}, but {self.where(error.position)} "
                f"{_contents(cells, error.position)}.\n{error.advice}"
            ) from None


def _contents(cells: Any, row: int) -> str:
    value = cells.iloc[row : row + 1].tolist()[0] if isinstance(cells, pd.Series) else cells[row].as_py()
    if value is None or value is pd.NA or (isinstance(value, str) and not value):
        return "is empty"
    return f"holds {_short.repr(value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value)}"


def _series(cells: Any) -> pd.Series:
    if isinstance(cells, pd.Series):
        return cells.reset_index(drop=True)
    if pa.types.is_integer(cells.type) and cells.null_count:
        # The default, float64, would round large ids.
        return cells.to_pandas(types_mapper=pd.ArrowDtype)
    return cells.to_pandas()
