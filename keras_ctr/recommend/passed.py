"""The items that users have had without liking them. A history of clicks does not hold those."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from keras_ctr.events.timeline import Timeline
from keras_ctr.features.encoder import canonical_text
from keras_ctr.recommend.catalog import Catalog
from keras_ctr.recommend.ragged import Ragged, lookup_table, marked
from keras_ctr.tables import Source

PASSED = "passed"


def passed_events(timeline: Timeline, until: np.ndarray | None = None) -> Iterator[pa.Table]:
    """The user and the item of each event without a click, or of those before a user's first in `until`."""
    names = [timeline.recipe.user or "", timeline.recipe.item or ""]
    for block in timeline.blocks(names):
        kept = ~block.counts & ~block.anonymous & (block.items >= 0)
        if until is not None:
            marked = np.append(0, np.cumsum(block.of(until)))
            basket_ends = np.searchsorted(block.basket_start, block.basket_start, side="right")
            kept &= marked[basket_ends] == marked[block.user_start]
        yield pa.table(dict(block.batch(np.flatnonzero(kept), names).cells)).select(names)


def stored_events(table: Source) -> Iterator[pa.Table]:
    for batch in table.batches():
        yield pa.table({name: batch.categories(name).text() for name in table.columns})


class Passed:
    """Those items by user, from tables of a user and an item."""

    def __init__(self, tables: list[pa.Table]) -> None:
        self._pairs = pa.concat_tables(tables, promote_options="permissive")
        self.user = self._pairs.column_names[0]

    def __bool__(self) -> bool:
        return len(self._pairs) > 0

    def in_catalog(self, catalog: Catalog) -> "PassedTable":
        users = pc.dictionary_encode(self._pairs[0].combine_chunks())
        positions = pc.index_in(self._pairs[1], pa.array(catalog.names, self._pairs[1].type))
        items = positions.fill_null(len(catalog)).to_numpy()
        return PassedTable(users.dictionary.to_numpy(zero_copy_only=False), users.indices.to_numpy(), items)


class PassedTable:
    """The same in tensors, so that an export carries it. `codes` says which user had each of the items."""

    def __init__(self, users: np.ndarray, codes: np.ndarray, items: np.ndarray) -> None:
        self.rows = lookup_table(users, len(users))
        self._items = Ragged(codes, len(users), items.astype(np.int32))

    def mask(self, users: tf.Tensor, items: int) -> tf.Tensor:
        """Boolean `(users, items)` for raw user ids."""
        owners, (positions,) = self._items.take(self.rows.lookup(canonical_text(users)))
        return marked(owners, positions, tf.size(users), items + 1)[:, :-1] > 0
