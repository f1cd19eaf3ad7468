"""CSV and Parquet files, by path or glob."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from keras_ctr.tables.ahead import one_ahead
from keras_ctr.tables.batch import Batch
from keras_ctr.tables.delimited import CsvFile, CsvOptions
from keras_ctr.tables.source import Source, find_columns, regroup

PathLike: TypeAlias = str | os.PathLike[str]

_PARQUET = (".parquet", ".parq", ".pq")
_OTHER_FORMATS = (
    ".xlsx",
    ".xls",
    ".ods",
    ".zip",
    ".tar",
    ".7z",
    ".xz",
    ".json",
    ".jsonl",
    ".feather",
    ".pkl",
)


class Files(Source):
    """CSV or Parquet files, with the settings that an ambiguous CSV file needs.

    A plain path or glob works wherever a table is taken. Wrap it in `Files` when a message asks for
    one of these settings. Files are streamed, so they may be larger than memory.

    Args:
        path: A file, a folder of files, a glob such as `"logs/day_*.csv.gz"`, or a list of those.
            Matches are read in natural order: day_2 before day_10.
        separator: The character between cells. Found from the file if it is `,`, `;`, a tab or `|`.
        decimal: `","` to read `1.234,5`, or `"."` to read `1,234.5`.
        encoding: Such as `"cp1252"` or `"utf-16"`. The default is UTF-8.
        names: The names of the columns, for files without a header.
        dayfirst: Whether `01/02/2024` is in February (true) or January (false).

    Raises:
        FileNotFoundError: No file matches.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "clicks.csv")
        ...     _ = path.write_text("007;12,50")
        ...     Files(path, separator=";", decimal=",", names=["item", "price"]).to_frame()
          item  price
        0  007  12.50
    """

    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        *,
        separator: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        names: Sequence[str] | None = None,
        dayfirst: bool | None = None,
    ) -> None:
        separator = "\t" if separator == r"\t" else separator  # As typed in a shell.
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
            raise ValueError(f"separator must be one character, such as ';', but is {separator!r}.")
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', but is {decimal!r}.")
        if isinstance(names, str):
            raise TypeError(f"names must be a list of column names, but is the text {names!r}.")
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(
                f"There is no encoding {encoding!r}. Try 'utf-8', 'cp1252' or 'utf-16'."
            ) from None
        patterns = [os.fspath(one) for one in ([path] if isinstance(path, (str, os.PathLike)) else path)]
        if not patterns:
            raise ValueError("The list of files is empty. Pass at least one path.")
        self._paths = [match for pattern in patterns for match in _expand(pattern)]
        self._name = Path(patterns[0]).name if len(patterns) == 1 else f"the {len(self._paths)} files"
        self._options = CsvOptions(
            separator, decimal, encoding, None if names is None else tuple(names), dayfirst
        )

    @property
    def name(self) -> str:
        """What messages call the files."""
        return self._name

    @property
    def columns(self) -> list[str]:
        """The names of the columns in the first file."""
        return [name for name in self._first_header if name]

    @cached_property
    def _first_header(self) -> list[str]:
        with self._open(self._paths[0]) as (file, _):
            return file.header

    def _batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        return one_ahead(self._read(columns, rows))

    def _read(self, columns: list[str], rows: int) -> Iterator[Batch]:
        for path in self._paths:
            with self._open(path) as (file, name):
                yield from regroup(file.pieces(find_columns(columns, file.header, name)), rows, name)

    @contextmanager
    def _open(self, path: Path) -> Iterator[tuple[CsvFile | _ParquetFile, str]]:
        name = path.name if path.name == self._name else str(path)
        try:
            yield (
                _ParquetFile(path) if path.suffix.lower() in _PARQUET else CsvFile(path, name, self._options),
                name,
            )
        except (FileNotFoundError, PermissionError):
            raise
        except (pa.ArrowInvalid, OSError) as error:
            raise ValueError(
                f"{name} cannot be read ({error}). It may be cut short, or not be what its name says."
            ) from None


class _ParquetFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        names = pyarrow.parquet.read_schema(path).names
        self.header = ["" if name.startswith("__index_level_") else name for name in names]

    def pieces(self, positions: Mapping[str, int]) -> Iterator[tuple[pa.Table, np.ndarray]]:
        stored = [self.header[position] for position in positions.values()]
        start = 1
        # Buffered reads keep memory flat, however large the row groups are.
        with pyarrow.parquet.ParquetFile(self._path, buffer_size=1 << 18, pre_buffer=False) as file:
            for block in file.iter_batches(batch_size=16_384, columns=stored):
                table = pa.table([block.column(name) for name in stored], names=list(positions))
                yield table, np.arange(start, start + len(block))
                start += len(block)


def _expand(pattern: str) -> list[Path]:
    if "://" in pattern:
        raise ValueError(f"{pattern} is a URL, and only local files are read. Download it first.")
    path = Path(pattern).expanduser()
    if path.is_dir():
        tables = r"[^._].*\.(parquet|parq|pq|csv|tsv)(\.(gz|bz2|zst))?"
        paths = [child for child in path.iterdir() if re.fullmatch(tables, child.name, re.IGNORECASE)]
    elif path.exists():
        if not path.is_file():
            raise ValueError(
                f"{pattern} is a pipe or a device, and a table is read more than once. Save it to a file."
            )
        paths = [path]
    else:
        paths = [Path(match) for match in glob.glob(str(path), recursive=True) if os.path.isfile(match)]
    if not paths:
        raise FileNotFoundError(
            f"No CSV or Parquet file matches {pattern!r}. Check the path and the working folder."
        )
    for match in paths:
        if match.suffix.lower() in _OTHER_FORMATS:
            raise ValueError(
                f"{match.name} is a {match.suffix} file. Save the table as CSV (gzip is fine) or Parquet, "
                "or read it with pandas and pass the DataFrame."
            )
    return sorted(paths, key=lambda match: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(match)))
