"""From a user's columns to their ranked shortlist: one graph, for Python and for an export alike."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_ctr.export import guards
from keras_ctr.export.chunks import in_chunks
from keras_ctr.export.description import (
    MAX_RECOMMEND_USERS,
    MAX_REQUEST_ROWS,
    RECOMMEND_USERS_AT_ONCE,
    Description,
)
from keras_ctr.export.payload import user_parts
from keras_ctr.export.precision import in_float32
from keras_ctr.export.samples import Sample
from keras_ctr.export.saving import describe
from keras_ctr.export.signatures import Scorer, Signature, owners_of, predict_signature, trace
from keras_ctr.export.writing import tables_of
from keras_ctr.features.encoder import canonical_text
from keras_ctr.features.roles import split_state_and_candidates
from keras_ctr.recommend.catalog import Catalog
from keras_ctr.recommend.passed import Passed
from keras_ctr.recommend.ranker import history_of, sources_of
from keras_ctr.recommend.shortlist import NO_ITEM, proposals, shortlist
from keras_ctr.tables import Table

MAX_SHORTLIST = MAX_REQUEST_ROWS // RECOMMEND_USERS_AT_ONCE

# From the users' encoded inputs, and their counts of each item, to each source's scores of the catalog.
Proposer = Callable[[Mapping[str, tf.Tensor], tf.Tensor], dict[str, tf.Tensor]]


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

    Attributes:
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
    ) -> None:
        self.model, self.exclude_seen, self._item = model, exclude_seen, item_columns[0]
        self.schema, self.description = describe(model, item_columns, task=task)
        _, columns = split_state_and_candidates(self.schema, item_columns)
        self.catalog = Catalog(catalog, self.schema, list(dict.fromkeys([self._item, *columns])))
        self.length, self.sources = min(length, len(self.catalog)), list[str]()
        self._propose = (proposer or self._own_sources)(self.catalog)
        self._votes = [] if proposer else [source.vote.value for source in sources_of(model)]
        self._scorer = Scorer(model, self.schema, self.description)
        self._layout = guards.row_layout(self.description.user_columns)
        self._passed = None
        if passed and exclude_seen and passed.user in self.schema:
            self._passed = passed.user, passed.in_catalog(self.catalog)

    def lists(self, users: Table) -> Iterator[Lists]:
        """For a few rows of `users` at a time."""
        for part in user_parts(users, self.description, RECOMMEND_USERS_AT_ONCE):
            results = self._function(*(tf.constant(part[column.input]) for column in self._layout))
            yield Lists(*(result.numpy() for result in results))

    def signature(self, sample: Sample, served: Description, k: int) -> tuple[Signature, list[object]]:
        """`recommend`, which takes the user's columns of the `served` model, and the tables that it reads."""
        layout = guards.row_layout(served.user_columns)

        def top_of(users: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            return {"items": self._lists(users).items[:, :k]}

        def best(*tensors: tf.Tensor) -> tf.Tensor:
            request, _ = guards.guard(layout, tensors, MAX_RECOMMEND_USERS)
            top = in_chunks(top_of, request, RECOMMEND_USERS_AT_ONCE, {"items": tf.int32})
            items = tf.ensure_shape(top["items"], [None, min(k, self.length)])
            return tf.where(items == NO_ITEM, "", tf.gather(self.catalog.ids, tf.maximum(items, 0)))

        users = {column.input: sample.raw[column.name] for column in layout}
        with in_float32(self.model):
            function = trace(best, guards.input_specs(layout), "items")
        expected = function(*map(tf.constant, users.values()))["items"].numpy()
        tables = [self._scorer.encoder, self.catalog.positions, *tables_of(self.model)]
        tables += [self._passed[1].rows] if self._passed else []
        return predict_signature("recommend", function, users, expected), tables

    @cached_property
    def _function(self) -> Any:
        def lists(*tensors: tf.Tensor) -> Lists:
            return self._lists(guards.guard(self._layout, tensors, MAX_RECOMMEND_USERS)[0])

        with in_float32(self.model):
            return tf.function(lists, autograph=False).get_concrete_function(
                *guards.input_specs(self._layout)
            )

    def _lists(self, request: Mapping[str, tf.Tensor]) -> Lists:
        raw = {column.name: request[column.name] for column in self._layout}
        users, shape = self._scorer.encoder(raw), [tf.shape(next(iter(raw.values())))[0], self.length]
        seen = [raw[name] for name in raw if self.schema[name].owner(name) == self._item]
        counts = tf.zeros([shape[0], len(self.catalog)])
        if seen:  # The raw histories, since they may be longer than the model's.
            counts = self.catalog.counts(canonical_text(tf.concat(seen, axis=1)))
        blocked = (counts > 0) & self.exclude_seen
        if self._passed:
            blocked |= self._passed[1].mask(raw[self._passed[0]], len(self.catalog))

        by_source = self._propose(users, counts)
        self.sources = list(by_source)
        chosen = shortlist(
            list(by_source.values()), self._votes or [1.0] * len(by_source), blocked, self.length
        )
        flat = tf.reshape(tf.maximum(chosen.items, 0), [-1])
        paired = self._scorer.encoder(self.catalog.raw(flat), raw, owners_of(shape))
        scores = self._scorer.score_candidates(users, self.catalog.encoded(flat) | paired, shape)
        _, order = tf.math.top_k(tf.where(chosen.items == NO_ITEM, -np.inf, scores), self.length)
        items, scores = (tf.gather(each, order, batch_dims=1) for each in (chosen.items, scores))
        return Lists(items, scores, chosen.by_source)

    def _own_sources(self, catalog: Catalog) -> Proposer:
        item, history = map(self.schema.input_name, (self._item, history_of(self.schema, self._item)))

        def propose(users: Mapping[str, tf.Tensor], counts: tf.Tensor) -> dict[str, tf.Tensor]:
            indices = catalog.encoded(tf.range(len(catalog)))[item]
            return {
                source.name: proposals(tf.gather(source.scores(users[history]), indices, axis=1))
                for source in sources_of(self.model)
            }

        return propose
