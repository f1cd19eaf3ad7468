"""Trains a ranker with a softmax over each shortlist."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops
from scipy.special import log_softmax

from keras_ctr._common import messages
from keras_ctr.evaluation.scoring import score
from keras_ctr.features import Schema
from keras_ctr.layers.graph import logit_of, task_of
from keras_ctr.optimizers import LazyAdam
from keras_ctr.options import Fitting
from keras_ctr.recommend.ranker import signals_column
from keras_ctr.recommend.sources.base import Items, Source, Tensor
from keras_ctr.recommend.training_lists import TrainingLists
from keras_ctr.training.callbacks import AverageWeights, KeepBest, ShowProgress

_LISTS_A_STEP, _LEARNING_RATE = 32, 0.003
_FILLING = -1.0  # the label of a place in a list that holds no item
_ANCHOR = 0.05


class ListSoftmax(keras.Loss):
    """The cross-entropy of a softmax over each list of `length` consecutive rows.

        loss = -sum_j y_j log softmax(z)_j / sqrt(sum_j y_j) + anchor * log(mean_j exp(z_j))^2

    A large basket counts for more than a small one, but not in proportion. A softmax leaves each list's level
    free, so the last term holds it where `exp(z)` is an item's chance over that of the list's average item.
    """

    def __init__(self, length: int) -> None:
        super().__init__(name="list_softmax")
        self._length = length

    def call(self, labels: Tensor, logits: Tensor) -> Tensor:
        labels, logits = (ops.reshape(each, (-1, self._length)) for each in (labels, logits))
        logits, taken = ops.where(labels == _FILLING, -1e4, logits), ops.relu(labels)
        level = ops.logsumexp(logits, axis=1)
        surprise = ops.sum(taken * (level[:, None] - logits), axis=1) * ops.rsqrt(ops.sum(taken, axis=1))
        # For each row and not each list, since a model's penalties are set against a loss for each row.
        return (surprise + _ANCHOR * (level - math.log(self._length)) ** 2) / self._length


def fit_ranker(
    ranker: keras.Model,
    lists: TrainingLists,
    sources: Sequence[Source],
    items: Items,
    fitting: Fitting,
    seed: int,
    callbacks: Sequence[keras.callbacks.Callback] = (),
) -> list[dict[str, float]]:
    """Leaves the weights with the least validation loss in the ranker, and returns each epoch's figures."""
    if not isinstance(ranker, keras.Function) or task_of(ranker, None, unclear="binary") != "binary":
        raise ValueError(f"The ranker {ranker.name!r} must be a functional model that ends in a sigmoid.")
    rows, length = _Rows(Schema.from_model(ranker), lists, sources, items), lists.candidates.shape[1]
    logits = keras.Model(ranker.input, ops.reshape(logit_of(ranker.outputs[0]), (-1, 1)), name=ranker.name)
    logits.compile(LazyAdam(fitting.learning_rate or _LEARNING_RATE), ListSoftmax(length), jit_compile=False)
    valid = np.flatnonzero(lists.validates)

    def validate(epoch: int, logs: dict[str, float]) -> None:
        parts = np.array_split(valid, -(-len(valid) // 256))
        scores = np.concatenate([score(logits, rows.inputs(part)) for part in parts]).reshape(-1, length)
        logs |= _validation_figures(np.where(lists.candidates[valid] > 0, scores, -1e4), lists.taken[valid])

    own = [
        AverageWeights(),
        keras.callbacks.LambdaCallback(on_epoch_end=validate),
        KeepBest(fitting.patience),
    ]
    if messages.verbose.get():
        own.append(ShowProgress())
    at_once = max(fitting.batch_size // length, 1) if fitting.batch_size else _LISTS_A_STEP
    dataset = rows.dataset(np.flatnonzero(~lists.validates), at_once, seed)
    history = logits.fit(
        dataset, epochs=fitting.epochs, callbacks=[*own, *callbacks], shuffle=False, verbose=0
    )
    return [
        dict(zip(history.history, epoch, strict=True))
        for epoch in zip(*history.history.values(), strict=True)
    ]


def _validation_figures(logits: np.ndarray, taken: np.ndarray) -> dict[str, float]:
    surprise = -np.sum(taken * log_softmax(logits, axis=1), axis=1) / np.sqrt(taken.sum(axis=1))
    return {"val_loss": float(surprise.mean())}


class _Rows:
    """Training lists as a ranker's encoded rows, which are made a few lists at a time."""

    def __init__(self, schema: Schema, lists: TrainingLists, sources: Sequence[Source], items: Items) -> None:
        self._schema, self._lists, self._items = schema, lists, items
        self._sources = {signals_column(source): source for source in sources}
        self._scales = {source: (source.center.numpy(), source.spread.numpy()) for source in sources}

    def inputs(self, chosen: np.ndarray) -> dict[str, np.ndarray]:
        return {self._schema.input_name(name): self._column(name, chosen) for name in self._schema}

    def dataset(self, chosen: np.ndarray, at_once: int, seed: int) -> tf.data.Dataset:
        random, steps = np.random.default_rng(seed), math.ceil(len(chosen) / at_once)

        def batches() -> Any:
            for part in np.array_split(random.permutation(chosen), steps):
                labels = np.where(self._lists.candidates[part] > 0, self._lists.taken[part], _FILLING)
                yield self.inputs(part), labels.reshape(-1, 1)

        inputs = {name: tf.TensorSpec(each.shape, each.dtype) for name, each in self._schema.inputs().items()}
        dataset = tf.data.Dataset.from_generator(batches, output_signature=(inputs, tf.TensorSpec([None, 1])))
        options = tf.data.Options()
        options.autotune.enabled = False  # It can hold up the end of an epoch for seconds.
        return dataset.apply(tf.data.experimental.assert_cardinality(steps)).with_options(options)

    def _column(self, name: str, chosen: np.ndarray) -> np.ndarray:
        candidates = self._lists.candidates[chosen]
        if name in self._items.encoded:
            return self._items.encoded[name][candidates.ravel()]
        if name in self._lists.users:
            return self._lists.users[name][chosen].repeat(candidates.shape[1], axis=0)
        source = self._sources[name]
        center, spread = self._scales[source]
        signals = self._lists.signals[source.name][chosen].reshape(candidates.size, -1)
        return np.pad((signals - center) / spread, [(0, 0), (0, 1)])
