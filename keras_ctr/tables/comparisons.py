"""Columns that no table holds, and that are named by a comparison such as `rating>=4`."""

import operator
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from keras_ctr.tables.batch import Batch
from keras_ctr.tables.categories import to_categories
from keras_ctr.tables.numbers import NUMBER

_OPERATORS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
    "=": operator.eq,
}
_COMPARISON = re.compile(rf"(.+?)\s*({'|'.join(_OPERATORS)})\s*(.+)", re.DOTALL)


class Comparison(NamedTuple):
    column: str
    sign: str
    value: str

    @classmethod
    def parse(cls, name: str) -> "Comparison | None":
        found = _COMPARISON.fullmatch(str(name).strip())
        return cls(found[1], found[2], found[3].strip("'\"")) if found else None

    def cells(self, batch: Batch) -> pa.Array:
        """0 or 1 for each row, and null where the compared cell is missing."""
        compare = _OPERATORS[self.sign]
        if compare in (operator.eq, operator.ne):
            cells, wanted = batch.categories(self.column), to_categories(pa.array([self.value])).values[0]
            holds = compare(cells.values.to_numpy(zero_copy_only=False), wanted.as_py())[cells.codes]
            return pa.array(holds.astype(np.int8), mask=~cells.present())
        if not re.match(NUMBER, self.value):
            raise ValueError(
                f"{''.join(self)!r} compares with {self.value!r}, but {self.sign} takes a number, as in "
                "'rating>=4'. For a category, use == or !=."
            )
        numbers = batch.numbers(self.column)
        return pa.array(compare(numbers, float(self.value)).astype(np.int8), mask=np.isnan(numbers))
