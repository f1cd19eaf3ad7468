"""Trains a two-tower model with the retrieval task of TensorFlow Recommenders."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_ctr.optimizers import LazyAdam
from keras_ctr.retrieval._tfrs import import_tfrs
from keras_ctr.retrieval.towers import Towers


def retrieval_task() -> Any:
    return import_tfrs().tasks.Retrieval(remove_accidental_hits=True)


def fit_towers(
    retriever: keras.Model,
    positives: tf.data.Dataset,
    valid: tf.data.Dataset | None,
    learning_rate: float,
    **settings: Any,
) -> dict[str, list[float]]:
    """Returns the `loss`, and with `valid` the `val_loss`, of each epoch. `settings` go to Keras's `fit`."""
    towers = Towers(retriever)
    item_input = towers.schema.input_name(towers.item)
    training_data, validation_data = (
        None if rows is None else rows.map(lambda inputs: (inputs, inputs[item_input]))
        for rows in (positives, valid)
    )
    shares = _item_shares(training_data, towers.schema.encoding(towers.item).size)
    vectors = keras.ops.stack([towers.model.output["user"], towers.model.output["item"]], axis=1)
    trainer = keras.Model(retriever.input, vectors, name="retriever")
    trainer.compile(LazyAdam(learning_rate), _RetrievalLoss(shares), jit_compile=False)
    history = trainer.fit(training_data, validation_data=validation_data, shuffle=False, **settings)
    return {name: values for name, values in history.history.items() if name.endswith("loss")}


class _RetrievalLoss(keras.Loss):
    """The task's loss for each row, from item indices and stacked (user, item) vectors."""

    def __init__(self, shares: np.ndarray) -> None:
        super().__init__(name="retrieval")
        self._task = tf.function(
            retrieval_task()
        )  # it needs AutoGraph, which Keras switches off around a loss
        self._shares = tf.constant(shares, tf.float32)

    def __call__(self, items: tf.Tensor, vectors: tf.Tensor, sample_weight: Any = None) -> tf.Tensor:
        # Not `call`, which is handed the indices as float32 and so rounded beyond 16 million.
        total = self._task(
            vectors[:, 0],
            vectors[:, 1],
            candidate_ids=items,
            candidate_sampling_probability=tf.gather(self._shares, items),
        )
        return total / tf.cast(tf.size(items), total.dtype)


def _item_shares(dataset: tf.data.Dataset, size: int) -> np.ndarray:
    counts = np.ones(size)  # so that an item which only validation holds has a share too
    for _, items in dataset:
        np.add.at(counts, items.numpy(), 1)
    return counts / counts.sum()
