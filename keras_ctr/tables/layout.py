"""Where the table stands in a CSV file: its separator, its header and its first row."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from keras_ctr.tables.source import fold

QUOTED_AFTER_SPACE = r'^ "([^"]*)"\s*$'
_SAMPLE_ROWS = 200
_NEVER_A_NAME = re.compile(r"[-+]?\d[\d.,:/ TZ+-]*|(?i:true|false|yes|no)")
_CRITEO = ["label", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]

Row = list[str]


class CsvOptions(NamedTuple):
    """The settings of `Files` that apply to CSV files only."""

    separator: str | None
    encoding: str
    names: Sequence[str] | None
    dayfirst: bool | None
    quoted: bool | None
    decimal: str | None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "CsvOptions":
        separator = options.get("separator")
        separator = "\t" if separator == r"\t" else separator  # As typed in a shell.
        encoding = options.get("encoding") or "utf-8"
        return cls(separator, encoding, *(options.get(name) for name in cls._fields[2:]))


class Layout(NamedTuple):
    """How to read a CSV file."""

    separator: str
    names: list[str]  # One for each cell of a row; "" for a cell that is not a column.
    numeric: list[int]  # The columns of numbers, dates or labels.
    skipped: int  # The rows above the first row of data.

    def is_row(self, line: str) -> bool:
        """Whether a line would pass for a row of the table, were its quotes plain text."""
        cells = [cell.strip() for cell in line.split(self.separator)]
        numbers = (cells[position] for position in self.numeric if cells[position])
        return len(cells) == len(self.names) and all(map(_NEVER_A_NAME.fullmatch, numbers))


def find_layout(head: str, origin: str, options: CsvOptions) -> Layout:
    """Works out the layout from the whole lines at the start of a file."""
    csv.field_size_limit(max(csv.field_size_limit(), len(head)))
    samples = {mark: _sample(head, mark, options.quoted) for mark in options.separator or ",;\t|"}
    separator = max(samples, key=lambda mark: _regularity(samples[mark]))
    rows = samples[separator]
    if not any(map(any, rows)):
        raise ValueError(f"There are no rows in {origin}: the file is empty.")
    width = _regularity(rows)[1]
    body = [row for row in rows if len(row) == width and any(row)]
    numeric, first = _numeric_positions(body), body[0]
    names = list(options.names or ())
    # Names given for training files do not stop a later file from bringing the same ones as its header.
    if options.names is None or 2 * len(set(map(fold, names)) & set(map(fold, first))) > len(names):
        names, skipped = _header(rows, body, separator, origin)
    elif len(names) != width:
        raise ValueError(
            f"{len(names)} names were given, but the rows of {origin} have {width} cells. Name each one."
        )
    elif numeric and all(first) and not any(map(_NEVER_A_NAME.fullmatch, first)):
        raise ValueError(
            f"Names were given, but {origin} has a header of its own, which starts with {first[0][:40]!r}. "
            "Leave the names out, or remove the header."
        )
    else:
        skipped = _first_data_row(rows, width)
    return Layout(separator, names, numeric, skipped)


def _sample(head: str, separator: str, quoted: bool | None) -> list[Row]:
    quote = None if quoted is False else '"'
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator, quotechar=quote)
    rows = itertools.islice(reader, _SAMPLE_ROWS)
    return [[re.sub(QUOTED_AFTER_SPACE, r"\1", cell).strip() for cell in row] for row in rows]


def _regularity(rows: list[Row]) -> tuple[int, int]:
    """How many rows have the most common number of cells, and that number."""
    widths = Counter(len(row) for row in rows if any(row))
    count, width = max(((count, width) for width, count in widths.items() if width > 1), default=(0, 1))
    # Lone cells above the table are titles. Many of them below its top mean that it has one column.
    below_titles = itertools.dropwhile(lambda row: len(row) < 2, rows)
    lone_cells = sum(len(row) == 1 and any(row) for row in below_titles)
    starts_lone = len(next(filter(any, rows), [])) == 1
    return (0, 1) if starts_lone and count <= 2 * lone_cells else (count, width)


def _first_data_row(rows: list[Row], width: int) -> int:
    """Skips the titles of a file without a header, but not a row that is merely short."""
    return next(n for n, row in enumerate(rows) if 2 * _filled(row) > (0 if len(row) == width else width))


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _numeric_positions(body: list[Row]) -> list[int]:
    """The columns that are mostly numbers or dates, judged well below any title or header."""
    columns = zip(*body[-max(1, len(body) // 2) :], strict=True)
    filled = ([bool(_NEVER_A_NAME.fullmatch(cell)) for cell in cells if cell] for cells in columns)
    return [position for position, numeric in enumerate(filled) if 2 * sum(numeric) > len(numeric)]


def _header(rows: list[Row], body: list[Row], separator: str, origin: str) -> tuple[Row, int]:
    """The names of the columns, and the number of rows above the data."""
    width, numeric = len(body[0]), _numeric_positions(body)
    used = [any(column) for column in zip(*body, strict=True)]

    def is_data(number: int) -> bool:
        row = rows[number]
        cells = [row[position] for position in numeric if row[position]]
        default_names = [cell for cell in row if cell] == [str(n) for n in range(_filled(row))]
        return bool(cells) and all(map(_NEVER_A_NAME.fullmatch, cells)) and not default_names

    def is_wide(row: Row) -> bool:
        """A title fills a cell or two, even if a spreadsheet has padded it with separators."""
        return 2 * _filled(row) > sum(used) or bool(row[1:] and all(row[1:]) and not row[0])

    wide = [number for number, row in enumerate(rows) if is_wide(row)]
    fitting = [number for number in wide if len(rows[number]) == width] or [rows.index(body[0])]
    number = fitting[0]
    for below in fitting[1:]:
        is_full = all(rows[number][1:]) or _filled(rows[below]) <= _filled(
            rows[number]
        )  # An index has no name.
        if not numeric or is_data(number) or is_data(below) or is_full:
            break
        number = below
    if is_data(number):
        above = [other for other in wide if other < number and len(rows[other]) != width]
        if not above:
            return _names_without_header(rows[number], separator, origin), _first_data_row(rows, width)
        number = above[-1]
        if any(rows[number][width:]) or any(used[len(rows[number]) :]):
            raise ValueError(
                f"The header of {origin} has {len(rows[number])} names, but its rows have {width} cells. "
                "Name every column, and put quotes around any cell that holds the separator."
            )
    header = (rows[number] + [""] * width)[:width]
    # An unnamed first column is the index that pandas and R write.
    names = [name or (f"column_{i + 1}" if i and used[i] else "") for i, name in enumerate(header)]
    return names, number + 1


def _names_without_header(row: Row, separator: str, origin: str) -> list[str]:
    hashed = all(re.fullmatch(r"([0-9a-f]{8})?", cell) for cell in row[-26:])
    if separator == "\t" and len(row) in (39, 40) and hashed:
        return _CRITEO[-len(row) :]  # Criteo's test files have no label.
    raise ValueError(
        f"There is no header in {origin}: its first row, {separator.join(row)[:60]!r}, looks like data.\n"
        f"Add one, or name the {len(row)} columns: ctr.Files(path, names=[...]), or the option --names."
    )
