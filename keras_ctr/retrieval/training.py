"""Trains a two-tower model with the retrieval task of TensorFlow Recommenders."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_ctr.data import make_dataset
from keras_ctr.optimizers import LazyAdam
from keras_ctr.retrieval._tfrs import import_tfrs
from keras_ctr.retrieval.two_tower import Towers
from keras_ctr.tables import Source, Table, open_table
from keras_ctr.training.callbacks import KeepBest

_PATIENCE = 2


def fit(
    retriever: keras.Model,
    log: Table,
    *,
    label: str | None = None,
    valid: Table | None = None,
    epochs: int = 10,
    batch_size: int = 512,
    learning_rate: float = 0.01,
    seed: int | None = None,
    verbose: int | str = "auto",
) -> dict[str, list[float]]:
    """Trains a `TwoTower` to pick each row's item out of the items of its batch.

    The loss is `tfrs.tasks.Retrieval`'s softmax. It is corrected for how often each item occurs, because
    popular items serve as negatives more often, and a row's own item never counts as its negative.

    Args:
        retriever: A `TwoTower` model. Its weights change in place.
        log: Rows with the schema's columns.
        label: A binary column: only rows where it is 1 are used. By default every row is a positive.
        valid: Rows like `log`. With them, training stops when their loss does not improve, and the best
            weights are kept.
        epochs: The most passes over `log`.
        batch_size: Rows a step. Each row has the others as its negatives.
        learning_rate: For `LazyAdam`.
        seed: Seeds the shuffling.
        verbose: As in Keras's `fit`.

    Returns:
        The `loss`, and with `valid` the `val_loss`, of each epoch.
    """
    task = import_tfrs().tasks.Retrieval(remove_accidental_hits=True)
    towers = Towers(retriever)
    if batch_size < 2:
        raise ValueError(
            f"batch_size is {batch_size}, but a row needs others as its negatives. Pass 512, say."
        )
    item_input = towers.schema.input_name(towers.item)

    def dataset(table: Table, shuffle: bool) -> tf.data.Dataset:
        rows = make_dataset(
            _positives(table, label), towers.schema, batch_size=batch_size, shuffle=shuffle, seed=seed
        )
        return rows.map(lambda inputs: (inputs, inputs[item_input]))

    training_data = dataset(log, shuffle=True)
    shares = _item_shares(training_data, towers.schema.encoding(towers.item).size)
    vectors = keras.ops.stack([towers.model.output["user"], towers.model.output["item"]], axis=1)
    trainer = keras.Model(retriever.input, vectors)
    trainer.compile(LazyAdam(learning_rate), _RetrievalLoss(task, shares), jit_compile=False)
    history = trainer.fit(
        training_data,
        validation_data=None if valid is None else dataset(valid, shuffle=False),
        callbacks=[] if valid is None else [KeepBest(_PATIENCE, rate_cut=None)],
        epochs=epochs,
        shuffle=False,
        verbose=verbose,
    )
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


def _positives(table: Table, label: str | None) -> Source:
    source = open_table(table)
    if label is None:
        return source
    clicked = np.concatenate([batch.labels(label) > 0 for batch in source.batches([label])])
    if not clicked.any():
        raise ValueError(
            f"Column {label!r} of {source.name} is never 1, and a retriever learns from clicks only."
        )
    return source.subset(lambda rows: clicked[rows])


def _item_shares(dataset: tf.data.Dataset, size: int) -> np.ndarray:
    counts = np.ones(size)  # so that an item which only validation holds has a share too
    for _, items in dataset:
        np.add.at(counts, items.numpy(), 1)
    return counts / counts.sum()
