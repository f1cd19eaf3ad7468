"""The rows that were held out to judge a run, which its next update learns."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from keras_ctr.data.event_rows import OFFSET
from keras_ctr.data.recipe import Recipe
from keras_ctr.features import Schema
from keras_ctr.tables import Batch, Files, Source
from keras_ctr.tables.scratch import Scratch, write_parquet
from keras_ctr.training.row_hashes import columns_read, plain_tables

WAITING = "waiting"


def waiting_table(parts: Sequence[Source], recipe: Recipe, schema: Schema) -> Source:
    """A copy of the rows as the model reads them, with any histories and negatives."""
    columns = columns_read(parts[0], recipe, schema)
    return _Copy(table for part in parts for table in plain_tables(part, columns, recipe, schema))


class _Copy(Source):
    """Rows in a temporary file, since they may be many and the user's file may change."""

    def __init__(self, tables: Iterable[pa.Table]) -> None:
        self._scratch = Scratch()
        self._path = self._scratch.folder / f"{WAITING}.parquet"
        write_parquet(tables, self._path)
        super().__init__("the rows that were held out", Files(self._path).columns)

    def _batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        return Files(self._path).batches(columns, rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Copy, ([pyarrow.parquet.read_table(self._path)],)


class WithWaiting(Source):
    """The waiting rows, and then the new ones."""

    def __init__(self, waiting: Source, new: Source) -> None:
        super().__init__(new.name, dict.fromkeys([*waiting.columns, *new.columns]))
        self._waiting, self._new = waiting, new

    def _batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        for batch in self._waiting.batches([name for name in columns if name != OFFSET], rows):
            # Their negatives were drawn uniformly, which needs no correction.
            offset = {OFFSET: pa.array(np.zeros(len(batch), np.float32))} if OFFSET in columns else {}
            yield Batch({**batch.cells, **offset}, batch.row_names, batch.origin)
        yield from self._new.batches(columns, rows)
