"""Turns rows of a table into the padded raw tensors of a request. It needs no TensorFlow."""

from collections.abc import Iterator, Sequence

import numpy as np

from keras_ctr.export.description import RECOMMEND_USERS_AT_ONCE, Description, ServedColumn
from keras_ctr.features import Schema
from keras_ctr.features.kinds.history import MAX_HISTORY_LENGTH
from keras_ctr.features.reading import read_cells
from keras_ctr.tables import Batch, Table, open_table


def raw_tensors(batch: Batch, schema: Schema, columns: Sequence[ServedColumn]) -> dict[str, np.ndarray]:
    """An array for each input name: strings padded with `""`, and finite float32 numbers.

    Events too old for `schema`, which need not be adapted, are left out.
    """
    cells = read_cells(batch, schema, [column.name for column in columns])
    return {column.input: schema[column.name].request(cells[column.name]) for column in columns}


def request_parts(
    table: Table, schema: Schema, columns: Sequence[ServedColumn], rows: int
) -> Iterator[dict[str, np.ndarray]]:
    """The raw tensors of a table, `rows` rows at a time."""
    for batch in open_table(table).batches([column.name for column in columns], rows):
        yield raw_tensors(batch, schema, columns)


def user_parts(users: Table, description: Description, rows: int) -> Iterator[dict[str, np.ndarray]]:
    """The same for `recommend`, which takes whole histories so that it can leave their items out."""
    schema = description.schema(MAX_HISTORY_LENGTH)
    return request_parts(users, schema, description.user_columns, min(rows, RECOMMEND_USERS_AT_ONCE))
