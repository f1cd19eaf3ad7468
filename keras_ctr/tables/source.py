"""What every kind of table offers: its columns, and its rows in batches."""

from __future__ import annotations

import abc
import dataclasses
import difflib
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_ctr.tables.batch import Batch
from keras_ctr.tables.comparisons import Comparison

BATCH_ROWS = 65_536
MAX_COLUMNS = 10_000

Piece = tuple[dict[str, pa.Array], np.ndarray]  # Columns by name, and the number of each row.


class Source(abc.ABC):
    """A table that can be read any number of times, a batch at a time."""

    def __init__(self, name: str, columns: Iterable[object] = ()) -> None:
        self._name = name
        self._columns = list(map(str, columns))

    @property
    def name(self) -> str:
        """What messages call the table."""
        return self._name

    @property
    def columns(self) -> list[str]:
        """The names of the columns, as the table spells them."""
        return list(self._columns)

    @abc.abstractmethod
    def _batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        """Yields the columns under the names asked for. Batches may be empty."""

    def batches(self, columns: Iterable[str] | None = None, rows: int = BATCH_ROWS) -> Iterator[Batch]:
        """Streams the columns, whatever their case, in order. An absent one is refused, and so is no row."""
        empty, names = True, self.columns if columns is None else list(dict.fromkeys(columns))
        compared = {name: found for name in names if (found := self.comparison(name))}
        stored = dict.fromkeys(compared[name].column if name in compared else name for name in names)
        for batch in self._batches(list(stored), rows):
            if len(batch):
                empty = False
                computed = {name: comparison.cells(batch) for name, comparison in compared.items()}
                yield dataclasses.replace(batch, cells={**batch.cells, **computed}) if computed else batch
        if empty:
            raise ValueError(f"There are no rows in {self.name}. Pass a table with at least one row.")

    def comparison(self, name: str) -> Comparison | None:
        """What a name such as `rating>=4` compares, unless the table has a column of that very name."""
        found = Comparison.parse(name)
        return found if found and fold(name) not in map(fold, self.columns) else None

    def spelled(self, name: str) -> str:
        """The table's own spelling of a column, or of the one that `name` compares. It must exist."""
        name = found.column if (found := self.comparison(name)) else name
        return self.columns[find_columns([name], self.columns, self.name)[name]]

    def has(self, name: str) -> bool:
        return fold(found.column if (found := self.comparison(name)) else name) in map(fold, self.columns)

    def to_frame(self, columns: Iterable[str] | None = None) -> pd.DataFrame:
        """Reads the whole table into memory."""
        return pd.concat([batch.frame() for batch in self.batches(columns)], ignore_index=True)

    def subset(self, keep: Callable[[np.ndarray], np.ndarray]) -> Source:
        """A lazy view of the rows for which `keep`, given row numbers from 0, returns true."""
        return _Subset(self, keep)


class _Subset(Source):
    def __init__(self, whole: Source, keep: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__(f"the chosen part of {whole.name}", whole.columns)
        self._whole = whole
        self._keep = keep

    def _batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        start = 0
        for batch in self._whole.batches(columns, rows):
            yield batch.take(np.flatnonzero(self._keep(np.arange(start, start + len(batch)))))
            start += len(batch)


def find_columns(wanted: Iterable[str], header: Sequence[str], origin: str) -> dict[str, int]:
    """Returns where each wanted column stands: by exact name, or else whatever its case and spaces."""
    if len(header) > MAX_COLUMNS:
        raise ValueError(
            f"There are {len(header):,} columns in {origin}, and the limit is {MAX_COLUMNS:,}. "
            "Put one-hot columns back into one column of categories."
        )
    alike: dict[str, list[int]] = {}
    for position, name in enumerate(header):
        alike.setdefault(fold(name), []).append(position)
    positions = dict.fromkeys(wanted, 0)
    for name in positions:
        near = alike.get(fold(name), [])
        found = [n for n in near if header[n] == name] or [n for n in near if header[n] not in positions]
        if not found:
            raise ValueError(_no_such_column(name, header, origin))
        if len(found) > 1:
            raise ValueError(f"There are {len(found)} columns called {name!r} in {origin}. Keep only one.")
        positions[name] = found[0]
    return positions


def fold(name: str) -> str:
    """The form in which two spellings of a column's name are equal."""
    return "_".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def unused_name(name: str, taken: Collection[str]) -> str:
    while fold(name) in map(fold, taken):
        name += "_"
    return name


def regroup(pieces: Iterable[Piece], rows: int, origin: str, decimal: str | None = None) -> Iterator[Batch]:
    """Joins and cuts pieces into batches of `rows` rows or 64 MB."""
    held: list[tuple[pa.Table, np.ndarray]] = []
    count = size = 0

    def release() -> Batch:
        table = pa.concat_tables([table for table, _ in held], promote_options="permissive")
        numbers = np.concatenate([numbers for _, numbers in held])
        held.clear()
        return Batch(dict(zip(table.column_names, table.columns, strict=True)), numbers, origin, decimal)

    for cells, numbers in pieces:
        table = pa.table(cells)
        while len(numbers):
            room = rows - count
            held.append((table.slice(0, room), numbers[:room]))
            count, size = count + len(held[-1][1]), size + held[-1][0].nbytes
            table, numbers = table.slice(room), numbers[room:]
            if count == rows or size > 64 << 20:
                yield release()
                count = size = 0
    if held:
        yield release()


def _no_such_column(name: str, header: Sequence[str], origin: str) -> str:
    shown = ", ".join(repr(column[:40]) for column in header[:30]) or "none"
    if len(header) > 30:
        shown += f" and {len(header) - 30} more"
    close = difflib.get_close_matches(str(name), header, n=1)
    advice = f"Did you mean {close[0]!r}?" if close else "Add the column, or correct its name."
    return f"Column {name!r} is missing from {origin}, whose columns are {shown}.\n{advice}"
