"""One CSV file, streamed as text."""

import codecs
import re
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from keras_ctr.tables.cells import to_arrow
from keras_ctr.tables.layout import QUOTED_AFTER_SPACE, CsvOptions, find_layout
from keras_ctr.tables.source import Piece
from keras_ctr.tables.times import year_first
from keras_ctr.tables.totals import LAST_ROWS, count_totals

MAX_ROW_BYTES = 2 << 20
_PLAIN_QUOTES = "If its quotes are plain text, pass ctr.Files(path, quoted=False) or --unquoted."


class CsvFile:
    """Reads every cell as text: what it means depends on the kind of its column."""

    def __init__(self, opened: Callable[[], pa.NativeFile], name: str, options: CsvOptions) -> None:
        self._opened = opened
        self._name = name
        self._options = options
        self._layout = find_layout(self._head(), name, options)
        self.header, self.separator = self._layout.names, self._layout.separator

    def pieces(self, positions: Mapping[str, int]) -> Iterator[Piece]:
        """Yields the columns at these positions, with each row's number as a spreadsheet shows it."""
        for block, numbers in self._without_totals():
            yield {name: self._tidy(block.column(at)) for name, at in positions.items()}, numbers

    def _without_totals(self) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        blocks = self._rows()
        if (last := next(blocks, None)) is None:
            return
        for following in blocks:
            yield last
            last = following
        block, numbers = last

        def above(count: int) -> Iterator[list[pa.Array]]:
            return (rows.filter(theirs < numbers[-count]).columns for rows, theirs in self._rows())

        tail = [to_arrow(cells) for cells in block[-LAST_ROWS:].columns]
        kept = len(block) - count_totals(tail, above, self._options.decimal)
        yield block[:kept], numbers[:kept]

    def _rows(self) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        """The blocks without their blank rows and repeated headers."""
        for block, numbers in self._blocks():
            if self._options.quoted is None:
                self._refuse_swallowed_rows(block, numbers)
            skip = _rows_equal_to(block, [""] * block.num_columns)
            if not "".join(self.header).isdigit():  # Under pandas's default names, 0,1 is also a row.
                skip |= _rows_equal_to(block, self.header)
            if not skip.all():
                yield (block.filter(~skip), numbers[~skip]) if skip.any() else (block, numbers)

    def _head(self) -> str:
        with self._opened() as stream:
            start = stream.read(MAX_ROW_BYTES)
        try:
            head = codecs.getincrementaldecoder(self._options.encoding)().decode(start).removeprefix("\ufeff")
        except UnicodeError as error:
            raise self._wrong_encoding(error) from None
        if "\0" in head[:1000]:
            raise self._wrong_encoding("it holds zero bytes")
        if len(start) == MAX_ROW_BYTES and not (head := head[: max(head.rfind("\n"), head.rfind("\r")) + 1]):
            raise self._row_too_long(1)
        return head

    def _blocks(self) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        layout = self._layout
        keys = [str(position) for position in range(len(layout.names))]
        blank: list[int] = []
        ragged: list[pyarrow.csv.InvalidRow] = []

        def on_wrong_width(row: pyarrow.csv.InvalidRow) -> str:
            if row.text.replace(layout.separator, "").strip():
                ragged.append(row)
                return "error"
            blank.append(row.number)
            return "skip"

        reading = pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=MAX_ROW_BYTES)
        reading.skip_rows_after_names, reading.encoding = layout.skipped, self._options.encoding
        parsing = pyarrow.csv.ParseOptions(
            delimiter=layout.separator,
            quote_char=self._options.quoted is not False and '"',
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_wrong_width,
        )
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()))
        last = layout.skipped
        try:
            with pyarrow.csv.open_csv(self._opened(), reading, parsing, as_text) as reader:
                for block in filter(len, reader):
                    numbers = np.arange(last + 1, last + 1 + len(block) + len(blank))
                    numbers = numbers[~np.isin(numbers, blank)][: len(block)]
                    last = int(numbers[-1])
                    yield block, numbers
        except UnicodeError as error:
            raise self._wrong_encoding(error) from None
        except pa.ArrowInvalid as error:
            if ragged:
                raise ValueError(
                    f"Row {ragged[0].number} of {self._name} has {ragged[0].actual_columns} cells, but the "
                    f"table has {len(keys)} columns.\nComplete or drop the row, and put quotes around any "
                    f"cell that holds {layout.separator!r}. {_PLAIN_QUOTES}"
                ) from None
            if "UTF8" in str(error):
                raise self._wrong_encoding(error) from None
            if "straddl" not in str(error):
                raise
            if re.search("[\r\n]", self._head()):  # Or else there is only a header, without a line end.
                raise self._row_too_long(last + 1) from None

    def _tidy(self, text: pa.Array) -> pa.Array:
        if b'"' in text.buffers()[2].to_pybytes() and self._options.quoted is not False:
            text = pc.replace_substring_regex(text, QUOTED_AFTER_SPACE, r"\1")  # Arrow takes these as text.
        text = pc.ascii_trim_whitespace(text)
        return text if self._options.dayfirst is None else year_first(text, self._options.dayfirst)

    def _refuse_swallowed_rows(self, block: pa.RecordBatch, numbers: np.ndarray) -> None:
        """A stray quote takes in all rows up to the next one, or up to the end of the file."""
        separator = self._layout.separator
        for column in block.columns:
            if b"\n" in (data := column.buffers()[2].to_pybytes()) or b"\r" in data:
                roomy = pc.count_substring(column, separator).to_numpy() >= block.num_columns - 1
                for row, cells in zip(numbers[roomy], block.filter(roomy).to_pylist(), strict=True):
                    if sum(map(self._layout.is_row, separator.join(cells.values()).splitlines())) > 1:
                        raise ValueError(
                            f"Row {row} of {self._name} opens a quote that takes in the rows below it. Close "
                            f"or remove it.\n{_PLAIN_QUOTES} If they are all one cell, pass quoted=True."
                        )

    def _row_too_long(self, row: int) -> ValueError:
        fault = f"Row {row} of {self._name} is longer than the limit of {MAX_ROW_BYTES >> 20} MB."
        return ValueError(f"{fault} Look for a quote that never closes, or shorten the row.")

    def _wrong_encoding(self, cause: object) -> ValueError:
        return ValueError(
            f"{self._name} is not {self._options.encoding} text ({cause}).\nName its encoding, as in "
            "ctr.Files(path, encoding='cp1252') or encoding='utf-16' (--encoding on the command line), or "
            "save it as UTF-8. A gzip file's name must end in .gz, and a Parquet file's in .parquet."
        )


def _rows_equal_to(block: pa.RecordBatch, cells: list[str]) -> np.ndarray:
    """Finds blank rows, and headers repeated where files were joined."""
    same = np.ones(len(block), dtype=bool)
    for column, cell in zip(block.columns, cells, strict=True):
        same &= np.asarray(pc.equal(pc.utf8_trim(column, " \t\xa0\ufeff"), cell))
        if not same.any():
            break
    return same
