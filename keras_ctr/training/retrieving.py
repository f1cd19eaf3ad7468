"""Trains a two-tower model to pick each row's item out of the items of its batch."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_ctr.data import make_dataset
from keras_ctr.optimizers import LazyAdam
from keras_ctr.recommending.towers import Towers
from keras_ctr.tables import Source


def softmax_task(
    users: tf.Tensor, items: tf.Tensor, candidate_ids: tf.Tensor, candidate_sampling_probability: tf.Tensor
) -> tf.Tensor:
    """The summed softmax loss over a batch's distinct items. It is called as `tfrs.tasks.Retrieval` is."""
    distinct, own = tf.unique(candidate_ids)
    count = tf.size(distinct)
    vectors = tf.math.unsorted_segment_mean(items, own, count)
    # The chance that an item is among a batch's distinct ones.
    shares = tf.math.unsorted_segment_mean(candidate_sampling_probability, own, count)
    chances = -tf.math.expm1(-shares * tf.cast(tf.size(own), tf.float32))
    logits = tf.matmul(users, vectors, transpose_b=True) - tf.math.log(chances)
    return tf.reduce_sum(tf.nn.sparse_softmax_cross_entropy_with_logits(own, logits))


def fit_towers(
    retriever: keras.Model,
    task: Callable[..., tf.Tensor],
    positives: Source,
    valid: Source | None,
    batch_size: int,
    learning_rate: float,
    seed: int | None,
    **settings: Any,
) -> dict[str, list[float]]:
    """Returns the `loss`, and with `valid` the `val_loss`, of each epoch. `settings` go to Keras's `fit`."""
    towers = Towers(retriever)
    item_input = towers.schema.input_name(towers.item)

    def dataset(table: Source, shuffle: bool) -> tf.data.Dataset:
        rows = make_dataset(table, towers.schema, batch_size=batch_size, shuffle=shuffle, seed=seed)
        return rows.map(lambda inputs: (inputs, inputs[item_input]))

    training_data = dataset(positives, shuffle=True)
    shares = _item_shares(training_data, towers.schema.encoding(towers.item).size)
    vectors = keras.ops.stack([towers.model.output["user"], towers.model.output["item"]], axis=1)
    trainer = keras.Model(retriever.input, vectors, name="retriever")
    trainer.compile(LazyAdam(learning_rate), _RetrievalLoss(task, shares), jit_compile=False)
    validation_data = None if valid is None else dataset(valid, shuffle=False)
    history = trainer.fit(training_data, validation_data=validation_data, shuffle=False, **settings)
    return {name: values for name, values in history.history.items() if name.endswith("loss")}


class _RetrievalLoss(keras.Loss):
    """The task's loss for each row, from item indices and stacked (user, item) vectors."""

    def __init__(self, task: Callable[..., tf.Tensor], shares: np.ndarray) -> None:
        super().__init__(name="retrieval")
        self._task = tf.function(task)  # it needs AutoGraph, which Keras switches off around a loss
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
