"""Files whose cells have types: Parquet and JSON lines."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet

from keras_ctr.tables.cells import without_views
from keras_ctr.tables.source import Piece

_JSON_BLOCK_BYTES = 8 << 20


class ParquetFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        names = pyarrow.parquet.read_schema(path).names
        self.header = ["" if name.startswith("__index_level_") else name for name in names]

    def pieces(self, positions: Mapping[str, int]) -> Iterator[Piece]:
        stored = {name: self.header[at] for name, at in positions.items()}
        # Buffered reads keep memory flat, however large the row groups are.
        with pyarrow.parquet.ParquetFile(self._path, buffer_size=1 << 18, pre_buffer=False) as file:
            blocks = file.iter_batches(batch_size=16_384, columns=list(stored.values()))
            yield from _numbered((without_views(pa.Table.from_batches([b])) for b in blocks), stored)


class JsonLinesFile:
    """Each block of lines is typed by itself, so a field may be absent or null in many lines."""

    def __init__(self, opened: Callable[[], pa.NativeFile], fields: list[str]) -> None:
        self._opened = opened
        self.header = fields

    def pieces(self, positions: Mapping[str, int]) -> Iterator[Piece]:
        return _numbered(
            _json_blocks(self._opened), {name: self.header[at] for name, at in positions.items()}
        )


def json_fields(opened: Callable[[], pa.NativeFile]) -> list[str]:
    """Every field of a JSON lines file, in the order in which they first appear."""
    return list(dict.fromkeys(name for block in _json_blocks(opened) for name in block.column_names))


def _json_blocks(opened: Callable[[], pa.NativeFile]) -> Iterator[pa.Table]:
    with io.BufferedReader(opened()) as file:
        if not file.peek():
            raise pa.ArrowInvalid("the file is empty")
        while text := file.read(_JSON_BLOCK_BYTES) + file.readline():
            whole = pyarrow.json.ReadOptions(block_size=len(text) + 1)
            block = pyarrow.json.read_json(io.BytesIO(text), whole)
            # Arrow parses text that looks like a time, which would respell it as a category.
            if times := {f.name: pa.string() for f in block.schema if pa.types.is_timestamp(f.type)}:
                plain = pyarrow.json.ParseOptions(explicit_schema=pa.schema(times))
                block = pyarrow.json.read_json(io.BytesIO(text), whole, plain).select(block.column_names)
            yield block


def _numbered(blocks: Iterable[pa.Table], stored: Mapping[str, str]) -> Iterator[Piece]:
    start = 1
    for block in blocks:
        found, absent = dict(zip(block.column_names, block.columns, strict=True)), pa.nulls(len(block))
        yield {name: found.get(key, absent) for name, key in stored.items()}, np.arange(len(block)) + start
        start += len(block)
