"""Exact metrics on held-out rows, after each epoch."""

import math
from typing import Any

import keras
import numpy as np

from keras_ctr import distribute
from keras_ctr.data import make_dataset
from keras_ctr.evaluation.metrics import Outcomes, as_probabilities, check_measurable, label_task, summarize
from keras_ctr.evaluation.scoring import score
from keras_ctr.features import Schema
from keras_ctr.layers.graph import task_of
from keras_ctr.tables import Table
from keras_ctr.training.hardware import Devices

_ROWS_AT_ONCE = 65_536


class Validate(keras.callbacks.Callback):
    """Logs the exact `val_auc` and `val_log_loss`, or `val_rmse`, of the weights now in the model.

    Keras's own AUC is approximate, and its `val_loss` holds penalties and comes before any averaging.

    Args:
        table: Held-out rows, which are read and encoded once.
        label: The column of observed outcomes.
        weight: A column of row weights.
        task: As for `evaluate`.
        adapted: Whether `adapt` saw these rows. Their own labels are then left out of their rates.
    """

    def __init__(
        self,
        table: Table,
        *,
        label: str,
        weight: str | None = None,
        task: str | None = None,
        adapted: bool = False,
    ) -> None:
        super().__init__()
        self._table, self._label, self._weight, self._task = table, label, weight, task
        self._adapted = adapted
        self._scorer: Any = None

    def on_train_begin(self, logs: Any = None) -> None:
        self._meaning = task_of(self.model, self._task)
        task, schema = label_task(self._meaning), Schema.from_model(self.model)
        self._rows = make_dataset(
            self._table, schema, label=self._label, weight=self._weight, task=task, batch_size=_ROWS_AT_ONCE
        )
        facts = zip(*(batch[1:] for batch in self._rows.as_numpy_iterator()), strict=True)
        self._labels, *self._weights = (np.concatenate(parts).ravel() for parts in facts)
        check_measurable(
            Outcomes(self._labels, self._labels, *self._weights), task, self._label, self._weight
        )
        self._scorer, self._encodings = (
            None,
            {schema.input_name(name): schema.encoding(name) for name in schema},
        )

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        model, batches = self._local(), self._rows.as_numpy_iterator()
        scores = np.concatenate([score(model, self._inputs(batch[0])) for batch in batches])
        finite = np.isfinite(scores).all()
        scores = as_probabilities(np.nan_to_num(scores), self._meaning)
        metrics = summarize(Outcomes(self._labels, scores, *self._weights), self._meaning)
        for name in ("auc", "log_loss", "rmse"):
            if name in metrics:
                logs[f"val_{name}"] = Devices.of(self.model).gather(metrics[name] if finite else math.nan)[0]

    def _inputs(self, encoded: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return (
            {name: self._encodings[name].held_out(encoded[name]) for name in encoded}
            if self._adapted
            else encoded
        )

    def _local(self) -> keras.Model:
        if Devices.of(self.model).strategy is None:
            return self.model
        self._scorer = self._scorer or distribute.local_copy(self.model)
        self._scorer.set_weights(self.model.get_weights())
        return self._scorer
