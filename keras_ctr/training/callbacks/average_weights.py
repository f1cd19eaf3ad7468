"""A moving average of a model's weights."""

from typing import Any

import keras
import numpy as np

_SAMPLES_PER_SPAN = 16
_NUMBERS_PER_STEP = 50_000
_STEPS_IF_UNKNOWN = 1000


class AverageWeights(keras.callbacks.Callback):
    """Puts a moving average of the weights in the model at the end of each epoch.

    The callbacks after it judge and save the average, and it is what training leaves behind. The next epoch
    goes on from the weights themselves, unless a callback has set others. Unlike Keras's `use_ema`, it also
    averages the statistics of Dice and batch normalisation, and a step costs the same whatever the size
    of the tables: the larger the model, the less often its weights are read.

    Args:
        epochs: The span of the average. Early in training it is the last quarter of the steps so far.
    """

    def __init__(self, epochs: float = 1.0) -> None:
        super().__init__()
        if not epochs > 0:
            raise ValueError(f"`epochs` must be above 0, but got {epochs!r}.")
        self.epochs = epochs

    def on_train_begin(self, logs: Any = None) -> None:
        self._span = self.epochs * (self.params.get("steps") or _STEPS_IF_UNKNOWN)
        self._every = max(self._span // _SAMPLES_PER_SPAN, self.model.count_params() // _NUMBERS_PER_STEP, 1)
        self._average: list[np.ndarray] = []
        self._latest: list[np.ndarray] = []
        self._steps = self._read_at = 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._steps_before = self._steps
        if self._latest:
            now = self._weights()
            if all(map(np.array_equal, now, self._average)):
                self.model.set_weights(self._latest)
            self._average, self._latest = [np.array(weight) for weight in now], []

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._steps = self._steps_before + batch + 1
        if self._steps - self._read_at >= self._every:
            self._add(self._weights())

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._latest = self._weights()
        self._add(self._latest)
        self.model.set_weights(self._average)

    def on_train_end(self, logs: Any = None) -> None:
        self._average = self._latest = []

    def _weights(self) -> list[np.ndarray]:
        """Read-only, which spares the second copy of each table that `get_weights` makes."""
        return [np.asarray(keras.ops.convert_to_tensor(weight.value)) for weight in self.model.weights]

    def _add(self, weights: list[np.ndarray]) -> None:
        kept = (self._read_at / self._steps) ** 3
        kept = min(kept, float(np.exp((self._read_at - self._steps) / self._span)))
        self._read_at = self._steps
        self._average = self._average or [np.array(weight) for weight in weights]
        for average, weight in zip(self._average, weights, strict=True):
            if average.dtype.kind == "f":  # In place, since a table may take gigabytes.
                average -= weight
                average *= kept
                average += weight
            else:
                average[...] = weight
