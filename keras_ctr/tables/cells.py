"""Columns as Arrow arrays, whatever Python objects they came as."""

from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

NO_NUMBER = r"^(?i:|na|n/a|n\.a\.|#n/a|<na>|nan|nat|null|none|\\n|[-?\x{2013}\x{2014}])$"
_SEQUENCES = (list, tuple, set, frozenset, np.ndarray, pd.Series)


class CellError(ValueError):
    """A cell that cannot be read. `Batch` adds the column's name and the row's."""

    def __init__(self, position: int, advice: str) -> None:
        super().__init__(advice)
        self.position = position


def refuse(bad: Any, advice: str) -> None:
    """Raises `CellError` for the first true entry of `bad`, if there is one."""
    bad = np.asarray(bad)
    if bad.any():
        raise CellError(int(bad.argmax()), advice)


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Which cells hold the pattern; a null does not."""
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def to_arrow(column: pd.Series | pa.Array | pa.ChunkedArray, separator: str | None = None) -> pa.Array:
    """Returns one plain array: no chunks, no dictionary, and text rather than bytes.

    `separator` splits the text cells of a column that also has list cells.
    """
    array = _from_pandas(column, separator) if isinstance(column, pd.Series) else column
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if array.offset and not pa.types.is_nested(array.type):
        array = pa.concat_arrays([array])  # Arrow 23's if_else garbles text that is a slice.
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if isinstance(array.type, pa.BaseExtensionType):
        values = column if isinstance(column, pd.Series) else array.to_pylist()
        return pa.array([_cell_text(value) for value in values], pa.string())
    if pa.types.is_null(array.type):
        return array.cast(pa.string())
    if pa.types.is_binary(array.type) or pa.types.is_large_binary(array.type):
        with suppress(pa.ArrowInvalid):
            return array.cast(pa.string())
        lossy = [cell.decode(errors="ignore").encode() != cell for cell in array.fill_null(b"").to_pylist()]
        refuse(lossy, "These bytes are not UTF-8 text. Decode them first.")
    return array


def without_views(table: pa.Table) -> pa.Table:
    """Polars holds text as views, on which Arrow computes little."""

    def plain(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_dictionary(kind):
            return pa.dictionary(pa.int32(), plain(kind.value_type))
        if is_list(kind) and plain(kind.value_type) != kind.value_type:
            return pa.large_list(plain(kind.value_type))
        return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(kind, kind)

    viewed = "_view" in str(table.schema.types)
    return table.cast(pa.schema((f.name, plain(f.type)) for f in table.schema)) if viewed else table


def one_value_each(array: pa.Array) -> pa.Array:
    """Unwraps a column of shape (rows, 1), as parsed TFRecords often are."""
    if pa.types.is_struct(array.type) or pa.types.is_map(array.type):
        refuse(array.is_valid(), "Give each field a column of its own.")
    if not is_list(array.type):
        return array
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    refuse(lengths > 1, "Declare a column of lists as MultiValued or History.")
    return to_arrow(array.flatten().take(pa.array(np.cumsum(lengths) - 1, mask=lengths == 0)))


def _from_pandas(column: pd.Series, separator: str | None) -> pa.Array:
    # Mixed types, or ids beyond int64, are spelled out cell by cell.
    with suppress(pa.ArrowException, OverflowError, TypeError):
        array = pa.array(column, from_pandas=True)
        if column.dtype != object or not _forced_into(array.type, column):
            return array
    cells = column.tolist()
    if not any(isinstance(cell, _SEQUENCES) for cell in cells):
        return pa.array([_cell_text(cell) for cell in cells], pa.string())
    return pa.array([_items(cell, separator) for cell in cells], pa.list_(pa.string()))


def _forced_into(kind: pa.DataType, column: pd.Series) -> bool:
    """Arrow reads text among lists as lists of characters, and cuts a time among dates to its day."""
    misfit = str if is_list(kind) else datetime if pa.types.is_date(kind) else None
    return misfit is not None and any(issubclass(found, misfit) for found in set(map(type, column)))


def _items(cell: Any, separator: str | None) -> list[str | None] | None:
    if isinstance(cell, _SEQUENCES):
        return [_cell_text(item) for item in cell]
    text = (_cell_text(cell) or "").strip()
    if not text:
        return None
    return [*text.split(separator)] if separator else [text]


def _cell_text(cell: Any) -> str | None:
    if isinstance(cell, bytes):
        return cell.decode()
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return None if pd.isna(cell) is True else str(cell)
