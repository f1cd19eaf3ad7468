"""From a user's columns to their list: one graph, for Python and for an export alike."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_ctr.events.recipe import Recipe
from keras_ctr.export import guards
from keras_ctr.export.description import MAX_RECOMMEND_USERS, MAX_REQUEST_ROWS, RECOMMEND_USERS_AT_ONCE
from keras_ctr.export.lists import FILTER_INPUTS, Request
from keras_ctr.export.payload import user_parts
from keras_ctr.export.precision import in_float32
from keras_ctr.export.saving import describe
from keras_ctr.export.signatures import Scorer, owners_of
from keras_ctr.export.writing import tables_of
from keras_ctr.features.base import FIRST_VALUE_INDEX
from keras_ctr.features.encoder import canonical_text
from keras_ctr.features.roles import split_state_and_candidates
from keras_ctr.recommend.catalog import Catalog
from keras_ctr.recommend.filters import ItemColumns
from keras_ctr.recommend.new_items import NewItems
from keras_ctr.recommend.passed import Passed
from keras_ctr.recommend.picking import fill_lists
from keras_ctr.recommend.ranker import history_of, sources_of
from keras_ctr.recommend.shortlist import NO_ITEM, shortlist
from keras_ctr.tables import Table

MAX_SHORTLIST = MAX_REQUEST_ROWS // RECOMMEND_USERS_AT_ONCE
_CELLS_AT_ONCE = 2_000_000  # users times items. More would not stay in the processor's cache.

Tensors = Mapping[str, tf.Tensor]
# From the users' encoded inputs, and their counts of each item, to each source's scores of the catalog.
Proposer = Callable[[Tensors, tf.Tensor], dict[str, tf.Tensor]]


class Lists(NamedTuple):
    """Arrays with a row a user. Items are positions in the catalog, best first, with `NO_ITEM` as filling.

    Attributes:
        items: The shortlist in the ranker's order.
        scores: The ranker's scores of those.
        by_source: `(users, sources, length)`: what each source would have chosen alone.
    """

    items: Any
    scores: Any
    by_source: Any


class Goal(NamedTuple):
    """The column of actions, and the one that is predicted."""

    column: str
    value: str


def goal_of(recipe: Recipe) -> Goal | None:
    return Goal(recipe.action, recipe.goal) if recipe.action and recipe.goal else None


class Lister:
    """Lets sources shortlist a catalog for each user, and a model rank the shortlist.

    Args:
        model: The ranker.
        catalog: The items on offer.
        item_columns: The item's id, and then the columns that describe it.
        length: The size of a shortlist.
        exclude_seen: Leave out the items of the user's histories, and those that the user has `passed`.
        proposer: Gives the sources for a catalog. By default they are those within the model.
        passed: Items that users have had, beyond their histories.
        task: As for `evaluate`.
        goal: With one, an item counts as seen only after that action.

    Attributes:
        users_at_once: How many users to make lists for in one call.
        sources: The sources' names, once a list has been made.
    """

    def __init__(
        self,
        model: keras.Model,
        catalog: Table,
        item_columns: Sequence[str],
        length: int,
        exclude_seen: bool,
        proposer: Callable[[Catalog], Proposer] | None = None,
        passed: Passed | None = None,
        task: str | None = None,
        goal: Goal | None = None,
    ) -> None:
        self.model, self.exclude_seen, self.item, self._goal = model, exclude_seen, item_columns[0], goal
        self.schema, self.description = describe(model, item_columns, task=task)
        _, columns = split_state_and_candidates(self.schema, item_columns)
        self.catalog = Catalog(catalog, self.schema, list(dict.fromkeys([self.item, *columns])), not proposer)
        self.length, self.sources = min(length, len(self.catalog)), list[str]()
        self.users_at_once = int(np.clip(_CELLS_AT_ONCE // len(self.catalog), 4, RECOMMEND_USERS_AT_ONCE))
        self._at_once = length if proposer else length // 3
        self._proposer = proposer and proposer(self.catalog)
        self._votes = [] if proposer else [source.vote.value for source in sources_of(model)]
        new = None if proposer else NewItems(self.catalog, self.schema, self.item)
        self._new = new if new and new.count else None
        self._scorer = Scorer(model, self.schema, self.description)
        self.layout = guards.row_layout(self.description.user_columns)
        self._passed = None
        if passed and exclude_seen and passed.user in self.schema:
            self._passed = passed.user, passed.in_catalog(self.catalog)

    @cached_property
    def filters(self) -> ItemColumns:
        with tf.init_scope():  # It may first be asked for while a signature is traced.
            return ItemColumns(self.catalog.table, self.catalog, self.schema)

    @property
    def tables(self) -> list[object]:
        """The lookup tables that `top` reads."""
        tables = [self._scorer.encoder, self.catalog.positions, *self.filters.tables, *tables_of(self.model)]
        return tables + ([self._passed[1].rows] if self._passed else [])

    def requests(self, users: Table) -> Iterator[dict[str, tf.Tensor]]:
        """The raw columns by name, for a few rows of `users` at a time."""
        for part in user_parts(users, self.description, RECOMMEND_USERS_AT_ONCE):
            for start in range(0, len(next(iter(part.values()))), self.users_at_once):
                some = slice(start, start + self.users_at_once)
                yield {column.name: tf.constant(part[column.input][some]) for column in self.layout}

    def lists(self, users: Table) -> Iterator[Lists]:
        """Whole shortlists, for a few rows of `users` at a time."""
        for raw in self.requests(users):
            yield Lists(*(result.numpy() for result in self._lists(*raw.values())))

    def top(self, raw: Tensors, filters: Tensors | Request, width: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """`(users, width)` ids, filled with "", and their scores. A filter has a row a user, or one."""
        tensors = [
            *(raw[column.name] for column in self.layout),
            *(filters[each.name] for each in FILTER_INPUTS),
        ]
        return self._top(tf.cast(width, tf.int32), *map(tf.convert_to_tensor, tensors))

    def trace(self) -> Any:
        """Makes the graph of `top`, so that several threads can then call it."""
        return self._top

    def score(self, raw: Tensors, positions: tf.Tensor, users: Tensors | None = None) -> tf.Tensor:
        """The ranker's scores of `(users, n)` items. `users` are the encoded `raw` columns."""
        flat, shape = tf.reshape(positions, [-1]), tf.unstack(tf.shape(positions))
        paired = self._scorer.encoder(self.catalog.raw(flat), raw, owners_of(shape))
        users = users or self._scorer.encoder(raw)
        return self._scorer.score_candidates(users, self.catalog.encoded(flat) | paired, shape)

    def as_read(self, raw: Tensors) -> dict[str, tf.Tensor]:
        """The user's columns as the model is to read them."""
        raw = dict(raw)
        if self._goal:
            raw[self._goal.column] = tf.fill(tf.shape(raw[self._goal.column]), self._goal.value)
        if self._new:
            history = history_of(self.schema, self.item)
            raw[history] = self._new.as_twins(canonical_text(raw[history]))
        return raw

    @cached_property
    def _lists(self) -> Any:
        def lists(*tensors: tf.Tensor) -> Lists:
            blocked, rank = self._ranking(guards.guard(self.layout, tensors, MAX_RECOMMEND_USERS)[0])
            return rank(blocked)

        return self._traced(lists, guards.input_specs(self.layout))

    @cached_property
    def _top(self) -> Any:
        columns, filters_layout = self.filters, guards.row_layout(FILTER_INPUTS)

        def top(width: tf.Tensor, *tensors: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            raw = {column.name: each for column, each in zip(self.layout, tensors, strict=False)}
            filters = {c.name: each for c, each in zip(FILTER_INPUTS, tensors[len(raw) :], strict=True)}
            seen, rank = self._ranking(raw)
            blocked, k = seen | columns.blocked(filters), tf.cast(filters["k"], tf.int32)
            quotas = columns.quotas(filters)
            items, scores = fill_lists(lambda each: rank(each)[:2], blocked, quotas, k, width, self._at_once)
            return tf.where(
                tf.equal(items, NO_ITEM), "", tf.gather(self.catalog.ids, tf.maximum(items, 0))
            ), scores

        specs = [
            tf.TensorSpec([], tf.int32),
            *guards.input_specs(self.layout),
            *guards.input_specs(filters_layout),
        ]
        return self._traced(top, [tf.TensorSpec(spec.shape, spec.dtype) for spec in specs])

    def _traced(self, function: Callable[..., Any], specs: list[tf.TensorSpec]) -> Any:
        with in_float32(self.model), tf.init_scope():
            return tf.function(function, autograph=False).get_concrete_function(*specs)

    def _ranking(self, given: Tensors) -> tuple[tf.Tensor, Callable[[tf.Tensor], Lists]]:
        """The items that the users have had, and a function from those to leave out to ranked shortlists."""
        raw, counts = self.as_read(given), self._counts(given)
        users, seen = self._scorer.encoder(raw), (counts > 0) & self.exclude_seen
        if self._passed:
            seen |= self._passed[1].mask(raw[self._passed[0]], len(self.catalog))
        history = (
            None if self._proposer else users[self.schema.input_name(history_of(self.schema, self.item))]
        )
        is_stranger = (
            None if history is None else ~tf.reduce_any(history >= FIRST_VALUE_INDEX, 1, keepdims=True)
        )
        prompted = self._new and self._new.prompted(history)
        by_source = self._proposer(users, counts) if self._proposer else self._own_sources(users, prompted)
        self.sources, votes = list(by_source), self._votes or [1.0] * len(by_source)

        def rank(blocked: tf.Tensor) -> Lists:
            floor = -np.inf if self._proposer else 0.0
            blocked = tf.ensure_shape(blocked, [None, len(self.catalog)])
            chosen = shortlist(list(by_source.values()), votes, blocked, self.length, floor)
            scores = self.score(raw, tf.maximum(chosen.items, 0), users)
            if not self._proposer:  # The ranker has never seen a user without a history.
                scores = tf.where(is_stranger, _shares(by_source["popular"], chosen.items), scores)
            scores = self._new.discounted(chosen.items, scores, prompted) if self._new else scores
            _, order = tf.math.top_k(tf.where(chosen.items == NO_ITEM, -np.inf, scores), self.length)
            items, scores = (tf.gather(each, order, batch_dims=1) for each in (chosen.items, scores))
            return Lists(items, scores, chosen.by_source)

        return seen, rank

    def _counts(self, raw: Tensors) -> tf.Tensor:
        """From the raw histories, since they may be longer than the model's."""
        seen = [raw[name] for name in raw if self.schema[name].owner(name) == self.item]
        if not seen:
            return tf.zeros([tf.shape(next(iter(raw.values())))[0], len(self.catalog)])
        if self._goal:
            actions = canonical_text(raw[history_of(self.schema, self._goal.column)])
            seen[-1] = tf.where(tf.equal(actions, self._goal.value), seen[-1], "")
        return self.catalog.counts(canonical_text(tf.concat(seen, axis=1)))

    def _own_sources(self, users: Tensors, prompted: tf.Tensor | None) -> dict[str, list[tf.Tensor]]:
        """Each source's scores of the known items, after those for missing and unknown, and of any new."""
        schema, catalog = self.schema, self.catalog
        items = users[schema.input_name(history_of(schema, self.item))]
        actions = self._goal and users[schema.input_name(history_of(schema, self._goal.column))]
        indices, found = catalog.inputs[schema.input_name(self.item)], {}
        known = self._new.first if self._new else len(catalog)
        for source in sources_of(self.model):
            scores = tf.ensure_shape(source.scores(source.history(items, actions)), [None, source.items])
            found[source.name] = [scores]  # The catalog is in the vocabulary's order.
            if known < source.items - FIRST_VALUE_INDEX:
                found[source.name] = [
                    tf.gather(scores, tf.pad(indices[:known], [(FIRST_VALUE_INDEX, 0)]), axis=1)
                ]
            if self._new:
                found[source.name].append(tf.gather(scores, indices[known:], axis=1) * prompted)
        return found


def _shares(popularity: list[tf.Tensor], items: tf.Tensor) -> tf.Tensor:
    """Scores from 0 to 1 in the order of the items' popularity. A new item has none."""
    known = tf.pad(popularity[0][0, FIRST_VALUE_INDEX:], [(0, 1)])
    counts = tf.gather(known, tf.clip_by_value(items, 0, tf.size(known) - 1))
    return counts / (1 + counts + tf.reduce_max(known))
