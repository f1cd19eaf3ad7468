"""CSV, Parquet and JSON lines files, by path or glob."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

from keras_ctr._common.messages import option
from keras_ctr.tables.ahead import one_ahead
from keras_ctr.tables.batch import Batch
from keras_ctr.tables.delimited import CsvFile
from keras_ctr.tables.layout import CsvOptions
from keras_ctr.tables.movielens import MovieLensFile, is_movielens
from keras_ctr.tables.notation import Notation
from keras_ctr.tables.paths import JSON_LINES, PARQUET, endings, expand, partition, shared_folder
from keras_ctr.tables.source import Piece, Source, find_columns, fold, regroup
from keras_ctr.tables.typed import JsonLinesFile, ParquetFile, json_fields

PathLike: TypeAlias = str | os.PathLike[str]
_File: TypeAlias = CsvFile | JsonLinesFile | MovieLensFile | ParquetFile
_JSON_ADVICE = "Write one whole object a line, with one type for each field, and null in place of NaN."


class Files(Source):
    """CSV, Parquet or JSON lines files, with the settings that an ambiguous CSV file needs.

    A plain path or glob works wherever a table is taken. Wrap it in `Files` when a message asks for
    one of these settings. Files are streamed, so they may be larger than memory.

    Args:
        path: A file, a folder of files, a glob such as `"logs/day_*.csv.gz"`, or a list of those.
            Matches are read in natural order: day_2 before day_10. A folder includes its subfolders, and
            one such as `day=mon` adds a column.
        separator: The character between cells. Found from the file if it is `,`, `;`, a tab or `|`.
        decimal: `","` to read `1.234,5`, or `"."` to read `1,234.5`. Categories and lists stay as written.
        encoding: Such as `"cp1252"` or `"utf-16"`. The default is UTF-8.
        names: The names of the columns, for files without a header.
        dayfirst: Whether `01/02/2024` is in February (true) or January (false). By default the table's
            first day above 12 decides.
        quoted: Whether `"` encloses cells (true) or is plain text (false). By default it encloses them,
            but a cell that seems to have taken in whole rows is refused.
        time_format: The `strptime` format of times in an unusual spelling, such as `"%y%m%d%H"`.

    Raises:
        FileNotFoundError: No file matches.

    Examples:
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
        time_format: str | None = None,
    ) -> None:
        given: dict[str, Any] = {"separator": separator, "decimal": decimal, "encoding": encoding}
        given |= {"names": names and list(names), "dayfirst": dayfirst, "quoted": quoted}
        given |= {"time_format": time_format}
        if (
            separator is not None
            and separator != r"\t"
            and (len(separator.encode()) != 1 or separator in '"\r\n')
        ):
            raise ValueError(f"separator must be one character, such as ';', but is {separator!r}.")
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', but is {decimal!r}.")
        if isinstance(names, str):
            raise TypeError(f"names must be a list of column names, but is the text {names!r}.")
        if time_format is not None:
            _check_time_format(time_format)
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"There is no encoding {encoding!r}. Try 'cp1252' or 'utf-16'.") from None
        patterns = [os.fspath(one) for one in ([path] if isinstance(path, (str, os.PathLike)) else path)]
        if not patterns:
            raise ValueError("The list of files is empty. Pass at least one path.")
        self._paths = [match for pattern in patterns for match in expand(pattern)]
        super().__init__(Path(patterns[0]).name if len(patterns) == 1 else f"the {len(self._paths)} files")
        self._outer_keys = set(partition(shared_folder(patterns)))
        self._options = {key: value for key, value in given.items() if value is not None}
        self._first_columns: set[str] = set()
        self._json_fields: dict[Path, list[str]] = {}

    def like(self, options: Mapping[str, Any]) -> Source:
        """These files, read with another table's `options` wherever they have no setting of their own."""
        files = super().like(options)
        if files is not self:
            files._columns = []  # Another separator or encoding gives other names.
        return files

    @property
    def columns(self) -> list[str]:
        """The columns of the first file and of its partition folders, then those that later files add."""
        if not self._columns:
            first = self._header(self._paths[0])
            names = first + [
                key for key in partition(self._paths[0].parent) if key not in {*first, *self._outer_keys}
            ]
            self._first_columns = set(map(fold, names))
            known = {*self._first_columns, *map(fold, self._outer_keys)}
            for path in self._paths[1:]:
                header = self._header(path)
                self._check_part(first, header, path)
                for name in [*header, *partition(path.parent)]:
                    if fold(name) not in known:
                        known.add(fold(name))
                        names.append(name)
            self._columns = names
        return list(self._columns)

    def _header(self, path: Path) -> list[str]:
        with self._open(path) as (file, _):
            return [name for name in file.header if name]

    def _check_part(self, first: list[str], header: list[str], path: Path) -> None:
        """Parts of one table may gain a column over time, but share most."""
        ours, theirs = set(map(fold, first)), set(map(fold, header))
        if not ours <= theirs and 2 * len(ours & theirs) <= max(len(ours), len(theirs)):
            raise ValueError(
                f"{self._paths[0].name} has the columns {', '.join(first[:20])}, and {path.name} has "
                f"{', '.join(header[:20])}, so they are not parts of one table.\nPass the rows "
                f"alone, and add each side table by its key with {option('join')}."
            )

    def _batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        return one_ahead(self._read(columns, rows))

    def _read(self, columns: list[str], rows: int) -> Iterator[Batch]:
        added_later = set(map(fold, self.columns)) - self._first_columns
        for path in self._paths:
            with self._open(path) as (file, name):
                # JSON leaves out a field that has no value, if need be in a whole file.
                optional = set(map(fold, self.columns)) if isinstance(file, JsonLinesFile) else added_later
                pieces = _pieces(file, partition(path.parent), columns, optional, name)
                if isinstance(file, CsvFile):
                    yield from regroup(pieces, rows, name, partial(self._csv_notation, file.separator))
                else:
                    yield from regroup(pieces, rows, name, self._notation)

    def _csv_notation(self, separator: str, column: str) -> Notation:
        return self._notation(column)._replace(decimal=self._options.get("decimal"), separator=separator)

    @contextmanager
    def _open(self, path: Path) -> Iterator[tuple[_File, str]]:
        name = path.name if path.name == self.name else str(path)
        ending, compression = endings(path)
        opened = partial(pa.input_stream, path, compression)
        try:
            if ending in PARQUET:
                yield ParquetFile(path), name
            elif is_movielens(path):
                yield MovieLensFile(opened, path, self._options.get("encoding")), name
            elif ending in JSON_LINES:
                if path not in self._json_fields:  # Finding them takes a pass over the file.
                    self._json_fields[path] = json_fields(opened)
                yield JsonLinesFile(opened, self._json_fields[path]), name
            else:
                yield CsvFile(opened, name, CsvOptions.of(self._options)), name
        except (FileNotFoundError, PermissionError):
            raise
        except (pa.ArrowException, OSError) as error:
            advice = _JSON_ADVICE if ending in JSON_LINES else "It may be cut short, or wrongly named."
            raise ValueError(f"{name} cannot be read ({error}). {advice}") from None


def _check_time_format(time_format: str) -> None:
    try:
        if "%" not in time_format:
            raise ValueError("it has no code such as %Y")
        pd.to_datetime(["1"], format=time_format, errors="coerce")
    except (ValueError, re.error) as error:
        raise ValueError(
            f"time_format must be a strptime format such as '%d.%m.%y', but is {time_format!r}: {error}."
        ) from None


def _pieces(
    file: _File, folders: dict[str, str], columns: list[str], optional: set[str], name: str
) -> Iterator[Piece]:
    """An `optional` column that the file lacks is empty."""
    header = file.header + [key for key in folders if key not in file.header]  # Polars writes it in both.
    absent = optional - set(map(fold, header))
    positions = find_columns([key for key in columns if fold(key) not in absent], header, name)
    stored = {key: at for key, at in positions.items() if at < len(file.header)}
    for cells, numbers in file.pieces(stored):
        for key in positions.keys() - stored:
            cells[key] = pa.repeat(folders[header[positions[key]]], len(numbers))
        yield {key: cells[key] if key in cells else pa.nulls(len(numbers)) for key in columns}, numbers
