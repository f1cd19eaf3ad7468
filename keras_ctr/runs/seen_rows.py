"""Which rows a run has been given, so that an update learns no row twice."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_ctr._common.messages import say
from keras_ctr.data.row_hashes import mixed, row_hashes
from keras_ctr.events.recipe import Recipe
from keras_ctr.features import Schema
from keras_ctr.runs.tables import side_name
from keras_ctr.tables import Source, open_table
from keras_ctr.tables.source import View

SEEN = "seen"
_SEQUENCE = 32  # changes of row in a sequence that no two tables share by chance
_CLEAR_EXCESS = 4.0  # standard errors


class SeenTable(NamedTuple):
    """The hashes of a table's new rows, in order, and the sum of the hashes of all its rows."""

    rows: np.ndarray
    total: int


class Sifted(NamedTuple):
    """A table's new rows, and the `SEEN` table of a run that has had them too."""

    new: Source
    seen: Source


def sift(source: Source, recipe: Recipe, schema: Schema, tables: Mapping[str, Source]) -> Sifted:
    """Drops the rows that the run with these `tables` has had. Some must remain."""
    sides = [tables[side_name(number)] for number in range(len(recipe.joins))]
    rows, seen = row_hashes(source, recipe, schema, sides), _read_seen(tables.get(SEEN))
    copies = already_seen(rows, seen)
    if copies.all():
        raise ValueError(
            f"The run has already been given all {len(rows):,} rows of {source.name} to learn from, so they "
            "can neither teach nor measure it. Pass newer rows."
        )
    if copies.any():
        say(f"Skipping {copies.sum():,} of the {len(rows):,} rows of {source.name}, which the run has had.")
        source = View(source.subset(lambda places: ~copies[places]), source.name)
    return Sifted(source, _seen_table([*seen, SeenTable(rows[~copies], int(rows.sum()))]))


def _read_seen(table: Source | None) -> list[SeenTable]:
    """A stored list holds the total, and then the rows."""
    batches = () if table is None else table.batches()
    lists = (np.asarray(cell.values).view(np.uint64) for batch in batches for cell in batch.arrow("hashes"))
    return [SeenTable(numbers[1:], int(numbers[0])) for numbers in lists]


def _seen_table(tables: Sequence[SeenTable]) -> Source:
    lists = [np.append(np.uint64(table.total), table.rows).view(np.int64) for table in tables]
    return open_table(pa.table({"hashes": pa.array(lists, pa.large_list(pa.int64()))}))


def already_seen(rows: np.ndarray, seen: Sequence[SeenTable]) -> np.ndarray:
    """Which of these rows are copies of earlier ones.

    Where a table has few columns, a fresh row often equals an old one. A row therefore counts as a copy only
    if the whole table is one, if the rows around it are too, or if far more rows have an equal among
    the old rows than those have among themselves.
    """
    if not seen or any(table.total == rows.sum() for table in seen):
        return np.full(len(rows), bool(seen))
    old = np.concatenate([table.rows for table in seen])
    copies = _in_shared_sequences(rows, old)
    rest = np.flatnonzero(~copies)
    if len(rest):
        copies[rest] = _in_excess(rows[rest], old)
    return copies


def _in_shared_sequences(rows: np.ndarray, old: np.ndarray) -> np.ndarray:
    (ours, starts), (theirs, _) = _sequences(rows), _sequences(old)
    shared = np.flatnonzero(pd.Index(ours).isin(theirs))
    edges = np.zeros(len(rows) + 1, np.int64)
    edges[starts[shared]] += 1
    edges[starts[shared + _SEQUENCE]] -= 1
    return np.cumsum(edges[:-1]) > 0


def _sequences(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A hash of each sequence of rows, and where each group of equal neighbours starts.

    Such a group counts as one, or any two sorted tables would share sequences.
    """
    starts = np.flatnonzero(np.r_[True, rows[1:] != rows[:-1], True])
    hashes, width = mixed(rows[starts[:-1]], np.diff(starts).astype(np.uint64)), 1
    while width < _SEQUENCE:
        hashes, width = mixed(hashes[:-width], hashes[width:]), 2 * width
    return hashes, starts


def _in_excess(rows: np.ndarray, old: np.ndarray) -> np.ndarray:
    values, counts = np.unique(old, return_counts=True)
    places = np.searchsorted(values, rows).clip(max=len(values) - 1)
    equals = np.where(values[places] == rows, counts[places], 0)
    chance = 1 - np.sum(counts == 1) / len(old)  # that a fresh row has an equal, after Good and Turing
    error = np.sqrt(chance * (1 - chance) / len(rows))
    if np.mean(equals > 0) <= 2 * chance + _CLEAR_EXCESS * error:
        return np.zeros(len(rows), bool)
    return pd.Series(rows).groupby(rows).cumcount().to_numpy() < equals
