"""Consecutive rows of a table, read as whichever kind of value a caller needs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

import keras_ctr.tables.numbers as numbers
from keras_ctr.tables.categories import Categories, to_categories, to_ids, to_users
from keras_ctr.tables.cells import CellError, is_text, matches, refuse, to_arrow
from keras_ctr.tables.lists import Lists, Windows, to_lists
from keras_ctr.tables.notation import Notation, plain_notation
from keras_ctr.tables.times import ends_in_year, holds_times, with_iso_times
from keras_ctr.tables.vectors import to_vectors

MAX_CELL_BYTES = 1_000_000
FRAME_OPTIONS = "file_options"  # The key in a DataFrame's `attrs` that says how to read its dates.

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows of one file or DataFrame. A cell that cannot be read is a `ValueError` naming its row."""

    cells: Mapping[str, Any]  # Each column, as pandas or Arrow holds it.
    row_names: np.ndarray | pd.Index  # What the user calls each row: its number in the file, or its label.
    origin: str  # The name of the file or table.
    notation: Callable[[str], Notation] = plain_notation  # How a column writes numbers and times.
    # Results of `ids` and `lists`, each with the cells that it is of, since `replace` may change those.
    _parsed: dict[Any, tuple[Any, Any]] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.row_names)

    def where(self, row: int) -> str:
        """Names a row for a message, as in "row 1204 of clicks.csv"."""
        return f"row {self.row_names[row]} of {self.origin}"

    def take(self, rows: np.ndarray) -> Batch:
        """The rows at these positions, still under their own names."""
        cells = {name: column.take(rows) for name, column in self.cells.items()}
        return Batch(cells, self.row_names[rows], self.origin, self.notation)

    def categories(self, column: str) -> Categories:
        """One category for each row."""
        return self._read(column, "is categorical", to_categories)

    def ids(self, column: str) -> Categories:
        """`categories`, but an id that a float or a spreadsheet has rounded is refused."""
        return self._once(column, "ids", lambda: self._read(column, "is categorical", to_ids))

    def users(self, column: str) -> Categories:
        """`ids`, in which a word such as NA or null means no user, as an empty cell does."""
        return self._read(column, "holds users", to_users)

    def holds_times(self, column: str) -> bool:
        """Whether the cells are mostly dates or times, in a usual spelling or in the table's format."""
        time_format = self.notation(column).time_format
        return holds_times(
            self._read(column, "holds times", lambda cells: with_iso_times(cells, time_format))
        )

    def lists(self, column: str, separator: str | None) -> Lists:
        """Any number of categories for each row. Text cells are split at `separator`."""
        if isinstance(self.cells[column], Windows):
            return self.cells[column].lists()
        parse = partial(to_lists, separator=separator)
        return self._once(column, separator, lambda: self._read(column, "holds lists", parse, separator))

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
        return self._read_numbers(
            column, "is numeric", partial(numbers.to_numbers, notation=self.notation(column))
        )

    def item_numbers(self, column: str, lists: Lists) -> np.ndarray:
        """`numbers` for each distinct item of a column's `lists`."""
        values = lists.items.values
        return Batch({column: values}, np.full(len(values), "an item"), self.origin).numbers(column)

    def vectors(self, column: str) -> np.ndarray:
        """Float64 `(rows, size)`, with NaN throughout for a missing cell."""
        return self._read(column, "holds vectors", to_vectors, ",")

    def times(self, column: str) -> np.ndarray:
        """Int64 nanoseconds since 1970. A plain counter is read as seconds, and so keeps its order."""
        return self._read_numbers(
            column, "holds times", partial(numbers.to_times, notation=self.notation(column))
        )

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
        How to read its dates goes into its `attrs`.
        """
        cells = {name: self.cells[name] for name in (self.cells if columns is None else columns)}
        for name in cells.keys() - as_written:
            if decimal := self.notation(name).decimal:
                cells[name] = numbers.as_plain_numbers(self.arrow(name), decimal)
        frame = pd.DataFrame({name: _series(cells[name]) for name in cells}, index=pd.RangeIndex(len(self)))
        if options := self.date_options(cells):
            frame.attrs[FRAME_OPTIONS] = options
        return frame

    def date_options(self, columns: Collection[str] | None = None) -> dict[str, Any]:
        """The options that these columns' dates need if they are read apart from their table."""
        options: dict[str, Any] = {}
        for name in self.cells if columns is None else columns:
            notation, cells = self.notation(name), self.cells[name]
            if notation.time_format:
                options["time_format"] = notation.time_format
            if isinstance(cells, Windows):
                continue
            with suppress(ValueError):  # A column that cannot be read is reported if it is used.
                head = to_arrow(cells.iloc[:100] if isinstance(cells, pd.Series) else cells[:100])
                needs_order = is_text(head.type) and ends_in_year(head).any() and holds_times(head)
                if needs_order and (order := notation.day_comes_first()):
                    options.setdefault("settled", {"dayfirst": {}})["dayfirst"][name] = order.answer
        return options

    def _read_numbers(self, column: str, role: str, parse: Callable[[pa.Array], T]) -> T:
        notation = self.notation(column)

        def read(array: pa.Array) -> T:
            numbers.check_points(array, notation)
            return parse(numbers.with_decimal_points(array, notation.decimal))

        return self._read(column, role, read)

    def _once(self, column: str, form: str | None, read: Callable[[], T]) -> T:
        cells, result = self._parsed.get((column, form), (None, None))
        if cells is not self.cells[column]:
            _, result = self._parsed[column, form] = self.cells[column], read()
        return result  # type: ignore[return-value]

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
