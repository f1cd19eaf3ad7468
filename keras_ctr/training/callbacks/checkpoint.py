"""The state of one model's training, in one file that is replaced whole or not at all."""

import json
import os
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_ctr._common.atomic import replacing
from keras_ctr._common.checks import check_format
from keras_ctr.training.callbacks.keep_best import KeepBest
from keras_ctr.training.hardware import Devices

FORMAT_VERSION = 1
_SECONDS_BETWEEN_SAVES = 600
_KEPT = ("best_epoch", "best_score", "stale_epochs")


class Checkpoint(keras.callbacks.Callback):
    """Saves training after each epoch, and every ten minutes within one, and goes on from what it saved.

    Keras's `BackupAndRestore` would forget the best weights. If the file exists, pass this callback's
    `initial_epoch` to `fit`.

    Args:
        path: The file, which is left in place. Under a strategy, only the chief writes it.
        keep_best: The callback whose state is saved beside the weights and the optimizer's.

    Attributes:
        initial_epoch: The number of epochs that the file holds.
        finished: Whether that training had stopped gaining.
    """

    def __init__(self, path: str | os.PathLike[str], keep_best: KeepBest) -> None:
        super().__init__()
        self._path, self._keep_best = Path(path), keep_best
        self._record: dict[str, Any] = {"format_version": FORMAT_VERSION, "epochs": [], "stale_epochs": 0}
        if self._path.exists():
            with np.load(self._path) as stored:
                self._record = json.loads(str(stored["record"]))
            check_format(str(path), self._record["format_version"], FORMAT_VERSION)
        self.initial_epoch = len(self._record["epochs"])
        self.finished = self._record["stale_epochs"] >= keep_best.patience

    def on_train_begin(self, logs: Any = None) -> None:
        self._saved_at = time.monotonic()
        if len(set(Devices.of(self.model).gather(float(self._path.exists())))) > 1:
            raise ValueError(
                f"Only some workers can see {self._path}. To resume, put it on a disk that they share, "
                "or copy the chief's folder to each. To start anew, delete it."
            )
        if self._path.exists():
            self._restore()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES and np.isfinite(logs["loss"]):
            self._save()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._record["epochs"].append({name: float(value) for name, value in logs.items()})
        self._save()

    def on_train_end(self, logs: Any = None) -> None:
        epochs, history = self._record["epochs"], self.model.history
        history.epoch = list(range(len(epochs)))
        history.history = {name: [epoch[name] for epoch in epochs] for name in (epochs or [{}])[0]}

    def _restore(self) -> None:
        variables = self._variables()
        with np.load(self._path) as stored, Devices.of(self.model).scope():
            arrays = [stored[f"arr_{index}"] for index in range(len(stored) - 1)]
            if [array.shape for array in arrays[: len(variables)]] != [tuple(v.shape) for v in variables]:
                raise ValueError(f"{self._path} is the checkpoint of another model. Choose another path.")
            for variable, array in zip(variables, arrays, strict=False):
                variable.assign(array)
        for name in _KEPT:
            setattr(self._keep_best, name, self._record[name])
        self._keep_best.best_weights = arrays[len(variables) :]

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        self._record |= {name: getattr(self._keep_best, name) for name in _KEPT}
        arrays = [*(variable.numpy() for variable in self._variables()), *self._keep_best.best_weights]
        if Devices.of(self.model).is_chief:
            with replacing(self._path) as partial, partial.open("wb") as file:
                np.savez(file, *arrays, record=json.dumps(self._record))

    def _variables(self) -> list[Any]:
        if not self.model.optimizer.built:
            with Devices.of(self.model).scope():
                self.model.optimizer.build(self.model.trainable_variables)
        return [*self.model.weights, *self.model.optimizer.variables]
