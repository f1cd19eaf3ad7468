"""How a column writes numbers and times as text."""

from collections.abc import Callable
from typing import NamedTuple


class Evidence(NamedTuple):
    """The answer to a question about notation, and what gave it."""

    answer: bool
    cell: str = ""  # As in "row 7 of a.csv holds '2.5'". Empty unless it is a cell of the column asked about.


class Notation(NamedTuple):
    """What the user said of a column's notation, and questions that only the whole table can answer."""

    decimal: str | None = None
    time_format: str | None = None
    separator: str = ","  # Where cells are not separated by commas, numbers may use them.
    day_comes_first: Callable[[], Evidence | None] = lambda: None
    point_is_decimal: Callable[[], Evidence | None] = lambda: None


PLAIN = Notation()


def plain_notation(column: str) -> Notation:
    """The notation of cells that belong to no table."""
    return PLAIN
