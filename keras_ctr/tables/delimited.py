"""One CSV file, streamed as text."""

from __future__ import annotations

import codecs
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from keras_ctr.tables.layout import Layout, find_layout
from keras_ctr.tables.numbers import with_decimal_points
from keras_ctr.tables.times import year_first

MAX_ROW_BYTES = 2 << 20


@dataclass(frozen=True)
class CsvOptions:
    """The settings that `Files` documents."""

    separator: str | None
    decimal: str | None
    encoding: str | None
    names: tuple[str, ...] | None
    dayfirst: bool | None


class CsvFile:
    """Reads every cell as text: what it means depends on the kind of its column."""

    def __init__(self, path: Path, name: str, options: CsvOptions) -> None:
        self._path = path
        self._name = name
        self._options = options
        self._encoding = options.encoding or "utf-8"

    @property
    def header(self) -> list[str]:
        return self._layout.names

    @cached_property
    def _layout(self) -> Layout:
        with pa.input_stream(self._path) as stream:
            start = stream.read(MAX_ROW_BYTES)
        try:
            head = codecs.getincrementaldecoder(self._encoding)().decode(start).removeprefix("\ufeff")
        except UnicodeError as error:
            raise self._wrong_encoding(error) from None
        if "\0" in head[:1000]:
            raise self._wrong_encoding("it holds zero bytes")
        if len(start) == MAX_ROW_BYTES:
            head = head[: max(head.rfind("\n"), head.rfind("\r")) + 1]
            if not head:
                raise self._row_too_long(1)
        return find_layout(head, self._name, self._options.separator, self._options.names)

    def pieces(self, positions: Mapping[str, int]) -> Iterator[tuple[pa.Table, np.ndarray]]:
        """Yields the columns at these positions, with each row's number as a spreadsheet shows it."""
        for block, numbers in self._blocks():
            self._refuse_open_quote(block, numbers)
            table = pa.table(
                {name: self._tidy(block.column(position)) for name, position in positions.items()}
            )
            keep = ~(_rows_equal_to(block, [""] * block.num_columns) | _rows_equal_to(block, self.header))
            yield (table, numbers) if keep.all() else (table.filter(keep), numbers[keep])

    def _blocks(self) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        layout = self._layout
        keys = [str(position) for position in range(len(layout.names))]
        blank: list[int] = []
        ragged: list[tuple[int, int]] = []

        def on_wrong_width(row: pyarrow.csv.InvalidRow) -> str:
            number = row.number - layout.skipped_lines + layout.skipped_rows
            if row.text.replace(layout.separator, "").strip():
                ragged.append((number, row.actual_columns))
                return "error"
            blank.append(number)
            return "skip"

        last = layout.skipped_rows
        try:
            with pyarrow.csv.open_csv(
                self._path,
                pyarrow.csv.ReadOptions(
                    column_names=keys,
                    skip_rows=layout.skipped_lines,
                    encoding=self._encoding,
                    block_size=MAX_ROW_BYTES,
                    use_threads=False,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_wrong_width,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
            ) as reader:
                for block in reader:
                    if len(block):
                        skipped = [number for number in blank if number > last]
                        numbers = np.arange(last + 1, last + 1 + len(block) + len(skipped))
                        numbers = numbers[~np.isin(numbers, skipped)][: len(block)]
                        last = int(numbers[-1])
                        yield block, numbers
        except UnicodeError as error:
            raise self._wrong_encoding(error) from None
        except pa.ArrowInvalid as error:
            if ragged:
                raise ValueError(
                    f"Row {ragged[0][0]} of {self._name} has {ragged[0][1]} cells, but the table has "
                    f"{len(keys)} columns.\nComplete or drop the row, and put quotes around any cell that "
                    f"holds {layout.separator!r}."
                ) from None
            if "UTF8" in str(error):
                raise self._wrong_encoding(error) from None
            if "straddl" in str(error):
                raise self._row_too_long(last + 1) from None
            if "Empty CSV" not in str(error) and "Could not skip" not in str(error):  # Only a header.
                raise

    def _tidy(self, text: pa.Array) -> pa.Array:
        if pc.any(pc.starts_with(text, ' "')).as_py():  # After a space, Arrow takes quotes as text.
            text = pc.replace_substring_regex(text, r'^ "([^"]*)"\s*$', r"\1")
        text = pc.ascii_trim_whitespace(text)
        if self._options.decimal:
            text = with_decimal_points(text, self._options.decimal)
        if self._options.dayfirst is not None:
            text = year_first(text, self._options.dayfirst)
        return text

    def _refuse_open_quote(self, block: pa.RecordBatch, numbers: np.ndarray) -> None:
        """A quote that opens the last cell of a row and never closes takes in the rest of the file."""
        swallowed = block.column(block.num_columns - 1)[-1].as_py().splitlines()[1:]
        gaps = block.num_columns - 1
        if gaps and swallowed and all(line.count(self._layout.separator) == gaps for line in swallowed):
            raise ValueError(
                f"Row {numbers[-1]} of {self._name} opens a quote that never closes. Close or remove it."
            )

    def _row_too_long(self, row: int) -> ValueError:
        return ValueError(
            f"Row {row} of {self._name} is longer than the limit of {MAX_ROW_BYTES >> 20} MB. "
            "Look for a quote that never closes, or shorten the row."
        )

    def _wrong_encoding(self, cause: object) -> ValueError:
        return ValueError(
            f"{self._name} is not {self._encoding} text ({cause}).\nName its encoding, as in ctr.Files(path, "
            "encoding='cp1252') or encoding='utf-16' (--encoding on the command line), or save it as UTF-8. "
            "The name of a gzip file must end in .gz, and that of a Parquet file in .parquet."
        )


def _rows_equal_to(block: pa.RecordBatch, cells: list[str]) -> np.ndarray:
    """Finds blank rows, and headers repeated where files were joined."""
    same = np.ones(len(block), dtype=bool)
    for column, cell in zip(block.columns, cells, strict=True):
        same &= np.asarray(pc.equal(pc.utf8_trim(column, " \t\xa0\ufeff"), cell))
        if not same.any():
            break
    return same
