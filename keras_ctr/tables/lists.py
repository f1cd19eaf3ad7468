"""Cells that hold several values: lists, arrays or separated text."""

from __future__ import annotations

import ast
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_ctr.tables.categories import Categories, to_ids
from keras_ctr.tables.cells import CellError, is_list, is_text, matches, refuse, to_arrow

MAX_ITEMS = 100_000
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
# What JSON or `DataFrame.to_csv` makes of a list or an array: "[1, 2]", "['a' 'b']".
PRINTED_LIST = rf"^\s*\[(?:{_QUOTED}|[^\[\]])*\]\s*$"
_PRINTED_TUPLE_OR_SET = rf"^(?:[({{](?:(?:{_QUOTED}|\d+)(?:, ?)?)+[)}}]|\(\)|\{{\}}|set\(\))$"
_PRINTED_ITEM = re.compile(rf"(?:np\.\w+\()?(?:b?({_QUOTED})|([^\s,\[\]()]+))")
_PRINTED_MISSING = ("None", "nan", "NaN", "null", "<NA>")


class Lists(NamedTuple):
    """A column whose cell `i` holds the items from `offsets[i]` up to `offsets[i + 1]`.

    Missing items stay in place, as `""`, so that parallel histories stay aligned.
    """

    offsets: np.ndarray
    items: Categories

    def lengths(self) -> np.ndarray:
        """The number of items in each cell."""
        return np.diff(self.offsets)

    def rows(self) -> np.ndarray:
        """The cell of each item."""
        return np.repeat(np.arange(len(self.offsets) - 1), self.lengths())

    def distinct_bytes(self) -> np.ndarray:
        """The distinct items, as an array that TensorFlow takes."""
        return self.items.distinct_bytes()

    def arrow(self) -> pa.Array:
        """The cells as lists of text."""
        return pa.LargeListArray.from_arrays(self.offsets, self.items.text())

    def filter(self, keep: np.ndarray) -> Lists:
        """The same cells with only the items for which `keep` is true."""
        if keep.all():
            return self
        offsets = np.concatenate([[0], np.cumsum(keep)])[self.offsets]
        return Lists(offsets, Categories(self.items.values, self.items.codes[keep]))

    def with_missing_item(self, cells: np.ndarray) -> Lists:
        """Puts one missing item into each cell for which `cells` is true."""
        values = pc.unique(pa.concat_arrays([self.items.values, pa.array([""])]))
        codes = np.insert(self.items.codes, self.offsets[:-1][cells], values.index("").as_py())
        return Lists(self.offsets + np.concatenate([[0], np.cumsum(cells)]), Categories(values, codes))

    def padded(self, values: np.ndarray, width: int | None = None, fill: object = 0) -> np.ndarray:
        """A matrix with a row for each cell, padded on the right. `values` stand for `items.values`."""
        lengths = self.lengths()
        matrix = np.full((len(lengths), width or lengths.max(initial=1)), fill, values.dtype)
        matrix[np.arange(matrix.shape[1]) < lengths[:, None]] = values[self.items.codes]
        return matrix


@dataclass(frozen=True)
class Windows:
    """A column whose cell `i` is `items[starts[i]:stops[i]]`. Overlapping histories then cost no memory."""

    items: Categories
    starts: np.ndarray
    stops: np.ndarray

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, rows: np.ndarray) -> Windows:
        return Windows(self.items, self.starts[rows], self.stops[rows])

    def lists(self) -> Lists:
        lengths = self.stops - self.starts
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        places = np.repeat((self.starts - offsets[:-1]).astype(np.int32), lengths)
        places += np.arange(offsets[-1], dtype=np.int32)
        return Lists(offsets, Categories(self.items.values, self.items.codes[places]))

    def arrow(self) -> pa.Array:
        return self.lists().arrow()


def to_lists(array: pa.Array, separator: str | None) -> Lists:
    """Reads list cells as they are and splits text. A missing or blank cell has no items."""
    if not is_list(array.type):
        array = _split(array, separator)
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    refuse(lengths > MAX_ITEMS, f"A cell may hold {MAX_ITEMS:,} items at most. Keep the latest ones.")
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    try:
        return Lists(offsets, to_ids(to_arrow(array.flatten())))
    except CellError as error:
        row = int(np.searchsorted(offsets, error.position, side="right")) - 1
        raise CellError(row, f"One of its items cannot be read. {error}") from None


def _split(array: pa.Array, separator: str | None) -> pa.Array:
    text = array if is_text(array.type) else to_ids(array).text()
    text = pc.utf8_trim_whitespace(text.cast(pa.string())) if separator != "\t" else text
    text = pc.if_else(pc.equal(text, ""), None, text)
    if separator == " ":
        lists = pc.utf8_split_whitespace(text)
    elif separator:
        lists = pc.split_pattern(text, separator)
    else:
        lists = pa.ListArray.from_arrays(np.arange(len(text) + 1), text, mask=text.is_null())
    printed = matches(text, f"{PRINTED_LIST}|{_PRINTED_TUPLE_OR_SET}")
    if pc.any(pc.starts_with(text, "[")).as_py():
        refuse(matches(text, r"^\[\s*\[.*\]\s*\]$"), "Each item must be a number or text, not another list.")
        cut = matches(text, rf"^\[(?:{_QUOTED}|[\w\s,.+-])*[\s,](\.\.\.|…)[\s,\]]|^\[[^\]]*,[^\]]*$")
        refuse(cut, "The list was cut short when it was written, so items are lost. Save it as Parquet.")
    if not printed.any():
        return lists
    parsed = pa.array([_printed_items(cell) for cell in text.filter(printed).to_pylist()], lists.type)
    order = np.where(printed, len(text) + np.cumsum(printed) - 1, np.arange(len(text)))
    return pa.concat_arrays([lists, parsed]).take(order)


def _printed_items(cell: str) -> list[str]:
    return [
        _unquote(quoted) if quoted else "" if bare in _PRINTED_MISSING else bare.removesuffix(".")
        for quoted, bare in _PRINTED_ITEM.findall(cell.strip().removeprefix("set")[1:-1])
    ]


def _unquote(quoted: str) -> str:
    for parse in (json.loads, ast.literal_eval) if "\\" in quoted else ():
        with suppress(ValueError, SyntaxError):
            return parse(quoted).encode().decode()  # Half of a surrogate pair is no text.
    return quoted[1:-1]
