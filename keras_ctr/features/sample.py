"""A bounded sample of a table, in a form in which cells can be compared and counted."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from keras_ctr.features.base import Column, Columns
from keras_ctr.features.keys import FOLDS, combine
from keras_ctr.features.reading import rows_per_batch
from keras_ctr.tables import Batch, Categories, Source

_MOST_ROWS, _MOST_CELLS = 250_000, 10_000_000
_BLOCK_ROWS = 1_000  # Neighbours are sampled together, since the rows of a list or a session are neighbours.

# A column that the model does not read has no kind, and its cells are compared as they are written.
Kinds = Mapping[str, Column | None]


class Sample(NamedTuple):
    """By column: floats for numbers, with NaN for a missing cell, and otherwise hashes, with 0 for that."""

    values: dict[str, np.ndarray]
    labels: dict[str, np.ndarray]

    def take(self, rows: np.ndarray) -> "Sample":
        return Sample(*({name: column[rows] for name, column in part.items()} for part in self))

    def labelled(self, label: str) -> "Sample":
        """The rows that have this label. Training refuses a cell that it cannot read, by its row."""
        return self.take(np.isfinite(self.labels[label]))

    def folds(self, names: Iterable[str]) -> np.ndarray:
        """As for a `Rate`, rows that agree in all these columns share a fold."""
        return (row_keys(self.values[name] for name in names).view(np.uint64) % FOLDS).astype(np.int64)


def sample_of(source: Source, kinds: Kinds, labels: Sequence[str]) -> Sample:
    """Every n-th block of rows, with n doubling whenever too many are held."""
    most = min(_MOST_ROWS, _MOST_CELLS // len(kinds))
    parts: list[list[np.ndarray]] = []
    every, seen = 1, 0
    for batch in source.batches([*kinds, *labels], batch_rows(kinds)):
        blocks = np.arange(seen, seen + len(batch)) // _BLOCK_ROWS
        seen += len(batch)
        if len(rows := np.flatnonzero(blocks % every == 0)):
            batch = batch.take(rows)
            cells = [comparable(batch, name, kind) for name, kind in kinds.items()]
            parts.append([blocks[rows], *cells, *map(batch.label_numbers, labels)])
        while sum(len(part[0]) for part in parts) > most:
            every *= 2
            parts = [[column[part[0] % every == 0] for column in part] for part in parts]
    _, *columns = map(np.concatenate, zip(*parts, strict=True))
    values = dict(zip(kinds, columns[: len(kinds)], strict=True))
    return Sample(values, dict(zip(labels, map(as_outcomes, columns[len(kinds) :]), strict=True)))


def stored_kinds(kinds: Columns, source: Source) -> dict[str, Column]:
    """The columns that the table itself holds."""
    return {name: kind for name, kind in kinds.items() if not kind.sources and source.has(name)}


def batch_rows(kinds: Kinds) -> int:
    return rows_per_batch({name: kind or Column() for name, kind in kinds.items()})


def comparable(batch: Batch, name: str, kind: Column | None) -> np.ndarray:
    """A float for each number, time or vector, and a hash for any other cell."""
    if kind is None:
        cells = batch.frame([name])[name]
        text = cells.astype(str).where(cells.notna(), "")
        return _hashes_of_text(text.to_numpy(object))
    if kind.is_list and kind.raw_dtype == "float32":
        return batch.vectors(name).sum(axis=1)
    if kind.is_list:
        lists = batch.lists(name, kind.separator)  # type: ignore[attr-defined]
        sums = np.append(0, np.cumsum(_hashes(lists.items)))
        return np.diff(sums[lists.offsets])
    return _hashes(batch.categories(name)) if kind.raw_dtype == "string" else batch.numbers(name)


def row_keys(columns: Iterable[np.ndarray]) -> np.ndarray:
    """One int64 for each row, which rows share if they agree in all the columns."""
    return pd.util.hash_array(combine(map(_mixed, columns))).view(np.int64)


def codes_of(values: np.ndarray) -> np.ndarray:
    """The distinct values, numbered from 0. Missing is one of them."""
    return pd.factorize(values, use_na_sentinel=False)[0]


def is_missing(values: np.ndarray) -> np.ndarray:
    return np.isnan(values) if values.dtype.kind == "f" else values == 0


def as_outcomes(labels: np.ndarray) -> np.ndarray:
    """Reads -1/1 as 0/1."""
    return labels.clip(0) if np.isin(labels[np.isfinite(labels)], (-1, 1)).all() else labels


def _mixed(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), np.inf, values + 0.0)  # NaN and 0 each have several bit patterns.
    return pd.util.hash_array(values).view(np.int64)


def _hashes(cells: Categories) -> np.ndarray:
    return _hashes_of_text(cells.values.to_numpy(zero_copy_only=False))[cells.codes]


def _hashes_of_text(text: np.ndarray) -> np.ndarray:
    return np.where(text == "", 0, pd.util.hash_array(text, categorize=False).view(np.int64))
