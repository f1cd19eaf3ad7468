"""Which items a request allows, and how many of a kind its list may hold."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from keras_ctr.features import Schema
from keras_ctr.features.encoder import canonical_text
from keras_ctr.recommend.catalog import Catalog
from keras_ctr.recommend.ragged import Ragged, lookup_table, marked
from keras_ctr.tables import Batch
from keras_ctr.tables.cells import is_list

Tensor = Any

_MOST_VALUES_A_CELL, _MOST_AMOUNTS = 32, 1_000
_UNLIMITED = 2**30


class Quotas(NamedTuple):
    """The limits of `at_most`, for the slots that any user of a request limits.

    Attributes:
        tokens: `(items, slots)`: a number for each of an item's values, or 0.
        limits: `(users, slots)`.
        size: The number of tokens.
    """

    tokens: Tensor
    limits: Tensor
    size: Tensor

    def allow(self, counts: Tensor, tokens: Tensor) -> Tensor:
        """Which of some items, given as `(users, items, slots)`, a list with these counts has room for."""
        has_room = tf.gather(counts, tokens, batch_dims=1) < self.limits[:, None]
        return tf.reduce_all(has_room | tf.equal(tokens, 0), axis=2)


class ItemColumns:
    """The catalog's categories and tags, in tensors. Each column has slots for the values of one cell.

    Attributes:
        names: The columns that a request may filter by.
    """

    def __init__(self, table: pa.Table, catalog: Catalog, schema: Schema) -> None:
        self._catalog, self.names = catalog, list[str]()
        keys, slots, owners = [""], [np.zeros((len(table), 0), np.int32)], list[int]()
        batch = Batch(
            dict(zip(table.column_names, table.columns, strict=True)), np.arange(len(table)), "the catalog"
        )
        for name in table.column_names[1:]:
            kind, cells = schema[name].kind if name in schema else "", table[name]
            is_amount = pa.types.is_floating(cells.type) and len(cells.unique()) > _MOST_AMOUNTS
            is_vector = is_list(cells.type) and pa.types.is_floating(cells.type.value_type)
            if kind in ("text", "vector") or is_amount or is_vector:
                continue
            if is_list(cells.type):
                lists = batch.lists(name, None)
                values, codes = lists.items.values, lists.padded(np.arange(len(lists.items.values)), fill=-1)
            else:
                values, codes = batch.categories(name)
            numbers = np.append(np.where(pc.equal(values, ""), 0, len(keys) + np.arange(len(values))), 0)
            tokens = -np.sort(-numbers[codes].reshape(len(table), -1), axis=1)[:, :_MOST_VALUES_A_CELL]
            tokens[:, 1:][np.diff(tokens, axis=1) == 0] = 0  # A tag that is given twice counts once.
            keys += [f"{len(self.names)}={value}" for value in values.to_pylist()]
            slots.append(tokens.astype(np.int32))
            owners += [len(self.names)] * tokens.shape[1]
            self.names.append(name)
        tokens = np.hstack(slots)
        self._size, self._owners = len(keys), np.array(owners, np.int32)
        self._tokens = tf.Variable(np.pad(tokens, [(0, 0), (0, 1)]), trainable=False)  # It may not be empty.
        items, _ = np.nonzero(tokens)
        self._holders = Ragged(tokens[tokens > 0], len(keys), items.astype(np.int32))
        self._columns, self._keys = lookup_table(["", *self.names], -1), lookup_table(keys, 0)
        self.tables = [self._columns, self._keys]

    def blocked(self, request: Mapping[str, Tensor]) -> Tensor:
        """Boolean `(users, items)`. Any of the request's filters may have one row for all users."""
        allow, deny, columns = request["allow"], request["deny"], self._numbers(request["where_columns"])

        def not_allowed() -> Tensor:
            return tf.reduce_any(tf.not_equal(allow, ""), axis=1, keepdims=True) & ~self._named(allow)

        nothing = tf.zeros([1, len(self._catalog)], tf.bool)
        outside = tf.cond(tf.reduce_any(tf.not_equal(allow, "")), not_allowed, lambda: nothing)
        denied = tf.cond(tf.reduce_any(tf.not_equal(deny, "")), lambda: self._named(deny), lambda: nothing)
        unwanted = tf.cond(
            tf.reduce_any(columns >= 0),
            lambda: ~self._wanted(columns, request["where_values"]),
            lambda: nothing,
        )
        return outside | denied | unwanted

    def quotas(self, request: Mapping[str, Tensor]) -> Quotas:
        applies = tf.equal(self._numbers(request["at_most_columns"])[:, :, None], self._owners)
        counts = tf.cast(tf.minimum(request["at_most_counts"], _UNLIMITED), tf.int32)[:, :, None]
        limits = tf.minimum(tf.reduce_min(tf.where(applies, counts, _UNLIMITED), axis=1), _UNLIMITED)
        slots = tf.where(tf.reduce_any(limits < _UNLIMITED, axis=0))[:, 0]
        size = tf.where(tf.size(slots) > 0, self._size, 1)
        return Quotas(tf.gather(self._tokens.value(), slots, axis=1), tf.gather(limits, slots, axis=1), size)

    def _numbers(self, columns: Tensor) -> Tensor:
        """Each column's place among the names, or -1 for padding."""
        found = self._columns.lookup(columns)
        message = f"The catalog can be filtered by {', '.join(self.names) or 'no column'}, but not by"
        with tf.control_dependencies(
            [tf.debugging.Assert(tf.reduce_all(found >= 0), [message, columns[found < 0]])]
        ):
            return found - 1

    def _named(self, ids: Tensor) -> Tensor:
        return self._catalog.counts(canonical_text(ids)) > 0

    def _wanted(self, columns: Tensor, values: Tensor) -> Tensor:
        """The items that have one of the wanted values in each of the named columns."""
        users, width, size = tf.shape(columns)[0], tf.shape(columns)[1], len(self._catalog)
        tokens = self._keys.lookup(tf.strings.as_string(columns) + "=" + canonical_text(values))
        # Each named column is counted at the first place that names it.
        firsts = tf.argmax(tf.cast(tf.equal(columns[:, :, None], columns[:, None]), tf.int32), 2, tf.int32)
        asked = tf.reduce_sum(tf.cast(tf.equal(firsts, tf.range(width)) & (columns >= 0), tf.int32), axis=1)
        places, (items,) = self._holders.take(tf.reshape(tokens, [-1]))
        groups = tf.gather(tf.reshape(firsts + width * tf.range(users)[:, None], [-1]), places)
        distinct, _ = tf.unique(tf.cast(groups, tf.int64) * size + tf.cast(items, tf.int64))
        met = marked(
            tf.cast(distinct // size, tf.int32) // width, tf.cast(distinct % size, tf.int32), users, size
        )
        return tf.equal(met, asked[:, None])
