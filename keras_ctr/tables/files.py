"""CSV, Parquet and JSON lines files, by path or glob."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeAlias

import pyarrow as pa

from keras_ctr._common.messages import option
from keras_ctr.tables.ahead import one_ahead
from keras_ctr.tables.batch import Batch
from keras_ctr.tables.delimited import CsvFile
from keras_ctr.tables.layout import CsvOptions
from keras_ctr.tables.movielens import MovieLensFile, is_movielens
from keras_ctr.tables.paths import JSON_LINES, PARQUET, endings, expand, partition, shared_folder
from keras_ctr.tables.source import Piece, Source, find_columns, fold, regroup
from keras_ctr.tables.typed import JsonLinesFile, ParquetFile

PathLike: TypeAlias = str | os.PathLike[str]
_File: TypeAlias = CsvFile | JsonLinesFile | MovieLensFile | ParquetFile
_SHARDS_COMPARED = 10
_JSON_ADVICE = "Write one whole object a line, with one type for each field, and null in place of NaN."


class Files(Source):
    """CSV, Parquet or JSON lines files, with the settings that an ambiguous CSV file needs.

    A plain path or glob works wherever a table is taken. Wrap it in `Files` when a message asks for
    one of these settings. Files are streamed, so they may be larger than memory.

    Args:
        path: A file, a folder of files, a glob such as `"logs/day_*.csv.gz"`, or a list of those.
            Matches are read in natural order: day_2 before day_10. Subfolders such as `day=mon` add a column.
        separator: The character between cells. Found from the file if it is `,`, `;`, a tab or `|`.
        decimal: `","` to read `1.234,5`, or `"."` to read `1,234.5`. Categories and lists stay as written.
        encoding: Such as `"cp1252"` or `"utf-16"`. The default is UTF-8.
        names: The names of the columns, for files without a header.
        dayfirst: Whether `01/02/2024` is in February (true) or January (false).
        quoted: Whether `"` encloses cells (true) or is plain text (false). By default it encloses them,
            but a cell that seems to have taken in whole rows is refused.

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
        quoted: bool | None = None,
    ) -> None:
        given = {"separator": separator, "decimal": decimal, "encoding": encoding, "names": names}
        given |= {"dayfirst": dayfirst, "quoted": quoted}  # type: ignore[dict-item]
        self.options = {key: value for key, value in given.items() if value is not None}  # Kept by a run.
        separator = "\t" if separator == r"\t" else separator  # As typed in a shell.
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
            raise ValueError(f"separator must be one character, such as ';', but is {separator!r}.")
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', but is {decimal!r}.")
        if isinstance(names, str):
            raise TypeError(f"names must be a list of column names, but is the text {names!r}.")
        self._encoding, encoding = encoding, encoding or "utf-8"
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError(f"There is no encoding {encoding!r}. Try 'cp1252' or 'utf-16'.") from None
        patterns = [os.fspath(one) for one in ([path] if isinstance(path, (str, os.PathLike)) else path)]
        if not patterns:
            raise ValueError("The list of files is empty. Pass at least one path.")
        self._paths = [match for pattern in patterns for match in expand(pattern)]
        super().__init__(Path(patterns[0]).name if len(patterns) == 1 else f"the {len(self._paths)} files")
        self._outer_keys = partition(shared_folder(patterns)).keys()
        self._decimal = decimal
        self._options = CsvOptions(separator, encoding, names and tuple(names), dayfirst, quoted)

    @property
    def columns(self) -> list[str]:
        """The names of the columns in the first file, and then those of its partition folders."""
        if not self._columns:
            with self._open(self._paths[0]) as (file, _):
                known = {*file.header, *self._outer_keys}
                self._check_shards(file.header)
                self._columns = file.header + [k for k in partition(self._paths[0].parent) if k not in known]
        return [name for name in self._columns if name]

    def _check_shards(self, first: list[str]) -> None:
        """Parts of one table may gain a column over time, but share most."""
        for path in self._paths[1:_SHARDS_COMPARED]:
            with self._open(path) as (file, _):
                ours, theirs = ({fold(name) for name in header if name} for header in (first, file.header))
            if not ours <= theirs and 2 * len(ours & theirs) <= max(len(ours), len(theirs)):
                raise ValueError(
                    f"{self._paths[0].name} has the columns {', '.join(first[:20])}, and {path.name} has "
                    f"{', '.join(file.header[:20])}, so they are not parts of one table.\nPass the rows "
                    f"alone, and add each side table by its key with {option('join')}."
                )

    def _batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        return one_ahead(self._read(columns, rows))

    def _read(self, columns: list[str], rows: int) -> Iterator[Batch]:
        for path in self._paths:
            with self._open(path) as (file, name):
                decimal = self._decimal if isinstance(file, CsvFile) else None
                yield from regroup(_pieces(file, partition(path.parent), columns, name), rows, name, decimal)

    @contextmanager
    def _open(self, path: Path) -> Iterator[tuple[_File, str]]:
        name = path.name if path.name == self.name else str(path)
        ending, compression = endings(path)
        opened = partial(pa.input_stream, path, compression)
        try:
            if ending in PARQUET:
                yield ParquetFile(path), name
            elif is_movielens(path):
                yield MovieLensFile(opened, path, self._encoding), name
            elif ending in JSON_LINES:
                yield JsonLinesFile(opened), name
            else:
                yield CsvFile(opened, name, self._options), name
        except (FileNotFoundError, PermissionError):
            raise
        except (pa.ArrowException, OSError) as error:
            advice = _JSON_ADVICE if ending in JSON_LINES else "It may be cut short, or wrongly named."
            raise ValueError(f"{name} cannot be read ({error}). {advice}") from None


def _pieces(file: _File, folders: dict[str, str], columns: list[str], name: str) -> Iterator[Piece]:
    header = file.header + [key for key in folders if key not in file.header]  # Polars writes it in both.
    positions = find_columns(columns, header, name)
    stored = {key: at for key, at in positions.items() if at < len(file.header)}
    for cells, numbers in file.pieces(stored):
        for key in positions.keys() - stored:
            cells[key] = pa.repeat(folders[header[positions[key]]], len(numbers))
        yield {key: cells[key] for key in positions}, numbers
