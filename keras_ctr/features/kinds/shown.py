"""The list that a row was shown in. Each row carries its whole list, so no other row can change its score."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from keras_ctr.features.base import Columns, Encoding
from keras_ctr.features.kinds.multi_valued import Listed
from keras_ctr.features.kinds.signal import Measured
from keras_ctr.features.quantiles import MISSING_NUMBER, as_float32

MAX_LIST_LENGTH = 1_000
_USUAL_LENGTH = 100


@dataclass(frozen=True)
class _Shown(Measured, Listed):
    """The values of column `of` in the row's list, its own among them."""

    of: str
    separator: str = "|"

    is_shown = True

    def compared(self, name: str) -> tuple[str, ...]:
        return (name,)

    def describe(self, encoding: Encoding | None) -> str:
        return f"each {self.of} of the row's list"

    def list_shape(self) -> tuple[int | None, ...]:
        return ()

    def cell_size(self) -> int:
        return _USUAL_LENGTH

    def _lists(self, batch: Any, name: str) -> Any:
        lists = batch.lists(name, self.separator)
        if lists.lengths().max() > MAX_LIST_LENGTH:
            longest = int(lists.lengths().argmax())
            raise ValueError(
                f"Column {name!r} lists {lists.lengths()[longest]:,} values in {batch.where(longest)}, and "
                f"the limit for a list is {MAX_LIST_LENGTH:,}."
            )
        return lists


@dataclass(frozen=True, kw_only=True)
class ShownItems(_Shown):
    """The list's items, embedded as their number. In a table, the column `by` names each `user`'s lists."""

    by: str
    user: str | None = None

    kind, measure = "shown_items", "list_length"

    def read(self, batch: Any, name: str, columns: Columns) -> dict[str, Any]:
        return {name: self._lists(batch, name)}

    def spread(self, cells: Any, encoded: np.ndarray) -> np.ndarray:
        return cells.padded(encoded)

    def shown(self, cells: Any) -> np.ndarray:
        return np.array([[self.separator.join(cell)] for cell in self._texts(cells)], object)

    def examples(self, encoding: Encoding) -> list[Any]:
        return [["a", "b"], ["a"], ["unseen", "b"], []]


class _Numbers(NamedTuple):
    lists: Any
    matrix: np.ndarray  # as wide as that of the items


@dataclass(frozen=True, kw_only=True)
class ShownNumbers(_Shown):
    """A number for each of the list's `items`, embedded as how far they spread."""

    items: str

    kind, measure, raw_dtype = "shown_numbers", "list_spread", "float32"

    def compared(self, name: str) -> tuple[str, ...]:
        return name, self.items

    def read(self, batch: Any, name: str, columns: Columns) -> dict[str, Any]:
        lists, lengths = self._lists(batch, name), self._lists(batch, self.items).lengths()
        if (lists.lengths() != lengths).any():  # Written as text, one missing number is an empty cell.
            lists = lists.with_missing_item(batch.blank(name) & (lengths == 1))
        if (unequal := lists.lengths() != lengths).any():
            raise ValueError(
                f"Columns {self.items!r} and {name!r} describe the same list, but their lengths differ in "
                f"{batch.where(int(unequal.argmax()))}. Give each item a number, or an empty one."
            )
        numbers = np.nan_to_num(as_float32(batch.item_numbers(name, lists)), nan=MISSING_NUMBER)
        return {name: _Numbers(lists, lists.padded(numbers, fill=MISSING_NUMBER))}

    def request(self, cells: _Numbers) -> np.ndarray:
        return cells.matrix

    def shown(self, cells: _Numbers) -> np.ndarray:
        return np.array([[self.separator.join(cell)] for cell in self._texts(cells.lists)], object)

    def examples(self, encoding: Encoding) -> list[Any]:
        return [[1.0, 2.0], [1.0], [None, 3.0], []]
