"""Trains a model on generated rows, to show that it works on this device and how fast it is there."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from keras_ctr.data import add_history, encode
from keras_ctr.datasets import generate_clicks
from keras_ctr.features import Schema
from keras_ctr.layers.graph import named_outputs
from keras_ctr.options import Task
from keras_ctr.training.fitting import fit
from keras_ctr.training.hardware import dtype_policy

LABELS = ["clicked", "bought"]
_STEPS, _EPOCHS, _SCORED_ROWS = 16, 3, 256
# A GPU multiplies float32 with a 10-bit mantissa too, and bfloat16 has 7 bits.
_MOST_ERROR = {"float32": 0.01, "mixed_float16": 0.01, "mixed_bfloat16": 0.05}


class Checked(NamedTuple):
    """`error` is the largest gap to the scores of the same weights in float32 on the CPU."""

    xla: bool
    first_step_seconds: float
    rows_a_second: float
    error: float
    faults: list[str]


def generated_rows(batch_size: int) -> tuple[pd.DataFrame, Schema]:
    log = generate_clicks(_STEPS * batch_size)
    histories = {"item_history": "item_id", "category_history": "category"}
    rows = add_history(log, user="user_id", time="timestamp", columns=histories).drop(columns="timestamp")
    rows["bought"] = rows["clicked"] * (rows["price"] < rows["price"].median())
    return rows, Schema.infer(rows, exclude=LABELS)


def check_model(
    build: Callable[[], keras.Model], rows: pd.DataFrame, precision: str, xla: bool | None, task: Task
) -> Checked:
    keras.utils.set_random_seed(0)
    with dtype_policy(precision):
        model = build()
    clock, scored = _Clock(), rows[-_SCORED_ROWS:]
    history = fit(
        model,
        rows,
        label=LABELS if named_outputs(model) else LABELS[0],
        task=task,
        valid=scored,
        epochs=_EPOCHS,
        patience=_EPOCHS,
        batch_size=len(rows) // _STEPS,
        xla=xla,
        callbacks=[clock],
        verbose=False,
    )
    inputs = encode(scored, Schema.from_model(model))
    scores = _flat(model.predict_on_batch(inputs))
    with tf.device("CPU"), dtype_policy("float32"):
        reference = build()
        reference.set_weights(model.get_weights())
        error = float(np.abs(_flat(reference(inputs, training=False)) - scores).max())
    losses = history.history["loss"]
    faults = [] if losses[-1] < losses[0] else ["its loss did not fall"]
    faults += [] if error <= _MOST_ERROR[precision] else ["its scores are off"]
    speed = len(rows) / min(clock.epochs[1:], default=math.inf)
    return Checked(bool(history.model.jit_compile), clock.first_step, speed, error, faults)


def _flat(outputs: Any) -> np.ndarray:
    return np.concatenate([np.ravel(output) for output in keras.tree.flatten(outputs)])


class _Clock(keras.callbacks.Callback):
    """Times the first step, and each epoch without its validation."""

    def __init__(self) -> None:
        super().__init__()
        self.first_step, self.epochs, self._started = 0.0, list[float](), 0.0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._started = time.perf_counter()
        self.epochs.append(0.0)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.epochs[-1] = time.perf_counter() - self._started
        self.first_step = self.first_step or self.epochs[-1]
