"""Text files that are parsed once, however often their rows are read."""

import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from itertools import count, groupby
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.feather

from keras_ctr.tables.batch import Batch
from keras_ctr.tables.files import Files
from keras_ctr.tables.notation import Notation
from keras_ctr.tables.paths import PARQUET, endings
from keras_ctr.tables.scratch import Scratch
from keras_ctr.tables.source import Piece, Source, View, find_columns, fold, regroup

_ROW_NAMES = "row"


def parsed_once(source: Source) -> Source:
    """The same table, for a caller that reads it many times. Messages still name the user's file and row."""
    is_text = isinstance(source, Files) and any(endings(path)[0] not in PARQUET for path in source._paths)
    return _Parsed(source) if is_text else source


class _Saved(NamedTuple):
    """A batch in an Arrow file, whose columns are named by their positions."""

    path: Path
    origin: str
    notation: Callable[[str], Notation]


class _Parsed(View):
    """Saves each batch when a reader first gets to it, so a look at the first rows parses only those."""

    def __init__(self, files: Source) -> None:
        super().__init__(files)
        self._scratch, self._lock = Scratch(), threading.Lock()
        self._unread = files.batches()
        self._saved: list[_Saved] = []
        self._error: Exception | None = None

    def like(self, options: Mapping[str, Any]) -> Source:
        files = self._whole.like(options)
        return self if files is self._whole else _Parsed(files)

    def _batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        known = {*map(fold, self.columns)}
        if not known.issuperset(map(fold, columns)):  # The files refuse it, or find it in a folder's name.
            yield from self._whole.batches(columns, rows)
            return
        positions = find_columns(columns, self.columns, self.name)
        for (origin, notation), group in groupby(
            self._all_saved(), lambda each: (each.origin, each.notation)
        ):
            yield from regroup((_load(each.path, positions) for each in group), rows, origin, notation)

    def _all_saved(self) -> Iterator[_Saved]:
        for number in count():
            with self._lock:
                if number == len(self._saved):
                    self._save_next()
                if number == len(self._saved):
                    return
            yield self._saved[number]

    def _save_next(self) -> None:
        if self._error:  # The parser has stopped, and later readers must not take that for the end.
            raise self._error
        try:
            if (batch := next(self._unread, None)) is not None:
                path = self._scratch.folder / f"{len(self._saved)}.arrow"
                _save(batch, self.columns, path)
                self._saved.append(_Saved(path, batch.origin, batch.notation))
        except Exception as error:
            self._error = error
            raise


def _save(batch: Batch, columns: list[str], path: Path) -> None:
    cells = {str(position): batch.cells[name] for position, name in enumerate(columns)}
    try:
        pyarrow.feather.write_feather(pa.table({**cells, _ROW_NAMES: batch.row_names}), path)
    except OSError as error:
        raise OSError(
            error.errno,
            f"The parsed rows of {batch.origin} could not be written to {tempfile.gettempdir()} ({error}). "
            "Set TMPDIR to a folder with about as much room as the text takes.",
        ) from error


def _load(path: Path, positions: Mapping[str, int]) -> Piece:
    table = pyarrow.feather.read_table(path, list({*map(str, positions.values()), _ROW_NAMES}))
    return {name: table[str(at)] for name, at in positions.items()}, table[_ROW_NAMES].to_numpy()
