"""Reads each tower's vectors from a two-tower model."""

from collections.abc import Callable, Mapping

import keras
import tensorflow as tf

from keras_ctr._cpu.known_gradients import run_forward
from keras_ctr.export.precision import in_float32
from keras_ctr.features import Schema
from keras_ctr.features.roles import check_two_sided
from keras_ctr.features.tracing import traced
from keras_ctr.layers.graph import candidate_columns_of
from keras_ctr.recommend.catalog import Catalog
from keras_ctr.recommend.lister import Proposer


class Towers:
    """The parts of a `TwoTower` model.

    Attributes:
        model: Gives both vectors from the retriever's own weights, as `{"user": ..., "item": ...}`.
    """

    def __init__(self, retriever: keras.Model) -> None:
        by_name = {layer.name: layer for layer in getattr(retriever, "layers", ())}
        if not {"user_vector", "item_vector", "candidate_fields"} <= by_name.keys():
            raise ValueError(
                f"{getattr(retriever, 'name', retriever)!r} is not a two-tower model. Build one with "
                "ctr.retrieval.TwoTower, or name your own model's layers 'user_vector', 'item_vector' and "
                "'candidate_fields' (the StackFields of the item's columns)."
            )
        self.schema = Schema.from_model(retriever)
        self.item_columns: list[str] = list(candidate_columns_of(retriever))
        check_two_sided(self.schema, self.item_columns)
        self.item = self.item_columns[0]
        vectors = {side: by_name[f"{side}_vector"].output for side in ("user", "item")}
        self.model = keras.Model(retriever.input, vectors)

    def vectors(self, side: str, encoded: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """The "user" or "item" vectors, from that side's encoded inputs alone."""
        inputs = self.with_blanks(encoded)
        return tf.cast(run_forward(self.model, lambda: self.model(inputs, training=False))[side], tf.float32)

    def with_blanks(self, encoded: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """All the model's inputs, with zeros for those that `encoded` lacks."""
        rows = tf.shape(next(iter(encoded.values())))[0]
        return {
            symbol.name: encoded[symbol.name]
            if symbol.name in encoded
            else tf.zeros([rows, *(size or 1 for size in symbol.shape[1:])], symbol.dtype)
            for symbol in self.model.inputs
        }

    def item_vectors(self, encoded: Callable[[], Mapping[str, tf.Tensor]]) -> tf.Tensor:
        """Traced, so that the user's tower is left out. Its empty histories would fill the memory."""
        with in_float32(self.model):
            return traced(lambda: self.vectors("item", encoded()))()

    def proposer(self, catalog: Catalog) -> Proposer:
        """The towers as a `Lister`'s only source, with the item vectors as they are now."""
        vectors = tf.Variable(
            self.item_vectors(lambda: catalog.encoded(tf.range(len(catalog)))), trainable=False
        )

        def propose(users: Mapping[str, tf.Tensor], counts: tf.Tensor) -> dict[str, tf.Tensor]:
            with in_float32(self.model):
                return {"two_tower": tf.matmul(self.vectors("user", users), vectors, transpose_b=True)}

        return propose
