"""Watches `fit`: validates, cuts the rate, stops early, keeps the best weights and writes checkpoints."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras

from keras_ctr.cli.checkpoint import Progress, save_checkpoint

RATE_CUT = 0.3
MIN_GAIN = 1e-4
CHECKPOINT_SECONDS = 600


class Supervisor(keras.callbacks.Callback):
    """Keras's own callbacks would do most of this, but forget their state when a run is resumed.

    Args:
        progress: Where training stands. It is updated in place.
        validate: Returns the score to maximise, and the metrics to record.
        patience: Epochs without a gain to stop after.
        checkpoint: Where to save, or None on a worker that does not write.
    """

    def __init__(
        self,
        progress: Progress,
        validate: Callable[[], tuple[float, dict[str, float]]],
        patience: int,
        checkpoint: Path | None,
    ) -> None:
        super().__init__()
        self._progress, self._validate = progress, validate
        self._patience, self._checkpoint = patience, checkpoint
        self._saved_at = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if time.monotonic() - self._saved_at > CHECKPOINT_SECONDS:
            self._save()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        progress, rate = self._progress, self.model.optimizer.learning_rate
        score, metrics = self._validate()
        logs.update(
            {f"val_{name}": value for name, value in metrics.items()}, learning_rate=float(rate.numpy())
        )
        progress.epochs.append({name: float(value) for name, value in logs.items()})
        # Relative, since an RMSE comes in the label's units.
        gained = score - MIN_GAIN * abs(score) > progress.best_score
        progress.stale_epochs = 0 if gained else progress.stale_epochs + 1
        if score > progress.best_score:
            progress.best_epoch, progress.best_score = epoch + 1, score
            progress.best_weights = self.model.get_weights()
        if not gained:
            # Click models overfit within an epoch, so smaller steps start from the best weights.
            self.model.set_weights(progress.best_weights)
            rate.assign(float(rate.numpy()) * RATE_CUT)
        self.model.stop_training = progress.stale_epochs >= self._patience
        self._save()

    def _save(self) -> None:
        self._progress.seconds += time.monotonic() - self._saved_at
        self._saved_at = time.monotonic()
        if self._checkpoint is not None:
            save_checkpoint(self._checkpoint, self._progress, training_variables(self.model))


def training_variables(model: keras.Model) -> list[Any]:
    return [*model.weights, *model.optimizer.variables]
