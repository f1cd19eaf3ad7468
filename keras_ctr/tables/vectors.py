"""Cells that hold a fixed number of floats."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_ctr.tables.cells import CellError, is_list, refuse, to_arrow
from keras_ctr.tables.numbers import to_numbers

MAX_SIZE = 8192


def to_vectors(array: pa.Array) -> np.ndarray:
    """A float64 matrix, from lists or from text such as `[0.5, 1]`. An empty cell is a row of NaN."""
    if not is_list(array.type):
        text = pc.replace_substring_regex(array.cast(pa.string()), r"np\.\w+|[\s\[\](),;|]+", " ")
        text = pc.utf8_trim_whitespace(text)
        array = pc.utf8_split_whitespace(pc.if_else(pc.equal(text, ""), None, text))
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    refuse(lengths > MAX_SIZE, f"A vector may hold {MAX_SIZE:,} numbers at most. Project it to fewer.")
    size = int(lengths[(lengths > 0).argmax()])
    refuse((lengths > 0) & (lengths != size), f"The other vectors hold {size} numbers. Give all as many.")
    try:
        numbers = to_numbers(to_arrow(array.flatten()))
    except CellError as error:
        row = int(np.flatnonzero(lengths)[error.position // size])
        raise CellError(
            row, "Each element must be a number. If it was cut short, save it as Parquet."
        ) from None
    matrix = np.full((len(array), size), np.nan)
    matrix[lengths > 0] = numbers.reshape(np.count_nonzero(lengths), size)
    return matrix
