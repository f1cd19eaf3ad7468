"""The tables that a run keeps: its side tables and its catalog."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from keras_ctr.data.recipe import Recipe
from keras_ctr.tables import Files, Source, open_table
from keras_ctr.tables.joining import Joined, shared_columns
from keras_ctr.tables.source import fold

CATALOG, IDLE = "catalog", "idle"


def side_name(number: int) -> str:
    return f"side_{number + 1}"


def open_like(table: Any, file_options: Mapping[str, Any]) -> Source:
    """Opens a table, and paths with these options of `Files`."""
    is_path = isinstance(table, str | os.PathLike | list | tuple)
    return Files(table, **file_options) if is_path and file_options else open_table(table)


def open_sides(join: Any, file_options: Mapping[str, Any]) -> list[Source]:
    own = {name: value for name, value in file_options.items() if name != "names"}
    return [open_like(side, own) for side in (join if isinstance(join, list | tuple) else [join])]


def join_sides(source: Source, sides: Sequence[Source]) -> tuple[Source, list[list[str]]]:
    """Returns the joined table, and the key of each join."""
    keys = []
    for side in sides:
        keys.append(shared_columns(source, side))
        source = joined = Joined(source, side, keys[-1])
        joined.check_some_match()
    return source, keys


def with_sides(source: Source, recipe: Recipe, tables: Mapping[str, Source]) -> Source:
    """Joins each of a run's side tables whose key `source` has, if it lacks any of its columns."""
    for number, keys in enumerate(recipe.joins):
        side = tables[side_name(number)]
        if all(map(source.has, keys)) and not all(map(source.has, side.columns)):
            source = Joined(source, side, keys)
    return source


def newer_sides(recipe: Recipe, tables: Mapping[str, Source], sides: Sequence[Source]) -> dict[str, Source]:
    """The run's tables, in which each of `sides` has taken the place of the one with its columns."""
    names = [side_name(number) for number in range(len(recipe.joins))]
    tables = dict(tables)
    for side in sides:
        alike = [name for name in names if {*map(fold, tables[name].columns)} <= {*map(fold, side.columns)}]
        if not alike:
            known = "; ".join(", ".join(tables[name].columns) for name in names) or "none"
            raise ValueError(f"{side.name} lacks the columns of every side table that the run has ({known}).")
        tables[alike[0]] = side
    return tables


def merged_catalog(stored: Source, newer: pa.Table, prefer_newer: bool = True) -> pa.Table:
    """The items of both."""
    parts = [pa.table({name: batch.arrow(name) for name in stored.columns}) for batch in stored.batches()]
    older = pa.concat_tables(parts)
    if older.column_names != newer.column_names:
        return older
    other, preferred = (older.cast(newer.schema), newer)[:: 1 if prefer_newer else -1]
    return pa.concat_tables(
        [other.filter(pc.invert(pc.is_in(other[0], preferred[0].combine_chunks()))), preferred]
    )
