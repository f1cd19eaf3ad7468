"""Early stopping that keeps the best weights."""

import math
import warnings
from typing import Any

import keras
import numpy as np

from keras_ctr._common.checks import whole_number

# Relative, since an RMSE comes in the label's units.
MIN_GAIN = 1e-4
_SIGNS = {"val_merit": 1, "val_auc": 1, "val_rmse": -1, "val_loss": -1}


class KeepBest(keras.callbacks.Callback):
    """Stops training when validation stops gaining, and leaves the best weights in the model.

    It follows the first of `val_merit`, `val_auc`, `val_rmse` and `val_loss` that is logged. A gain is a
    change of 0.01% for the better. After an epoch without one, training returns to the best weights, because
    click models overfit within an epoch, and goes on in smaller steps. A loss that is not finite stops
    training at once.

    Args:
        patience: Stop after this many epochs in a row without a gain.
        rate_cut: The factor on the learning rate after such an epoch. With None, or with a schedule for
            the rate, training goes on as it is.

    Attributes:
        best_epoch: The epoch whose weights are kept, counted from 1.
    """

    def __init__(self, patience: int = 2, rate_cut: float | None = 0.3) -> None:
        super().__init__()
        self.patience, self.rate_cut = whole_number("patience", patience), rate_cut
        self.on_train_begin()

    def on_train_begin(self, logs: Any = None) -> None:
        self.best_epoch, self.best_score, self.stale_epochs = 0, -math.inf, 0
        self.best_weights: list[np.ndarray] = []

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not math.isfinite(logs["loss"]):
            self.model.stop_training = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        optimizer = self.model.optimizer
        logs["learning_rate"] = float(keras.ops.convert_to_numpy(optimizer.learning_rate))
        if (name := next((name for name in _SIGNS if name in logs), None)) is None:
            raise ValueError(
                "KeepBest has no validation score to follow. Put ctr.callbacks.Validate before it."
            )
        score = _SIGNS[name] * logs[name]
        if not math.isfinite(score + logs["loss"]):
            self._give_up(epoch)
            return
        gained = score - MIN_GAIN * abs(score) > self.best_score
        self.record(epoch, score > self.best_score, gained)
        self.best_score = max(score, self.best_score)
        if not gained and self.rate_cut and isinstance(optimizer.learning_rate, keras.Variable):
            self.model.set_weights(self.best_weights)
            optimizer.learning_rate.assign(logs["learning_rate"] * self.rate_cut)

    def on_train_end(self, logs: Any = None) -> None:
        if self.best_weights:
            self.model.set_weights(self.best_weights)

    def record(self, epoch: int, is_best: bool, gained: bool) -> None:
        self.stale_epochs = 0 if gained else self.stale_epochs + 1
        if is_best:
            self.best_epoch, self.best_weights = epoch + 1, self.model.get_weights()
        if self.stale_epochs >= self.patience:
            self.model.stop_training = True

    def _give_up(self, epoch: int) -> None:
        message = f"Training diverged in epoch {epoch + 1}: the loss or a score is not finite."
        if not self.best_weights:
            raise ValueError(f"{message} Build the model again, and train it with a lower learning rate.")
        warnings.warn(f"{message} The weights of epoch {self.best_epoch} are kept.", stacklevel=2)
        self.stale_epochs, self.model.stop_training = self.patience, True
