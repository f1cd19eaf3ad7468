"""Exact metrics on held-out rows, after each epoch."""

import dataclasses
import math
from typing import Any

import keras
import numpy as np

from keras_ctr import distribute
from keras_ctr.data.encoded_rows import EncodedRows, encode_rows
from keras_ctr.evaluation.metrics import check_measurable, joint_score, summarize
from keras_ctr.evaluation.outcomes import label_task, observed, with_scores
from keras_ctr.evaluation.scoring import score_batches
from keras_ctr.features import Schema
from keras_ctr.layers.graph import tasks_of
from keras_ctr.tables import Table, open_table
from keras_ctr.tables.labels import Labels, Tasks, by_label
from keras_ctr.training.hardware import Devices


class Validate(keras.callbacks.Callback):
    """Logs the exact `val_auc` and `val_log_loss`, or `val_rmse`, of the weights now in the model.

    Keras's own AUC is approximate, and its `val_loss` holds penalties and comes before any averaging.
    Several labels each get theirs, as in `val_bought_auc`. `val_merit` is then the mean of their AUCs, with
    the share of variance explained for a regression.

    Args:
        table: Held-out rows, which are read and encoded once.
        label: The column of observed outcomes.
        weight: A column of row weights.
        task: As for `evaluate`.
        adapted: Whether `adapt` saw these rows. Their own labels are then left out of their rates.
        by_loss: For one binary label, log minus the log loss as `val_merit`, which `KeepBest` then follows.
    """

    def __init__(
        self,
        table: Table | EncodedRows,
        *,
        label: Labels,
        weight: str | None = None,
        task: Tasks = None,
        adapted: bool = False,
        by_loss: bool = False,
    ) -> None:
        super().__init__()
        self._table, self._label, self._weight, self._task = table, label, weight, task
        self._adapted, self._by_loss = adapted, by_loss
        self._scorer: Any = None

    def on_train_begin(self, logs: Any = None) -> None:
        self._tasks = tasks_of(self.model, by_label(self._label, self._task))
        schema, tasks = Schema.from_model(self.model), {n: label_task(t) for n, t in self._tasks.items()}
        if isinstance(self._table, EncodedRows):
            self._rows = self._table
        else:
            self._rows = encode_rows(
                open_table(self._table), schema, tasks, self._weight, adapted=self._adapted
            )
        # An epoch's figures need no groups or lists, whose metrics would take longer than the rest.
        self._outcomes = {
            n: dataclasses.replace(o, groups=None, lists=None) for n, o in observed(self._rows).items()
        }
        for label, task in tasks.items():
            check_measurable(self._outcomes[label].labelled(), task, label, self._weight)
        self._scorer = None
        self._encodings = {schema.input_name(name): schema.encoding(name) for name in schema}

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        model = self._local()
        scores = score_batches(model, (self._inputs(batch.inputs) for batch in self._rows))
        finite, several = np.isfinite(scores).all(), len(self._tasks) > 1
        outcomes = with_scores(self._outcomes, model, np.nan_to_num(scores), self._tasks)
        figures: dict[str, float] = {}
        for label, rows in outcomes.items():
            metrics, prefix = summarize(rows, self._tasks[label]), f"{label}_" if several else ""
            figures |= {
                prefix + name: metrics[name] for name in ("auc", "log_loss", "rmse") if name in metrics
            }
        if several:
            figures["merit"] = joint_score(outcomes, self._tasks)
        elif self._by_loss and "log_loss" in figures:
            figures["merit"] = -figures["log_loss"]
        for name, figure in figures.items():
            logs[f"val_{name}"] = Devices.of(self.model).gather(figure if finite else math.nan)[0]

    def _inputs(self, encoded: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        adapted = self._encodings if self._adapted else {}
        return encoded | {name: encoding.held_out(encoded[name]) for name, encoding in adapted.items()}

    def _local(self) -> keras.Model:
        if Devices.of(self.model).strategy is None:
            return self.model
        self._scorer = self._scorer or distribute.local_copy(self.model)
        self._scorer.set_weights(self.model.get_weights())
        return self._scorer
