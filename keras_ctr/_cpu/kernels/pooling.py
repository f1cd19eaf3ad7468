"""Products between packed events, a number for each event, and a vector for each row of the batch.

Any two of the three give the third, so these functions are also each other's gradients.
"""

import tensorflow as tf

from keras_ctr._cpu.common import Tensor
from keras_ctr._cpu.kernels.buffers import empty
from keras_ctr._cpu.kernels.compiling import kernel
from keras_ctr._cpu.kernels.lanes import LANES, filled, load, store, total
from keras_ctr._cpu.kernels.matrices import Array
from keras_ctr._cpu.kernels.running import run


def weighted_sum(events: Tensor, weights: Tensor, lengths: Tensor) -> Tensor:
    """`(batch, dim)` from `(events, dim)` and `(events,)`. `lengths` counts each row's events."""
    inputs = [(events, "events dim"), (weights, "events")]
    (sums,) = run(_sums, _sums_backward, inputs, ["batch dim"], [(lengths, "batch")])
    return tf.cast(sums, events.dtype)


def dot(events: Tensor, per_row: Tensor, lengths: Tensor) -> Tensor:
    """`(events,)` from `(events, dim)` and `(batch, dim)`."""
    inputs = [(events, "events dim"), (per_row, "batch dim")]
    (dots,) = run(_dots, _dots_backward, inputs, ["events"], [(lengths, "batch")])
    return tf.cast(dots, events.dtype)


def _sums(events: Array, weights: Array, lengths: Array) -> list[Array]:
    return [fill_sums(events, weights, lengths, empty(len(lengths), events.shape[1]))]


def _dots(events: Array, per_row: Array, lengths: Array) -> list[Array]:
    return [fill_dots(events, per_row, lengths, empty(len(events)))]


def _sums_backward(upstream: Array, _: Array, events: Array, weights: Array, lengths: Array) -> list[Array]:
    return [_fill_events(weights, upstream, lengths, empty(*events.shape)), *_dots(events, upstream, lengths)]


def _dots_backward(upstream: Array, _: Array, events: Array, per_row: Array, lengths: Array) -> list[Array]:
    return [_fill_events(upstream, per_row, lengths, empty(*events.shape)), *_sums(events, upstream, lengths)]


@kernel
def fill_sums(events: Array, weights: Array, lengths: Array, sums: Array) -> Array:
    end = 0
    for row in range(len(lengths)):
        end += lengths[row]
        for column in range(0, events.shape[1], LANES):
            weighted = filled(0)
            for event in range(end - lengths[row], end):
                weighted += load(events, event, column) * weights[event]
            store(sums, row, column, weighted)
    return sums


@kernel
def fill_dots(events: Array, per_row: Array, lengths: Array, dots: Array) -> Array:
    end = 0
    for row in range(len(lengths)):
        end += lengths[row]
        for event in range(end - lengths[row], end):
            products = filled(0)
            for column in range(0, events.shape[1], LANES):
                products += load(events, event, column) * load(per_row, row, column)
            dots[event] = total(products)
    return dots


@kernel
def _fill_events(weights: Array, per_row: Array, lengths: Array, events: Array) -> Array:
    end = 0
    for row in range(len(lengths)):
        end += lengths[row]
        for event in range(end - lengths[row], end):
            for column in range(0, events.shape[1], LANES):
                store(events, event, column, load(per_row, row, column) * weights[event])
    return events
