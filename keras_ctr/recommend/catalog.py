"""The items that can be recommended, encoded once and held in variables so that an export carries them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import tensorflow as tf

from keras_ctr.features import Schema
from keras_ctr.features.base import FIRST_VALUE_INDEX
from keras_ctr.features.encoder import encoded_batches, stack
from keras_ctr.features.reading import read_cells
from keras_ctr.recommend.ragged import lookup_table
from keras_ctr.tables import Source, Table, open_table

MAX_CATALOG_ITEMS = 2_000_000


class Catalog:
    """One entry for each distinct item id, in order of first appearance.

    Args:
        table: The items. Of several rows for one, the last counts.
        schema: The ranker's columns.
        columns: The item's id, and the columns that describe it.
        by_vocabulary: Put the items in the order of the id's vocabulary instead, and unknown ones last.

    Attributes:
        names: The id at each position, as canonical text.
        ids: The same as a variable.
        positions: The table from id to position. Any other text gives `len(catalog)`.
        columns, inputs: The columns that need no user, and their encoded inputs by input name.
    """

    def __init__(
        self, table: Table, schema: Schema, columns: Sequence[str], by_vocabulary: bool = False
    ) -> None:
        self._source = source = open_table(table)
        last_rows = _last_row_of_each_item(source, columns[0])
        self._rows, self.names = np.array(list(last_rows.values())), np.array(list(last_rows), object)
        self.columns = own = [name for name in columns if set(schema[name].sources) <= set(columns)]
        # What is derived from the user too can only be encoded with a request.
        self._paired = {
            name for each in set(columns) - set(own) for name in schema[each].sources if name in own
        }
        collected = {schema[name].owner(name) for name in schema if schema[name].sequence} & {*own[1:]}
        inputs, cells = [], []
        chosen = source.subset(lambda numbers: np.isin(numbers, self._rows))
        for batch, encoded in encoded_batches(chosen, schema, columns=own):
            inputs.append(encoded)
            read = read_cells(batch, schema, self._paired | collected)
            cells.append({name: schema[name].request(each) for name, each in read.items()})
        order = np.searchsorted(np.sort(self._rows), self._rows)
        if by_vocabulary:
            indices = stack([part[schema.input_name(columns[0])] for part in inputs])[order]
            moved = np.lexsort((indices, indices < FIRST_VALUE_INDEX))
            order, self._rows, self.names = order[moved], self._rows[moved], self.names[moved]
        self.inputs, self._raw = (
            {
                name: tf.Variable(stack([part[name] for part in parts])[order], trainable=False)
                for name in parts[0]
            }
            for parts in (inputs, cells)
        )
        self.ids = tf.Variable(tf.constant(self.names), trainable=False)
        self.positions = lookup_table(self.names, len(self.names))

    @property
    def table(self) -> pa.Table:
        """The rows in the catalog's order, with the id first."""
        names = list(dict.fromkeys([self._source.spelled(self.columns[0]), *self._source.columns]))
        parts = [pa.table({name: batch.arrow(name) for name in names}) for batch in self._source.batches()]
        return pa.concat_tables(parts, promote_options="permissive").take(self._rows).combine_chunks()

    def __len__(self) -> int:
        return len(self.names)

    def encoded(self, positions: tf.Tensor) -> dict[str, tf.Tensor]:
        """The model inputs of the items at these positions."""
        return {name: tf.gather(values.value(), positions) for name, values in self.inputs.items()}

    def raw(self, positions: tf.Tensor) -> dict[str, tf.Tensor]:
        """Their raw cells, in the columns that are paired with a user's."""
        return {
            name: tf.gather(values, positions) for name, values in self._raw.items() if name in self._paired
        }

    def text(self, column: str, positions: tf.Tensor) -> tf.Tensor:
        """The cells of a column that a history collects, and "" for an item that is not here."""
        cells = tf.gather(self._raw[column], tf.minimum(positions, len(self) - 1))
        return tf.where(positions < len(self), cells, "")

    def counts(self, ids: tf.Tensor) -> tf.Tensor:
        """For each row of canonical ids, how often it holds each item."""
        positions = self.positions.lookup(ids)
        rows = tf.broadcast_to(tf.range(tf.shape(ids)[0])[:, None], tf.shape(ids))
        shape, ones = [tf.shape(ids)[0], len(self) + 1], tf.ones_like(positions, tf.float32)
        return tf.scatter_nd(tf.stack([rows, positions], axis=-1), ones, shape)[:, :-1]


def check_catalog_size(items: int, where: str) -> None:
    if items > MAX_CATALOG_ITEMS:
        raise ValueError(
            f"There are over {MAX_CATALOG_ITEMS:,} items in {where}, the limit for a catalog, since each "
            "user is compared with every item. Pass only the items on offer."
        )


def _last_row_of_each_item(source: Source, item: str) -> dict[str, int]:
    last_rows: dict[str, int] = {}
    start = 0
    for batch in source.batches([item]):
        ids = batch.categories(item).text().to_pylist()
        last_rows.update(zip(ids, range(start, start + len(ids)), strict=True))
        last_rows.pop("", None)
        start += len(ids)
        check_catalog_size(len(last_rows), source.name)
    if not last_rows:
        raise ValueError(f"Column {item!r} is empty in every row of {source.name}. Pass a catalog with ids.")
    return last_rows
