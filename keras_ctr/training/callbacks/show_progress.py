"""Training progress on standard error."""

import time
from typing import Any

import keras
import rich.console
import rich.progress

from keras_ctr._common.messages import say
from keras_ctr.evaluation.results import METRIC_NAMES


class ShowProgress(keras.callbacks.Callback):
    """Prints a line for each epoch on standard error, and on a terminal a bar within the epoch."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._started, self._title = time.monotonic(), f"{self.model.name} epoch {epoch + 1:2}"
        console = rich.console.Console(stderr=True)
        self.bar = rich.progress.Progress(console=console, transient=True, disable=not console.is_terminal)
        self._task = self.bar.add_task(self._title, total=self.params["steps"])
        self.bar.start()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.bar.update(self._task, completed=batch + 1)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.on_train_end()
        figures = [f"loss {logs['loss']:.4f}"]
        joint = {} if "val_log_loss" in logs else {"merit": "merit"}  # With one label it tells nothing more.
        for metric, name in {**METRIC_NAMES, **joint, "loss": "loss"}.items():
            for key in (key for key in logs if key.startswith("val_") and key.endswith(f"_{metric}")):
                if not key.endswith("log_loss") or metric == "log_loss":
                    label = key.removeprefix("val").removesuffix(f"_{metric}").replace("_", " ", 1)
                    figures.append(f"validation{label} {name} {logs[key]:.4f}")
        if "learning_rate" in logs:
            figures.append(f"rate {logs['learning_rate']:.2g}")
        say(f"{self._title}: {', '.join(figures)}, {time.monotonic() - self._started:.0f} s")

    def on_train_end(self, logs: Any = None) -> None:
        if hasattr(self, "bar") and not self.bar.disable:
            self.bar.stop()
