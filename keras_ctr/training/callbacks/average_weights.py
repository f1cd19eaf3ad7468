"""A moving average of a model's weights."""

import zlib
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_ctr.training.callbacks._pieces import pieces

_SAMPLES_PER_SPAN = 16
_NUMBERS_PER_STEP, _WEIGHTS_PER_STEP = 50_000, 2
_STEPS_IF_UNKNOWN = 1000


class AverageWeights(keras.callbacks.Callback):
    """Puts a moving average of the weights in the model at the end of each epoch.

    Later callbacks validate and save the average, and it is what training leaves behind. The next epoch
    goes on from the weights themselves, unless a callback has set others. Unlike Keras's `use_ema`, it also
    averages the statistics of Dice and batch normalisation, and it stays cheap whatever the size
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
        cost = max(
            self.model.count_params() // _NUMBERS_PER_STEP, len(self.model.weights) // _WEIGHTS_PER_STEP
        )
        self._every = max(self._span // _SAMPLES_PER_SPAN, cost, 1)
        # The one copy of the weights: their average during an epoch, and themselves between epochs.
        self._spare = [np.zeros(weight.shape, weight.dtype) for weight in self.model.weights]
        self._left_in_model: list[int] = []
        self._steps = self._read_at = 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._steps_before = self._steps
        if self._left_in_model:
            untouched = self._left_in_model == [zlib.crc32(now.tobytes()) for _, now, _ in self._pieces()]
            for spare, now, write in self._pieces():
                if untouched:
                    write(spare.copy())  # A backend may keep the array that it is given.
                spare[...] = now

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._steps = self._steps_before + batch + 1
        if self._steps - self._read_at >= self._every:
            kept = self._share_kept()
            for average, now, _ in self._pieces():
                average[...] = _mixed(average, now, kept)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        kept, self._left_in_model = self._share_kept(), []
        for spare, now, write in self._pieces():
            write(average := _mixed(spare, now, kept))
            self._left_in_model.append(zlib.crc32(average.tobytes()))
            spare[...] = now

    def on_train_end(self, logs: Any = None) -> None:
        self._spare = []

    def _share_kept(self) -> float:
        """How much of the average outlasts a reading of the weights now."""
        last, self._read_at = self._read_at, self._steps
        return min((last / self._steps) ** 3, float(np.exp((last - self._steps) / self._span)))

    def _pieces(self) -> Iterator[tuple[np.ndarray, np.ndarray, Callable[[np.ndarray], Any]]]:
        """For each piece of the weights: its spare copy, its values, and a function that sets them."""
        for spare, weight in zip(self._spare, self.model.weights, strict=True):
            for rows, values, write in pieces(weight):
                yield spare[rows], values, write


def _mixed(average: np.ndarray, now: np.ndarray, kept: float) -> np.ndarray:
    return np.asarray((average - now) * kept + now, now.dtype) if now.dtype.kind == "f" else now
