"""The items that a run offers now: those of its log, as its side tables describe them, and the new ones."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_ctr.events.recipe import Recipe
from keras_ctr.features import Schema
from keras_ctr.runs.tables import side_name
from keras_ctr.tables import Batch, Source
from keras_ctr.tables.cells import is_list
from keras_ctr.tables.join_keys import split_key


def keyed_table(source: Source, key: str, schema: Schema, name: str | None = None) -> pa.Table:
    """A table in memory, with a row for each id. Its first column is the `key`, under that `name`."""

    def cells(batch: Batch, column: str) -> pa.Array:
        if column in schema and column != name and column != key:
            return schema[column].plain(batch, column)
        array = batch.arrow(column)
        return (
            array
            if is_list(array.type) or pa.types.is_floating(array.type)
            else batch.categories(column).text()
        )

    known = {source.spelled(column): column for column in schema.raw_columns if source.has(column)}
    columns = [known.get(column, column) for column in source.columns if column != source.spelled(key)]
    parts = [
        pa.table({name or key: batch.ids(key).text(), **{column: cells(batch, column) for column in columns}})
        for batch in source.batches([key, *columns])
    ]
    table = pa.concat_tables(parts, promote_options="permissive")
    is_last = ~table[0].to_pandas().duplicated(keep="last").to_numpy()
    return table.filter(is_last & np.asarray(pc.not_equal(table[0], "")))


def overlaid(table: pa.Table, newer: pa.Table, adds: bool = True, replaces: bool = True) -> pa.Table:
    """`table` in its order with the values of `newer`, and then the rows that only `newer` has."""
    places = pc.index_in(table[0], newer[0].combine_chunks().cast(table[0].type)).fill_null(-1).to_numpy()
    added = np.setdiff1d(np.arange(len(newer)), places) if adds else np.zeros(0, int)
    both = pa.concat_tables([table, newer], promote_options="permissive")
    own = np.append(np.arange(len(table)), len(table) + added)
    theirs = np.append(
        np.where(replaces & (places >= 0), len(table) + places, np.arange(len(table))), len(table) + added
    )
    return pa.table(
        {name: both[name].take(theirs if name in newer.column_names else own) for name in both.column_names}
    )


def sides_of(
    column: str | None, recipe: Recipe, schema: Schema, tables: Mapping[str, Source]
) -> Iterator[pa.Table]:
    """The side tables whose key is this column."""
    for number, keys in enumerate(recipe.joins):
        side = tables[side_name(number)]
        ours, theirs = split_key(keys[0], side)
        if len(keys) == 1 and ours == column:
            yield keyed_table(side, theirs, schema, column)
