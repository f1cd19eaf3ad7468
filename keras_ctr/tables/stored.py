"""A copy of some rows in a temporary file, since they may be many and the user's file may change."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from keras_ctr.tables.batch import Batch
from keras_ctr.tables.files import Files
from keras_ctr.tables.scratch import Scratch, write_parquet
from keras_ctr.tables.source import Source


def stored_copy(tables: Iterable[pa.Table], name: str) -> Source | None:
    """Streams tables with the same columns to disk. It gives None if they hold no row."""
    copy = _Stored(tables, name)
    return copy if pyarrow.parquet.read_metadata(copy.path).num_rows else None


class _Stored(Source):
    def __init__(self, tables: Iterable[pa.Table], name: str) -> None:
        self._scratch = Scratch()
        self.path = self._scratch.folder / "rows.parquet"
        write_parquet(tables, self.path)
        super().__init__(name, pyarrow.parquet.read_schema(self.path).names)

    def _batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        return Files(self.path).batches(columns, rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Stored, ([pyarrow.parquet.read_table(self.path)], self.name)
