"""A two-tower model as one of a recommender's sources."""

from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from keras_ctr.layers.common import Tensor, register
from keras_ctr.models.two_tower import TwoTower
from keras_ctr.recommend.ranker import history_of
from keras_ctr.recommend.sources.base import Interactions, Items, Source
from keras_ctr.retrieval.fitting import fit_towers, retrieval_task
from keras_ctr.retrieval.towers import Towers

_DIMENSIONS, _TEMPERATURE, _LATEST_EVENTS = 64, 0.1, 50
_EPOCHS, _BATCH_SIZE, _LEARNING_RATE = 4, 1024, 0.01
_MOST_EXAMPLES = 1_000_000


@register
class TwoTowerSource(Source):
    """The items whose vectors lie nearest to the history's. TensorFlow Recommenders trains both.

    Args:
        retriever: A `TwoTower` on the item and its history.
    """

    signal_count = 1

    def __init__(self, items: int, retriever: keras.Model, **kwargs: Any) -> None:
        super().__init__(items, **kwargs)
        self.retriever = retriever
        self.vectors = self._table("vectors", (items, _DIMENSIONS))
        self.built = True

    @classmethod
    def for_items(cls, items: Items, name: str) -> Self:
        retrieval_task()  # It says what is missing before anything is counted.
        history = history_of(items.schema, items.column)
        retriever = TwoTower(
            items.schema.only([items.column, *items.schema[history].companions(), history]),
            candidate_columns=[items.column],
            embedding_dim=_DIMENSIONS,
            dropout=0.3,
            temperature=_TEMPERATURE,
            use_recency=True,
            recent_events=_LATEST_EVENTS,
        )
        return cls(items.size, retriever, name=name)

    def fit(self, events: Interactions, items: Items) -> None:
        self.retriever.set_weights(type(self).for_items(items, self.name).retriever.get_weights())
        towers, places = Towers(self.retriever), np.arange(len(events.items))
        item = towers.schema.input_name(towers.item)
        starts = np.searchsorted(events.users, events.users)
        rows = np.random.default_rng(0).permutation(places[places > starts])[:_MOST_EXAMPLES]
        if len(rows):
            firsts = np.maximum(starts[rows], rows - _LATEST_EVENTS)
            width = towers.schema.input_spec(history_of(towers.schema, towers.item))[0][0]
            firsts = np.maximum(firsts, rows - width)

            def examples(targets: Tensor, first: Tensor) -> dict[str, Tensor]:
                window = first[:, None] + tf.range(width, dtype=tf.int64)
                earlier = tf.gather(log, tf.minimum(window, targets[:, None]))
                history = tf.where(window < targets[:, None], earlier, 0)
                return towers.with_blanks(self._inputs(towers, history) | {item: tf.gather(log, targets)})

            log = tf.constant(events.items)
            batches = tf.data.Dataset.from_tensor_slices((rows, firsts)).batch(_BATCH_SIZE).map(examples)
            fit_towers(self.retriever, batches, None, _LEARNING_RATE, epochs=_EPOCHS, verbose=0)
        self.vectors.assign(towers.item_vectors(lambda: {item: tf.range(self.items)}))

    def scores(self, history: Tensor) -> Tensor:
        cosines = _TEMPERATURE * tf.matmul(self._users(history), self.vectors.value, transpose_b=True)
        return tf.maximum(1 + cosines, 0) * tf.cast(history[:, :1] > 0, tf.float32)

    def signals(self, history: Tensor, candidates: Tensor) -> Tensor:
        return tf.matmul(tf.gather(self.vectors.value, candidates), self._users(history)[..., None])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "retriever": keras.saving.serialize_keras_object(self.retriever)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{**config, "retriever": keras.saving.deserialize_keras_object(config["retriever"])})

    def _users(self, history: Tensor) -> Tensor:
        towers = Towers(self.retriever)
        return towers.vectors("user", self._inputs(towers, history))

    @staticmethod
    def _inputs(towers: Towers, history: Tensor) -> dict[str, Tensor]:
        column = history_of(towers.schema, towers.item)
        shape = [None, *towers.schema.input_spec(column)[0]]
        return {towers.schema.input_name(column): tf.ensure_shape(history, shape)}
