"""What a run remembers of its users, in tensors, so that a request needs only their ids."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from keras_ctr.events.recipe import Recipe
from keras_ctr.export.description import ServedColumn
from keras_ctr.export.lists import CONTEXT
from keras_ctr.features import Schema
from keras_ctr.features.encoder import canonical_text
from keras_ctr.features.keys import combine, hashes
from keras_ctr.features.kinds.history import MAX_HISTORY_LENGTH
from keras_ctr.features.kinds.time import (
    MISSING_TIME,
    in_milliseconds,
    request_times,
    request_to_milliseconds,
)
from keras_ctr.features.quantiles import MISSING_NUMBER
from keras_ctr.features.reading import read_cells
from keras_ctr.recommend.catalog import Catalog
from keras_ctr.recommend.ragged import Ragged, lookup_table
from keras_ctr.tables import Batch, Source

Tensor = Any

MISSING = {"string": "", "float32": MISSING_NUMBER, "int64": MISSING_TIME}
_LAST = 2**62


class RememberedUsers:
    """Makes a ranker's raw user columns from an id and any further events.

    Args:
        recipe: The run's recipe.
        schema: The ranker's columns.
        columns: Those of them that describe the user.
        catalog: The items. An event takes its item's columns from there.
        events: Each user's latest events, oldest first.
        profiles: Each user's latest values of the `context` columns.
        only: The users to hold, if not all.

    Attributes:
        context: The user's columns that no event fills, such as their country.
    """

    def __init__(
        self,
        recipe: Recipe,
        schema: Schema,
        columns: list[ServedColumn],
        catalog: Catalog,
        events: Source | None,
        profiles: Source | None,
        only: np.ndarray | None = None,
    ) -> None:
        self._recipe, self._catalog, self._columns = recipe, catalog, columns
        built = {recipe.user, recipe.time, recipe.action, *recipe.histories}
        self.context = [column for column in columns if column.name not in built]
        users, items, times, actions = self._read(events, only)
        coded, kinds = (pc.dictionary_encode(each) for each in (users, actions))
        self._users = lookup_table(["", *coded.dictionary.to_pylist()], 0)
        self._actions = tf.constant([*kinds.dictionary.to_pylist(), ""])
        rows, codes = coded.indices.to_numpy() + 1, kinds.indices.to_numpy()
        self._events = Ragged(rows, len(coded.dictionary) + 1, items, times, codes)
        self._profiled, self._profiles = self._read_profiles(profiles, schema)
        self.tables = [self._users, self._profiled]

    def _read(self, events: Source | None, only: np.ndarray | None) -> tuple[Any, ...]:
        user, item, time, action = (
            getattr(self._recipe, role) for role in ("user", "item", "time", "action")
        )
        nobody, names, self._end = pa.array([], pa.string()), pa.array(self._catalog.names, pa.string()), 0
        parts = [(nobody, np.zeros(0, np.int32), np.zeros(0, np.int64), nobody)]
        for batch in events.batches(filter(None, (user, item, time, action)), 2**20) if events else ():
            users, cells = batch.categories(user).text(), batch.categories(item)
            positions = pc.index_in(cells.values, names).fill_null(-1).to_numpy()[cells.codes]
            times = request_to_milliseconds(request_times(batch.numbers(time)))
            self._end = max(self._end, int(times.max()))
            kept = positions >= 0
            kept &= only is None or np.asarray(pc.is_in(users, pa.array(only, pa.string())))
            actions = batch.categories(action).text() if action else pa.repeat("", len(batch))
            parts.append((users.filter(kept), positions[kept], times[kept], actions.filter(kept)))
        users, items, times, actions = zip(*parts, strict=True)
        return (
            pa.concat_arrays(users),
            np.concatenate(items),
            np.concatenate(times),
            pa.concat_arrays(actions),
        )

    def _read_profiles(self, profiles: Source | None, schema: Schema) -> tuple[Any, dict[str, tf.Variable]]:
        """Row 0 is that of an unknown user."""
        user, names = self._recipe.user or "", [column.name for column in self.context]
        tables = [pa.table({user: [""], **{name: pa.nulls(1) for name in names}})]
        if profiles and names:
            held = [name for name in (user, *names) if profiles.has(name)]
            tables += [
                pa.table({name: batch.arrow(name) for name in held}) for batch in profiles.batches(held)
            ]
        table = pa.concat_tables(tables, promote_options="permissive")
        batch = Batch({name: table[name] for name in table.column_names}, np.arange(len(table)), "the users")
        cells = read_cells(batch, schema, names)
        values = {name: tf.Variable(schema[name].request(cells[name]), trainable=False) for name in names}
        return lookup_table(table[user].to_pylist(), 0), values

    def request(self, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """From `USER_INPUTS`, and any context, to the raw columns by name."""
        recipe, users = self._recipe, canonical_text(given["user"])
        items, times, actions = self._merged(given, users)
        positions, seconds = self._catalog.positions.lookup(items), tf.where(times < 0, times, times // 1000)
        now = tf.maximum(
            tf.reduce_max(times, axis=1),
            tf.where(given["until"] < 0, tf.constant(self._end, tf.int64), in_milliseconds(given["until"])),
        )
        raw = {recipe.user: users, recipe.time: now // 1000, recipe.action: users}
        own = {recipe.item: items, recipe.time: seconds, recipe.action: actions}
        for name, of in recipe.histories.items():
            if any(column.name == name for column in self._columns):
                raw[name] = own[of] if of in own else self._catalog.text(of, positions)
        rows = self._profiled.lookup(users)
        for column in self.context:
            raw[column.name] = tf.gather(self._profiles[column.name], rows)
            if (value := given.get(CONTEXT + column.input)) is not None:
                is_given = (
                    tf.abs(value) < MISSING_NUMBER
                    if column.dtype == "float32"
                    else tf.not_equal(value, MISSING[column.dtype])
                )
                raw[column.name] = tf.where(is_given, value, raw[column.name])
        return {column.name: raw[column.name] for column in self._columns}

    def _merged(self, given: Mapping[str, Tensor], users: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The given and the remembered events as padded matrices, by time. One without a time is last."""
        items = canonical_text(given["items"])
        cells = tf.where(tf.not_equal(items, ""))
        owners, items = tf.cast(cells[:, 0], tf.int32), tf.gather_nd(items, cells)
        times, actions = (tf.gather_nd(given[name], cells) for name in ("times", "actions"))
        times = tf.where(times < 0, tf.constant(_LAST, tf.int64), in_milliseconds(times))

        their_owners, (positions, their_times, codes) = self._events.take(self._users.lookup(users))
        their_items = tf.gather(self._catalog.ids, positions)
        until = tf.where(given["until"] < 0, tf.constant(_LAST, tf.int64), in_milliseconds(given["until"]))
        keys = [
            combine([tf.cast(who, tf.int64), hashes(what), when])
            for who, what, when in ((owners, items, times), (their_owners, their_items, their_times))
        ]
        # The given events come first, so a remembered one that is also given has one of their numbers.
        distinct = tf.size(tf.unique(keys[0]).y)
        is_new = tf.unique(tf.concat(keys, axis=0)).idx[tf.size(owners) :] >= distinct
        kept = tf.where(is_new & (their_times <= tf.gather(until, their_owners)))[:, 0]
        ours, theirs = (
            (owners, items, times, actions),
            (their_owners, their_items, their_times, tf.gather(self._actions, codes)),
        )
        owners, items, times, actions = (
            tf.concat([own, tf.gather(other, kept)], axis=0) for own, other in zip(ours, theirs, strict=True)
        )

        order = _stable_order(times)
        order = tf.gather(order, _stable_order(tf.gather(owners, order)))
        counts = tf.math.unsorted_segment_sum(tf.ones_like(owners), owners, tf.size(users))
        lengths = tf.minimum(counts, MAX_HISTORY_LENGTH)
        steps = tf.range(tf.maximum(tf.reduce_max(lengths), 1))
        places = tf.where(
            steps < lengths[:, None], (tf.cumsum(counts) - lengths)[:, None] + steps, tf.size(order)
        )
        entries = tf.gather(tf.concat([order, [tf.size(order)]], axis=0), places)
        times = tf.where(tf.equal(times, _LAST), tf.constant(MISSING_TIME, tf.int64), times)
        padded = (tf.concat([each, [MISSING[each.dtype.name]]], axis=0) for each in (items, times, actions))
        return tuple(tf.gather(each, entries) for each in padded)


def _stable_order(values: Tensor) -> Tensor:
    return tf.math.top_k(-values, tf.size(values)).indices
