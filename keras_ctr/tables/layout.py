"""Where the table stands in a CSV file: its separator, its header and its first row."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from keras_ctr.tables.source import fold

_SEPARATORS = (",", ";", "\t", "|")
_SAMPLE_ROWS = 200
_NEVER_A_NAME = re.compile(r"[-+]?\d[\d.,:/ TZ+-]*|(?i:true|false|yes|no)")
_CRITEO = ["label", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]

Row = list[str]


class Layout(NamedTuple):
    """How to read a CSV file.

    Attributes:
        separator: The character between cells.
        names: A name for each cell of a row; `""` for one that is not a column.
        skipped_lines: Lines above the first row of data.
        skipped_rows: The same in rows, of which a quoted line break makes fewer.
    """

    separator: str
    names: list[str]
    skipped_lines: int
    skipped_rows: int


def find_layout(head: str, origin: str, separator: str | None, names: Sequence[str] | None) -> Layout:
    """Works out the layout from the whole lines at the start of a file."""
    samples = {mark: _sample(head, mark) for mark in ([separator] if separator else _SEPARATORS)}
    separator = max(samples, key=lambda mark: _regularity(samples[mark][0]))
    rows, lines = samples[separator]
    if not any(map(any, rows)):
        raise ValueError(f"There are no rows in {origin}: the file is empty.")
    width = _regularity(rows)[1]
    first = rows[_first_of_width(rows, width)]
    # Names given for training files do not stop a later file from bringing the same ones as its header.
    if names is None or 2 * len(set(map(fold, names)) & set(map(fold, first))) > len(names):
        names, skipped = _header(rows, width, separator, origin)
    else:
        skipped = _first_data_row(rows, width)
        _check_names(names, rows, width, origin)
    return Layout(separator, list(names), lines[skipped], skipped)


def _sample(head: str, separator: str) -> tuple[list[Row], list[int]]:
    """The first rows, and the number of lines above each and above the next."""
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator)
    rows, lines = [], [0]
    try:
        for row in itertools.islice(reader, _SAMPLE_ROWS):
            rows.append([re.sub(r'^ "([^"]*)"\s*$', r"\1", cell).strip() for cell in row])
            lines.append(reader.line_num)
    except csv.Error:
        pass  # A very long cell. The rows above it will do.
    return rows, lines


def _regularity(rows: list[Row]) -> tuple[int, int]:
    """How many rows have the most common number of cells, and that number."""
    widths = Counter(len(row) for row in rows if any(row))
    count, width = max(((count, width) for width, count in widths.items() if width > 1), default=(0, 1))
    # Lone cells above the table are titles. Many of them below its top mean that it has one column.
    below_titles = itertools.dropwhile(lambda row: len(row) < 2, rows)
    lone_cells = sum(len(row) == 1 and any(row) for row in below_titles)
    starts_lone = len(next(filter(any, rows), [])) == 1
    return (0, 1) if starts_lone and count <= 2 * lone_cells else (count, width)


def _first_of_width(rows: list[Row], width: int) -> int:
    return next(number for number, row in enumerate(rows) if len(row) == width and any(row))


def _first_data_row(rows: list[Row], width: int) -> int:
    """Skips the titles of a file without a header, but not a row that is merely short."""
    return next(
        n for n, row in enumerate(rows) if any(row) and (len(row) == width or 2 * _filled(row) > width)
    )


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _numeric_positions(body: list[Row]) -> list[int]:
    """The columns that are mostly numbers or dates, judged well below any title or header."""
    columns = zip(*body[-max(1, len(body) // 2) :], strict=True)
    return [
        position
        for position, cells in enumerate(columns)
        if 2 * sum(bool(_NEVER_A_NAME.fullmatch(cell)) for cell in cells) > sum(map(bool, cells))
    ]


def _check_names(names: Sequence[str], rows: list[Row], width: int, origin: str) -> None:
    if len(names) != width:
        raise ValueError(
            f"{len(names)} names were given, but the rows of {origin} have {width} cells. Name each one."
        )
    body = [row for row in rows if len(row) == width and any(row)]
    if _numeric_positions(body) and all(body[0]) and not any(map(_NEVER_A_NAME.fullmatch, body[0])):
        raise ValueError(
            f"Names were given, but {origin} has a header of its own, which starts with {body[0][0][:40]!r}. "
            "Leave the names out, or remove the header."
        )


def _header(rows: list[Row], width: int, separator: str, origin: str) -> tuple[list[str], int]:
    """The names of the columns, and the number of rows above the data."""
    body = [row for row in rows if len(row) == width and any(row)]
    used = [any(column) for column in zip(*body, strict=True)]
    numeric = _numeric_positions(body)

    def is_data(number: int) -> bool:
        row = rows[number]
        cells = [row[position] for position in numeric if row[position]]
        default_names = [cell for cell in row if cell] == [str(n) for n in range(_filled(row))]
        return bool(cells) and all(map(_NEVER_A_NAME.fullmatch, cells)) and not default_names

    # A title fills a cell or two, even if a spreadsheet has padded it with separators.
    wide = [
        n
        for n, row in enumerate(rows)
        if 2 * _filled(row) > sum(used) or (row[1:] and all(row[1:]) and not row[0])
    ]
    fitting = [number for number in wide if len(rows[number]) == width] or [_first_of_width(rows, width)]
    number = fitting[0]
    for below in fitting[1:]:
        if not numeric or is_data(number) or is_data(below) or _filled(rows[below]) <= _filled(rows[number]):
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
        f"Add one, or name the {len(row)} columns: ctr.Files(path, names=[...]), or --names on the command "
        "line."
    )
