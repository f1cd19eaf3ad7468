"""A temporary folder with a DuckDB database, for sorts and joins that are larger than memory."""

import contextlib
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

_MEMORY = "400MB"
_THREADS = 2  # Each takes its own share of that memory.
_ROWS_A_GROUP = 32_768


class Scratch:
    """The folder lasts as long as this object. Queries hold no name or cell of a user's table."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="keras-ctr-"))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    def connect(self) -> Any:
        import duckdb

        settings: dict[str, Any] = {"memory_limit": _MEMORY, "threads": _THREADS}
        database = duckdb.connect(self.folder / "scratch.duckdb", config=settings)
        with contextlib.suppress(duckdb.InvalidInputException):  # A notebook without widgets has no bar.
            database.execute("SET enable_progress_bar = false")
        return database


def write_parquet(tables: Iterable[pa.Table], path: Path) -> None:
    """Streams tables with the same columns into one file."""
    tables = iter(tables)
    first = next(tables)
    # Not lists: a dictionary of one long list's distinct values takes 25 times the memory of the list.
    flat = [field.name for field in first.schema if not pa.types.is_nested(field.type)]
    with pyarrow.parquet.ParquetWriter(path, first.schema, use_dictionary=flat) as writer:
        writer.write_table(first, _ROWS_A_GROUP)
        for table in tables:
            writer.write_table(table.cast(writer.schema), _ROWS_A_GROUP)
