"""Retrieval and ranking as one graph, for Python and for an export alike."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_ctr.data.encoder import canonical_text
from keras_ctr.export import guards
from keras_ctr.export.description import MAX_RECOMMEND_USERS, MAX_REQUEST_ROWS
from keras_ctr.export.payload import user_parts
from keras_ctr.export.precision import in_float32
from keras_ctr.export.samples import Sample
from keras_ctr.export.saving import describe
from keras_ctr.export.signatures import Scorer, Signature, owners_of, predict_signature, trace
from keras_ctr.export.writing import tables_of
from keras_ctr.features.roles import split_state_and_candidates
from keras_ctr.recommending.catalog import Catalog
from keras_ctr.recommending.towers import Towers
from keras_ctr.tables import Table

MAX_SHORTLIST = MAX_REQUEST_ROWS // MAX_RECOMMEND_USERS
# Added to a retriever's logit for each doubling of an item's count in the history, where repeats are allowed.
SEEN_BONUS = 3.0


class Shortlists(NamedTuple):
    """Matrices with a row a user, in the retriever's order."""

    positions: Any  # in the catalog
    usable: Any  # false for mere filling
    retrieved: Any  # the retriever's scores
    ranked: Any  # the ranker's, or the retriever's again

    def best(self, scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The positions of each user's `k` highest, with -1 as filling, and their scores."""
        order = np.argsort(-np.where(self.usable, scores, -np.inf), axis=1, kind="stable")[:, :k]
        positions = np.where(self.usable, self.positions, -1)
        return np.take_along_axis(positions, order, 1), np.take_along_axis(scores, order, 1)


class Shortlister:
    """See `Recommender`. Without a retriever, the shortlist is the catalog's first `length` items.

    Args:
        item_columns: The item's id, and then the columns that describe it.
        seen_bonus: Helps the user's own items into the shortlist.
    """

    def __init__(
        self,
        retriever: keras.Model | None,
        ranker: keras.Model | None,
        catalog: Table,
        item_columns: Sequence[str],
        length: int,
        exclude_seen: bool,
        seen_bonus: float = 0.0,
        task: str | None = None,
    ) -> None:
        self._towers = None if retriever is None else Towers(retriever)
        self.retrieves = retriever is not None
        self._ranker, self.model = ranker, retriever if ranker is None else ranker
        self.schema, self.description = describe(self.model, item_columns, task=task)
        if self._towers and not self._towers.schema.is_within(self.schema):
            raise ValueError("The ranker and the retriever have different schemas. Build both from one.")
        item, (_, columns) = item_columns[0], split_state_and_candidates(self.schema, item_columns)
        self.catalog = Catalog(catalog, self.schema, list(dict.fromkeys([item, *columns])))
        self.length, self.exclude_seen, self._bonus = min(length, len(self.catalog)), exclude_seen, seen_bonus
        self._seen = [n for n, column in self.schema.items() if column.sequence and column.owner(n) == item]
        self._scorer = Scorer(self.model, self.schema, self.description)
        self._layout = guards.row_layout(self.description.user_columns)
        self._models = [model for model in (retriever, ranker) if model is not None]
        if self._towers:
            with in_float32(*self._models):
                vectors = self._towers.item_vectors(self.catalog)
            self._vectors = tf.Variable(vectors, trainable=False)

    def lists(self, users: Table) -> Iterator[Shortlists]:
        """For a few rows of `users` at a time."""
        for part in user_parts(users, self.description, MAX_RECOMMEND_USERS):
            results = self._function(*(tf.constant(part[column.input]) for column in self._layout))
            yield Shortlists(*(result.numpy() for result in results))

    def signature(self, sample: Sample, k: int) -> tuple[Signature, list[object]]:
        """`recommend`, and the lookup tables that it reads."""

        def best(*tensors: tf.Tensor) -> tf.Tensor:
            lists = Shortlists(*self._function(*tensors))
            _, order = tf.math.top_k(tf.where(lists.usable, lists.ranked, -np.inf), min(k, self.length))
            positions, usable = (tf.gather(each, order, batch_dims=1) for each in lists[:2])
            return tf.where(usable, tf.gather(self.catalog.ids, positions), "")

        users = {column.input: sample.raw[column.name] for column in self._layout}
        function = trace(best, guards.input_specs(self._layout), "items")
        expected = function(*map(tf.constant, users.values()))["items"].numpy()
        tables = [self._scorer.encoder, self.catalog.positions, *tables_of(*self._models)]
        return predict_signature("recommend", function, users, expected), tables

    @cached_property
    def _function(self) -> Any:
        with in_float32(*self._models):
            traced = tf.function(self._shortlists, autograph=False)
            return traced.get_concrete_function(*guards.input_specs(self._layout))

    def _shortlists(self, *tensors: tf.Tensor) -> tuple[tf.Tensor, ...]:
        raw, sizes = guards.guard(self._layout, tensors, MAX_RECOMMEND_USERS)
        users, shape = self._scorer.encoder(raw), [sizes["rows"], self.length]
        scores = tf.zeros([shape[0], len(self.catalog)])
        if self._towers:
            scores = tf.matmul(self._towers.vectors("user", users), self._vectors, transpose_b=True)
        wanted = scores
        if self._seen and (self.exclude_seen or self._bonus):
            counts = self.catalog.counts(
                canonical_text(tf.concat([raw[name] for name in self._seen], axis=1))
            )
            bonus = self._bonus / np.log(2) * tf.math.log1p(counts)
            wanted = tf.where(counts > 0, -np.inf, scores) if self.exclude_seen else scores + bonus
        best, positions = tf.math.top_k(wanted, self.length)
        retrieved = ranked = tf.gather(scores, positions, batch_dims=1)
        if self._ranker is not None:
            flat = tf.reshape(positions, [-1])
            paired = self._scorer.encoder(self.catalog.raw(flat), raw, owners_of(shape))
            ranked = self._scorer.score_candidates(users, self.catalog.encoded(flat) | paired, shape)
        return positions, best > -np.inf, retrieved, ranked
