"""The rows of sums or averages that a spreadsheet puts below a table."""

import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_ctr.tables.categories import to_categories
from keras_ctr.tables.cells import is_text, matches
from keras_ctr.tables.numbers import to_label_numbers, with_decimal_points

LAST_ROWS = 3
_ROWS_FOR_A_SUM = 10
_TOTAL, _AVERAGE = r"(?i)(grand )?(totals?|sum|summe):?", r"(?i)(average|avg|mean):?"
_WORDS = "total[a-z]*|sum|summe|somme|suma|gesamt[a-z]*|all|average|avg|mean|итого|合計|合计"
TITLE = rf"(?i)^([a-z]+ )?({_WORDS})($|[: ])"


def count_totals(
    last: Sequence[pa.Array],
    above: Callable[[int], Iterable[Sequence[pa.Array]]],
    decimal: str | None = None,
) -> int:
    """How many of a table's last rows sum it up. Total is a brand too, so the numbers must add up.

    Args:
        last: Each column's cells in the last few rows.
        above: Reads all the rows but that many last ones, as blocks of columns.
        decimal: The decimal mark, if the user named one.
    """
    texts = [_text(cells) for cells in last]
    titled = matches(pa.concat_arrays(texts), TITLE).reshape(len(texts), -1)
    count = int(np.cumprod(np.flip(titled.any(axis=0))).sum())
    if not count and texts[0][-1].as_py():
        return 0
    row = -max(count, 1)
    title_column = int(titled[:, row].argmax())
    title = texts[title_column][row].as_py()
    stated = np.array([_numbers(cells, decimal)[row] for cells in texts])
    columns = np.flatnonzero(np.isfinite(stated) & (stated != 0)).tolist()
    if not columns:
        return 0
    sums, counts, largest = np.zeros((3, len(columns)))
    for block in above(-row):
        if pc.any(pc.equal(_text(block[title_column]), title)).as_py():
            return 0
        numbers = np.array([_numbers(_text(block[column]), decimal) for column in columns])
        sums, counts = sums + np.nansum(numbers, axis=1), counts + np.isfinite(numbers).sum(axis=1)
        largest = np.fmax(largest, np.fmax.reduce(np.abs(numbers), axis=1, initial=0))
    stated = stated[columns]
    is_sum = np.isclose(stated, sums, rtol=1e-3) & (np.abs(stated) > largest)
    is_mean = np.isclose(stated, sums / np.maximum(counts, 1), atol=0.005) & (stated % 1 != 0)
    if re.fullmatch(_AVERAGE, title):
        return count if is_mean.any() else 0
    # A few numbers add up by chance, as ids 1, 2 and 3 do beside the film Total Recall.
    if not is_sum.any() or (counts.max() < _ROWS_FOR_A_SUM and not re.fullmatch(_TOTAL, title)):
        return 0
    return count or int(np.all(is_sum | is_mean))


def _text(cells: pa.Array) -> pa.Array:
    if pa.types.is_nested(cells.type):
        return pa.repeat("[]", len(cells))
    text = (
        pc.utf8_trim_whitespace(cells).fill_null("") if is_text(cells.type) else to_categories(cells).text()
    )
    return text.cast(pa.string())


def _numbers(text: pa.Array, decimal: str | None) -> np.ndarray:
    return to_label_numbers(with_decimal_points(text, decimal or "."))
