"""Exact metrics on held-out rows, after each epoch."""

import dataclasses
import math
from typing import Any

import keras
import numpy as np

from keras_ctr import distribute
from keras_ctr.data.pipeline import ExtraInputs, encoded_dataset
from keras_ctr.evaluation.metrics import check_measurable, joint_merit, summarize
from keras_ctr.evaluation.outcomes import Outcomes, as_probabilities, label_task
from keras_ctr.evaluation.scoring import by_output, score
from keras_ctr.features import Schema
from keras_ctr.features.reading import rows_per_batch
from keras_ctr.layers.graph import tasks_of
from keras_ctr.tables import Table, open_table
from keras_ctr.tables.labels import Labels, Targets, Tasks, by_label
from keras_ctr.training.hardware import Devices

_ROWS_AT_ONCE = 65_536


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
    """

    def __init__(
        self,
        table: Table,
        *,
        label: Labels,
        weight: str | None = None,
        task: Tasks = None,
        adapted: bool = False,
    ) -> None:
        super().__init__()
        self._table, self._label, self._weight, self._task = table, label, weight, task
        self._adapted = adapted
        self._scorer: Any = None
        self.extra: ExtraInputs | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        self._tasks, schema = (
            tasks_of(self.model, by_label(self._label, self._task)),
            Schema.from_model(self.model),
        )
        targets = Targets({label: label_task(task) for label, task in self._tasks.items()}, self._weight)
        rows = min(_ROWS_AT_ONCE, rows_per_batch(schema))
        self._rows = encoded_dataset(
            open_table(self._table), schema, targets, rows, extra=self.extra, for_training=self._adapted
        )
        batches = (batch[1:] for batch in self._rows.as_numpy_iterator())
        facts = keras.tree.map_structure(lambda *parts: np.concatenate(parts).ravel(), *batches)
        self._outcomes = {}
        for label, task in self._tasks.items():
            labels, *weights = (fact[label] if len(self._tasks) > 1 else fact for fact in facts)
            self._outcomes[label] = Outcomes(labels, labels, *weights)
            check_measurable(self._outcomes[label], label_task(task), label, self._weight)
        self._scorer = None
        self._encodings = {schema.input_name(name): schema.encoding(name) for name in schema}

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        model, batches = self._local(), self._rows.as_numpy_iterator()
        scores = np.concatenate([score(model, self._inputs(batch[0])) for batch in batches])
        finite, several = np.isfinite(scores).all(), len(self._tasks) > 1
        outcomes: dict[str, Outcomes] = {}
        figures: dict[str, float] = {}
        for label, of_label in by_output(model, np.nan_to_num(scores), self._tasks).items():
            rows = dataclasses.replace(
                self._outcomes[label], scores=as_probabilities(of_label, self._tasks[label])
            )
            outcomes[label] = rows.take(np.flatnonzero(rows.weights)) if several else rows  # type: ignore[arg-type]
            metrics, prefix = summarize(outcomes[label], self._tasks[label]), f"{label}_" * several
            figures |= {
                prefix + name: metrics[name] for name in ("auc", "log_loss", "rmse") if name in metrics
            }
        figures |= {"merit": joint_merit(outcomes, self._tasks)} if several else {}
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
