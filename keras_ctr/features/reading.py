"""The cells that a model gets to see. Fitting, encoding, `explain` and the client all read these."""

from collections.abc import Iterable

from keras_ctr.features.base import Columns
from keras_ctr.features.keys import Cells
from keras_ctr.tables import Batch
from keras_ctr.tables.source import BATCH_ROWS

_CELLS_PER_BATCH = 8_000_000


def rows_per_batch(columns: Columns) -> int:
    """As many rows as keep an encoded batch to a few tens of megabytes."""
    cells = sum(column.cell_size() for column in columns.values())
    return max(1, min(BATCH_ROWS, _CELLS_PER_BATCH // cells))


def read_cells(batch: Batch, columns: Columns, names: Iterable[str]) -> Cells:
    """Reads the named columns, and the rest of any sequence that they belong to."""
    cells = Cells(columns)
    for name in names:
        if name not in cells:
            cells |= columns[name].read(batch, name, columns)
    return cells
