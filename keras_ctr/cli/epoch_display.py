"""Training progress on standard error: a line for each epoch, and on a terminal a bar within it."""

from typing import Any

import keras
import rich.console
import rich.progress

from keras_ctr.cli.checkpoint import Progress
from keras_ctr.cli.console import say
from keras_ctr.cli.results import METRIC_NAMES


class EpochDisplay(keras.callbacks.Callback):
    def __init__(self, name: str, progress: Progress) -> None:
        super().__init__()
        self._name, self._progress = name, progress
        console = rich.console.Console(stderr=True)
        self.bar = rich.progress.Progress(console=console, transient=True, disable=not console.is_terminal)
        self._task = self.bar.add_task(name)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._seconds_before = self._progress.seconds
        self.bar.reset(self._task, total=self.params["steps"], description=f"{self._name} epoch {epoch + 1}")

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.bar.update(self._task, completed=batch + 1)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        shown = [metric for metric in ("auc", "log_loss", "rmse") if f"val_{metric}" in logs]
        figures = ", ".join(f"{METRIC_NAMES[metric]} {logs[f'val_{metric}']:.4f}" for metric in shown)
        best = "  best" if self._progress.best_epoch == epoch + 1 else ""
        say(
            f"{self._name} epoch {epoch + 1:2}: loss {logs['loss']:.4f}, validation {figures}, "
            f"rate {logs['learning_rate']:.2g}, {self._progress.seconds - self._seconds_before:.0f} s{best}"
        )
