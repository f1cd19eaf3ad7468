"""The items that can be recommended, encoded once and held in variables so that an export carries them."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_ctr.features import Schema
from keras_ctr.features.encoder import encoded_batches, stack
from keras_ctr.features.reading import read_cells
from keras_ctr.tables import Source, Table, open_table

MAX_CATALOG_ITEMS = 2_000_000


class Catalog:
    """One entry for each distinct item id, in order of first appearance.

    Attributes:
        names: The id at each position, as canonical text.
        ids: The same as a variable.
        positions: The table from id to position. Any other text gives `len(catalog)`.
    """

    def __init__(self, table: Table, schema: Schema, columns: Sequence[str]) -> None:
        source = open_table(table)
        last_rows = _last_row_of_each_item(source, columns[0])
        rows = np.array(list(last_rows.values()))
        own = [name for name in columns if set(schema[name].sources) <= set(columns)]
        # What is derived from the user too can only be encoded with a request.
        raw = {name for paired in set(columns) - set(own) for name in schema[paired].sources if name in own}
        inputs, cells = [], []
        chosen = source.subset(lambda numbers: np.isin(numbers, rows))
        for batch, encoded in encoded_batches(chosen, schema, columns=own):
            inputs.append(encoded)
            cells.append(
                {name: schema[name].request(c) for name, c in read_cells(batch, schema, raw).items()}
            )
        order = np.searchsorted(np.sort(rows), rows)
        self._inputs, self._raw = (
            {
                name: tf.Variable(stack([part[name] for part in parts])[order], trainable=False)
                for name in parts[0]
            }
            for parts in (inputs, cells)
        )
        self.names = np.array(list(last_rows), object)
        ids = tf.constant(self.names)
        self.ids = tf.Variable(ids, trainable=False)
        entries = tf.lookup.KeyValueTensorInitializer(ids, tf.range(len(rows)))
        self.positions = tf.lookup.StaticHashTable(entries, default_value=len(rows))

    def __len__(self) -> int:
        return len(self.names)

    def encoded(self, positions: tf.Tensor) -> dict[str, tf.Tensor]:
        """The model inputs of the items at these positions."""
        return {name: tf.gather(values, positions) for name, values in self._inputs.items()}

    def raw(self, positions: tf.Tensor) -> dict[str, tf.Tensor]:
        """Their raw cells, in the columns that are paired with a user's."""
        return {name: tf.gather(values, positions) for name, values in self._raw.items()}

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
