"""The tables that a run keeps: its side tables and its catalog."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from keras_ctr._common.messages import say
from keras_ctr.events.recipe import Recipe
from keras_ctr.events.sessions import in_random_order
from keras_ctr.tables import Join, Source, open_table
from keras_ctr.tables.join_keys import find_keys, split_key
from keras_ctr.tables.joining import Joined, added_columns
from keras_ctr.tables.source import View, fold

CATALOG = "catalog"
_PATH_AND_KEY = re.compile(r"(.{2,}):([^:/\\]+)")


def side_name(number: int) -> str:
    return f"side_{number + 1}"


def open_like(table: Any, file_options: Mapping[str, Any]) -> Source:
    """Opens any table, and reads it with a run's `file_options` wherever it has no setting of its own."""
    return open_table(table).like(file_options)


def open_behavior(table: Any, file_options: Mapping[str, Any]) -> Source:
    """A log of behavior is read as the rows are, but has columns of its own."""
    shared = {name: value for name, value in file_options.items() if name != "names"}
    source = open_like(table, shared)
    return source if isinstance(table, str | os.PathLike | Source | list) else View(source, "the behavior")


def settled_options(source: Source) -> dict[str, Any]:
    """A table's options, once it has settled the order of day and month in its columns of dates."""
    next(source.batches(rows=100)).date_options()
    return source.options


def split_join(text: str) -> tuple[str, list[str]]:
    """A side table's path, and the key that may follow it, as in `artists.csv:artistID=id`."""
    found = None if os.path.exists(os.path.expanduser(text)) else _PATH_AND_KEY.fullmatch(text)
    return (found[1], [key.strip() for key in found[2].split(",")]) if found else (text, [])


def open_sides(join: Any, file_options: Mapping[str, Any]) -> list[Source]:
    """Opens side tables. Paths are read as the rows are, whereas a `Files` keeps to its own settings."""
    shared = {name: value for name, value in file_options.items() if name != "names"}

    def open_side(side: Any) -> Source:
        if isinstance(side, Source):
            return side
        side, keys = split_join(side) if isinstance(side, str) else (side, [])
        return Join(open_like(side, shared), keys) if keys else open_like(side, shared)

    return [open_side(side) for side in (join if isinstance(join, list | tuple) else [join])]


def join_sides(source: Source, sides: list[Source]) -> tuple[Source, list[list[str]]]:
    """Returns the joined table, and the key of each join.

    Each of `sides` is replaced by the part of it that was joined, which is what a run must keep. Otherwise
    an item's mean `rating` would stand in for the label wherever a later table has none.
    """
    joins = []
    for number, side in enumerate(sides):
        keys = find_keys(source, side)
        key_names = [side.spelled(split_key(key, side)[1]) for key in keys]
        if both := [name for name in side.columns if name not in key_names and source.has(name)]:
            say(
                f"Joining {side.name} on {', '.join(keys)}. The rows keep their own {', '.join(both)}: "
                "rename a column to use both."
            )
        sides[number] = side.without(both)
        source = joined = Joined(source, sides[number], keys)
        joined.check_some_match()
        joins.append(keys)
    return source, joins


def with_sides(source: Source, recipe: Recipe, tables: Mapping[str, Source]) -> Source:
    """Joins each of a run's side tables whose key `source` has, if it lacks any of its columns.

    A log without times also gets the run's made-up ones.
    """
    if recipe.untimed and source.has(recipe.user or "") and source.has(recipe.item or ""):
        source = in_random_order(source, recipe.time or "", recipe.user or "", recipe.item or "")
    dates = {name: value for name, value in recipe.file_options.items() if name == "settled"}
    for number, keys in enumerate(recipe.joins):
        side = tables[side_name(number)]
        if all(source.has(split_key(key, side)[0]) for key in keys) and added_columns(source, side, keys):
            source = Joined(source, side.like(dates), keys)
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
        # The rows' own outcomes never come from a newer table that has a column of the same name.
        outcomes = [name for name in (*recipe.tasks, recipe.weight) if name and side.has(name)]
        tables[alike[0]] = side.without([side.spelled(n) for n in outcomes if not tables[alike[0]].has(n)])
    return tables
