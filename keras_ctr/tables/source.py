"""What every kind of table offers: its columns, and its rows in batches."""

from __future__ import annotations

import abc
import copy
import dataclasses
import difflib
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_ctr.tables.batch import Batch
from keras_ctr.tables.comparisons import Comparison
from keras_ctr.tables.notation import Evidence, Notation
from keras_ctr.tables.settling import merge_settled, settle

BATCH_ROWS = 65_536
MAX_COLUMNS = 10_000

Piece = tuple[dict[str, pa.Array], np.ndarray]  # Columns by name, and the number of each row.


class _NoRowsError(ValueError):
    pass


class Source(abc.ABC):
    """A table that can be read any number of times, a batch at a time."""

    def __init__(self, name: str, columns: Iterable[object] = ()) -> None:
        self._name = name
        self._columns = list(map(str, columns))
        self._options: dict[str, Any] = {}  # Given by the user, or remembered by a run.
        self._evidence: dict[tuple[str, str], Evidence | None] = {}  # By question and column.

    @property
    def name(self) -> str:
        """What messages call the table."""
        return self._name

    @property
    def columns(self) -> list[str]:
        """The names of the columns, as the table spells them."""
        return list(self._columns)

    @property
    def options(self) -> dict[str, Any]:
        """How the table is read, as JSON: the user's settings, and what its rows have `settled` so far."""
        found = [
            {"settled": {question: {column: evidence.answer}}}
            for (question, column), evidence in list(self._evidence.items())
            if evidence
        ]
        return self._options | merge_settled(self._options, *found)

    def like(self, options: Mapping[str, Any]) -> Source:
        """This table, read with another's `options` wherever it has no setting of its own."""
        merged = dict(options) | self._options | merge_settled(options, self._options)
        if merged == self._options:
            return self
        source = copy.copy(self)
        source._options, source._evidence = merged, {}
        return source

    def _notation(self, column: str) -> Notation:
        return Notation(
            time_format=self._options.get("time_format"),
            day_comes_first=partial(self._settle, "dayfirst", column),
            point_is_decimal=partial(self._settle, "decimal_point", column),
        )

    def _settle(self, question: str, column: str) -> Evidence | None:
        key = (question, fold(column))
        if key not in self._evidence:
            settled = self._options.get("settled", {}).get(question, {})
            remembered = {
                column if fold(name) == key[1] else name: answer for name, answer in settled.items()
            }
            if question in self._options:
                self._evidence[key] = Evidence(self._options[question])
            else:
                self._evidence[key] = settle(question, column, self.batches, remembered)
        return self._evidence[key]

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
            raise _NoRowsError(f"There are no rows in {self.name}. Pass a table with at least one row.")

    def is_empty(self) -> bool:
        try:
            return not self.columns or not next(self.batches(self.columns[:1], rows=1))
        except _NoRowsError:
            return True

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

    def without(self, columns: Collection[str]) -> Source:
        """A lazy view of the other columns."""
        return _Without(self, columns) if columns else self


class View(Source):
    """Another table's rows, which are read with that table's options."""

    def __init__(self, whole: Source, name: str | None = None) -> None:
        super().__init__(name or whole.name)
        self._whole = whole

    @property
    def columns(self) -> list[str]:
        """The names of the columns, as the table spells them."""
        return self._whole.columns

    @property
    def options(self) -> dict[str, Any]:
        """How the table is read."""
        return self._whole.options

    def like(self, options: Mapping[str, Any]) -> Source:
        """This view of the table, read with another's `options` wherever it has no setting of its own."""
        view = copy.copy(self)
        view._whole = self._whole.like(options)
        return view

    def _batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        return self._whole.batches(columns, rows)


class _Subset(View):
    def __init__(self, whole: Source, keep: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__(whole, f"the chosen part of {whole.name}")
        self._keep = keep

    def _batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        start = 0
        for batch in self._whole.batches(columns, rows):
            yield batch.take(np.flatnonzero(self._keep(np.arange(start, start + len(batch)))))
            start += len(batch)


class _Without(View):
    def __init__(self, whole: Source, dropped: Collection[str]) -> None:
        super().__init__(whole)
        self._dropped = dropped

    @property
    def columns(self) -> list[str]:
        return [name for name in self._whole.columns if name not in self._dropped]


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


def regroup(
    pieces: Iterable[Piece], rows: int, origin: str, notation: Callable[[str], Notation]
) -> Iterator[Batch]:
    """Joins and cuts pieces into batches of `rows` rows or 64 MB."""
    held: list[tuple[pa.Table, np.ndarray]] = []
    count = size = 0

    def release() -> Batch:
        table = pa.concat_tables([table for table, _ in held], promote_options="permissive")
        numbers = np.concatenate([numbers for _, numbers in held])
        held.clear()
        return Batch(dict(zip(table.column_names, table.columns, strict=True)), numbers, origin, notation)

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
