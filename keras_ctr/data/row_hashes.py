"""A number for each row that depends on its values, and not on its file's name or format.

Runs store these numbers, so a change here is a change of format.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_ctr.events.recipe import Recipe
from keras_ctr.features import Schema
from keras_ctr.tables import Batch, Source
from keras_ctr.tables.cells import is_list, is_text
from keras_ctr.tables.labels import labels_or_nan


def columns_read(source: Source, recipe: Recipe, schema: Schema) -> list[str]:
    """Those of the table's columns that a run learns from."""
    roles = recipe.user, recipe.item, recipe.time, recipe.weight, recipe.position, recipe.request
    names = [*schema.raw_columns, *schema.training_times, *recipe.tasks, *filter(None, roles)]
    return [name for name in dict.fromkeys(names) if source.has(name)]


def plain_tables(source: Source, columns: list[str], recipe: Recipe, schema: Schema) -> Iterator[pa.Table]:
    """The columns as the run reads them, in Arrow types that are the same for any file."""

    def plain(batch: Batch, name: str) -> Any:
        if name in recipe.tasks:
            return labels_or_nan(batch, name, recipe.tasks[name])
        if name in schema:
            return schema[name].plain(batch, name)
        if name == recipe.time or name in schema.training_times:
            return _seconds(batch, name)
        return batch.weights(name) if name == recipe.weight else batch.categories(name).text()

    for batch in source.batches(columns):
        yield pa.table({name: plain(batch, name) for name in columns})


def row_hashes(source: Source, recipe: Recipe, schema: Schema, sides: Sequence[Source]) -> np.ndarray:
    """Columns that come from side tables are left out, since those tables may be replaced."""
    keys = {recipe.user, recipe.item, *(key for join in recipe.joins for key in join)}
    columns = [
        name
        for name in columns_read(source, recipe, schema)
        if name in keys or not any(side.has(name) for side in sides)
    ]
    parts = []
    for table in plain_tables(source, sorted(columns), recipe, schema):
        hashes = np.zeros(len(table), np.uint64)
        for column in table.columns:
            hashes = mixed(hashes, _hash_cells(column.combine_chunks()))
        parts.append(hashes)
    return np.concatenate(parts)


def digest_of(source: Source, recipe: Recipe, schema: Schema) -> int:
    """One number for a table's rows, in any order."""
    return int(row_hashes(source, recipe, schema, []).sum())


def mixed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A hash of each pair of 64-bit numbers, in which their order counts."""
    return pd.util.hash_array(first * np.uint64(0x9E3779B97F4A7C15) + second + np.uint64(1))


def _seconds(batch: Batch, name: str) -> np.ndarray:
    try:
        return batch.times(name) / 1e9
    except ValueError:  # A random split allows rows without a time.
        return batch.numbers(name)


def _hash_cells(cells: pa.Array) -> np.ndarray:
    if is_list(cells.type):
        offsets = np.asarray(cells.offsets) - cells.offsets[0].as_py()
        places = np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))
        items = mixed(_hash_cells(cells.flatten()), places.astype(np.uint64))
        return np.diff(np.append(np.uint64(0), np.cumsum(items))[offsets])
    if is_text(cells.type):
        coded = cells.fill_null("").dictionary_encode()
        distinct = coded.dictionary.to_numpy(zero_copy_only=False)
        return pd.util.hash_array(distinct, categorize=False)[np.asarray(coded.indices)]
    # A float32 and its text agree once rounded. Large numbers, such as times, keep their whole part.
    numbers = np.nan_to_num(np.asarray(cells, np.float64), nan=np.inf, posinf=np.inf)
    with np.errstate(over="ignore"):
        rounded = np.where(np.abs(numbers) < 2**24, numbers.astype(np.float32), np.floor(numbers))
    return (rounded + 0.0).view(np.uint64)
