"""The items that can be recommended, encoded once and held in variables so that an export carries them."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_ctr.data.encoder import encoded_batches, stack
from keras_ctr.features import Schema
from keras_ctr.tables import Source, Table, open_table

# The index compares each user with every item.
MAX_CATALOG_ITEMS = 2_000_000


class Catalog:
    """One entry for each distinct item id, in order of first appearance.

    Attributes:
        ids: The id at each position, as canonical text.
        positions: The table from id to position. Any other text gives `len(catalog)`.
    """

    def __init__(self, table: Table, schema: Schema, columns: Sequence[str]) -> None:
        source = open_table(table)
        last_rows = _last_row_of_each_item(source, columns[0])
        rows = np.array(list(last_rows.values()))
        chosen = source.subset(lambda numbers: np.isin(numbers, rows))
        batches = [encoded for _, encoded in encoded_batches(chosen, schema, columns=columns)]
        order = np.searchsorted(np.sort(rows), rows)
        self._inputs = {
            name: tf.Variable(stack([batch[name] for batch in batches])[order], trainable=False)
            for name in batches[0]
        }
        ids = tf.constant(list(last_rows))
        self.ids = tf.Variable(ids, trainable=False)
        entries = tf.lookup.KeyValueTensorInitializer(ids, tf.range(len(rows)))
        self.positions = tf.lookup.StaticHashTable(entries, default_value=len(rows))

    def __len__(self) -> int:
        return int(self.ids.shape[0])

    def encoded(self, positions: tf.Tensor) -> dict[str, tf.Tensor]:
        """The model inputs of the items at these positions."""
        return {name: tf.gather(values, positions) for name, values in self._inputs.items()}

    def mask(self, ids: tf.Tensor) -> tf.Tensor:
        """For each row of canonical ids, a boolean row that is true at their positions."""
        positions = self.positions.lookup(ids)
        rows = tf.broadcast_to(tf.range(tf.shape(ids)[0])[:, None], tf.shape(ids))
        shape = [tf.shape(ids)[0], len(self) + 1]
        return tf.scatter_nd(tf.stack([rows, positions], axis=-1), tf.ones_like(positions), shape) > 0


def _last_row_of_each_item(source: Source, item: str) -> dict[str, int]:
    last_rows: dict[str, int] = {}
    start = 0
    for batch in source.batches([item]):
        ids = batch.categories(item).text().to_pylist()
        last_rows.update(zip(ids, range(start, start + len(ids)), strict=True))
        last_rows.pop("", None)
        start += len(ids)
        if len(last_rows) > MAX_CATALOG_ITEMS:
            raise ValueError(
                f"There are over {MAX_CATALOG_ITEMS:,} items in {source.name}, the limit for an exact "
                "index. Pass only the items on offer."
            )
    if not last_rows:
        raise ValueError(f"Column {item!r} is empty in every row of {source.name}. Pass a catalog with ids.")
    return last_rows
