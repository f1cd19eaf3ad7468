"""Scales and shifts packed events by the vectors of their steps."""

import numpy as np
import tensorflow as tf

from keras_ctr._cpu.common import Tensor
from keras_ctr._cpu.kernels.buffers import empty
from keras_ctr._cpu.kernels.compiling import kernel
from keras_ctr._cpu.kernels.lanes import LANES, load, store
from keras_ctr._cpu.kernels.matrices import Array
from keras_ctr._cpu.kernels.running import run


def scale_and_shift(events: Tensor, steps: Tensor, scales: Tensor, shifts: Tensor) -> Tensor:
    """`events * scales[steps] + shifts[steps]`. Every step must be a row of both."""
    inputs = [(events, "events dim"), (scales, "steps dim"), (shifts, "steps dim")]
    (result,) = run(_forward, _backward, inputs, ["events dim"], [(steps, "events")])
    return tf.cast(result, events.dtype)


def _forward(events: Array, scales: Array, shifts: Array, steps: Array) -> list[Array]:
    return [_fill(events, scales, shifts, steps, empty(*events.shape))]


def _backward(
    upstream: Array, _: Array, events: Array, scales: Array, shifts: Array, steps: Array
) -> list[Array]:
    gradients = [empty(*events.shape), np.zeros_like(scales), np.zeros_like(shifts)]
    _fill_gradients(upstream, events, scales, steps, *gradients)
    return gradients


@kernel
def _fill(events: Array, scales: Array, shifts: Array, steps: Array, result: Array) -> Array:
    for event, step in enumerate(steps):
        for column in range(0, events.shape[1], LANES):
            scaled = load(events, event, column) * load(scales, step, column)
            store(result, event, column, scaled + load(shifts, step, column))
    return result


@kernel
def _fill_gradients(
    upstream: Array,
    events: Array,
    scales: Array,
    steps: Array,
    d_events: Array,
    d_scales: Array,
    d_shifts: Array,
) -> None:
    for event, step in enumerate(steps):
        for column in range(0, events.shape[1], LANES):
            given = load(upstream, event, column)
            store(d_events, event, column, given * load(scales, step, column))
            store(d_scales, step, column, load(d_scales, step, column) + given * load(events, event, column))
            store(d_shifts, step, column, load(d_shifts, step, column) + given)
