"""Retrieval and ranking as one graph: from a user to the best items of a catalog."""

import os
from collections.abc import Mapping
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from keras_ctr.data.encoder import canonical_text
from keras_ctr.export import guards
from keras_ctr.export.description import MAX_RECOMMEND_USERS, MAX_REQUEST_ROWS
from keras_ctr.export.payload import user_parts
from keras_ctr.export.precision import in_float32
from keras_ctr.export.samples import take_sample
from keras_ctr.export.saving import describe
from keras_ctr.export.signatures import Scorer, predict_signature, schema_signature, trace
from keras_ctr.export.versions import base_folder
from keras_ctr.export.writing import tables_of, write_version
from keras_ctr.retrieval._tfrs import import_tfrs
from keras_ctr.retrieval.catalog import Catalog
from keras_ctr.retrieval.two_tower import Towers
from keras_ctr.tables import Table

MAX_SHORTLIST = MAX_REQUEST_ROWS // MAX_RECOMMEND_USERS


class Recommender:
    """Finds a shortlist in TensorFlow Recommenders' top-k index, and lets a ranker order it.

    The index holds the item vectors as they are now, so build this after training.

    Args:
        retriever: A trained `TwoTower`.
        catalog: A table with the retriever's candidate columns. Of several rows for one item the last
            counts, so the log itself will do.
        ranker: Any model with the retriever's schema. Without one, the retriever's order stands.
        k: How many items to recommend.
        shortlist: How many items the ranker chooses from.
        exclude_seen: Leave out the items in the user's histories of the item column, including events
            beyond `max_length`.
    """

    def __init__(
        self,
        retriever: keras.Model,
        catalog: Table,
        *,
        ranker: keras.Model | None = None,
        k: int = 10,
        shortlist: int = 100,
        exclude_seen: bool = True,
    ) -> None:
        tfrs = import_tfrs()
        self._towers = Towers(retriever)
        self._has_ranker = ranker is not None
        self._model = retriever if ranker is None else ranker
        self._schema, self._description = describe(self._model, self._towers.item_columns)
        if self._schema != self._towers.schema:
            raise ValueError("The ranker and the retriever have different schemas. Build both from one.")
        shortlist = shortlist if self._has_ranker else k
        if not 1 <= k <= shortlist <= MAX_SHORTLIST:
            raise ValueError(
                f"Got k={k} and shortlist={shortlist}. Pass 1 <= k <= shortlist <= {MAX_SHORTLIST}."
            )
        self._catalog = Catalog(catalog, self._schema, self._towers.item_columns)
        self._k, self._shortlist = min(k, len(self._catalog)), min(shortlist, len(self._catalog))
        self._seen_columns = [
            name
            for name, column in self._schema.items()
            if exclude_seen and column.sequence and column.owner(name) == self._towers.item
        ]
        self._scorer = Scorer(self._model, self._schema, self._description)
        self._layout = guards.row_layout(self._description.user_columns)
        with in_float32(retriever, self._model):
            self._index = tfrs.layers.factorized_top_k.BruteForce()
            items = self._catalog.encoded(tf.range(len(self._catalog)))
            self._index.index(self._towers.vectors("item", items))
            self._function = trace(self._recommend, guards.input_specs(self._layout), "items")

    def recommend(self, users: Table) -> list[list[str]]:
        """Returns the ids of the best items, best first and as text, for each row of `users`.

        A list is shorter than `k` only if the catalog has too few items that the user has not seen.
        """
        parts = user_parts(users, self._description, MAX_RECOMMEND_USERS)
        return [[item.decode() for item in items if item] for part in parts for items in self._run(part)]

    def export(
        self,
        base_path: str | os.PathLike[str],
        *,
        sample: Table | None = None,
        negative_sample_rate: float = 1.0,
    ) -> Path:
        """Exports retriever, catalog and ranker as one version, with the signature `recommend`.

        It also has the signatures that `ctr.export.save` gives the ranker, or without one the retriever.
        The arguments and the result are as there.
        """
        base = base_folder(base_path)
        _, description = describe(self._model, self._towers.item_columns, negative_sample_rate)
        rows = take_sample(sample, self._schema, description)
        users = {column.input: rows.raw[column.name] for column in description.user_columns}
        scorer = Scorer(self._model, self._schema, description)
        with in_float32(self._model):
            signatures = {
                **scorer.signatures(rows),
                "recommend": predict_signature("recommend", self._function, users, self._run(users)),
                "schema": schema_signature(description),
            }
        tables = [scorer.encoder, self._scorer.encoder, self._catalog.positions]
        return write_version(base, signatures, [*tables, *tables_of(self._model, self._towers.model)])

    def _run(self, users: Mapping[str, np.ndarray]) -> np.ndarray:
        return self._function(*(tf.constant(users[column.input]) for column in self._layout))["items"].numpy()

    def _recommend(self, *tensors: tf.Tensor) -> tf.Tensor:
        raw, sizes = guards.guard(self._layout, tensors, MAX_RECOMMEND_USERS)
        users = self._scorer.encoder(raw)
        vectors = self._towers.vectors("user", users)
        positions, usable = self._retrieve(vectors, [raw[name] for name in self._seen_columns])
        if self._has_ranker:
            candidates = self._catalog.encoded(tf.reshape(positions, [-1]))
            scores = self._scorer.score_candidates(users, candidates, [sizes["rows"], self._shortlist])
            positions, usable = _best(scores, positions, usable, self._k)
        return tf.where(usable, tf.gather(self._catalog.ids, positions), "")

    def _retrieve(self, vectors: tf.Tensor, histories: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """Each user's shortlist as catalog positions, and which entries are not mere filling."""
        nothing = tf.fill([tf.shape(vectors)[0], 1], "")
        seen = canonical_text(tf.concat([nothing, *histories], axis=1))
        # Asking for as many more as have been seen leaves enough once those are dropped.
        wanted = tf.minimum(self._shortlist + tf.shape(seen)[1], len(self._catalog))
        scores, positions = self._index(vectors, k=wanted)
        unseen = tf.logical_not(tf.gather(self._catalog.mask(seen), positions, batch_dims=1))
        return _best(scores, positions, unseen, self._shortlist)


def _best(scores: tf.Tensor, positions: tf.Tensor, usable: tf.Tensor, k: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The `k` highest of each row, with usable entries first. Ties keep their order."""
    _, order = tf.math.top_k(tf.where(usable, scores, -np.inf), k)
    return tf.gather(positions, order, batch_dims=1), tf.gather(usable, order, batch_dims=1)
