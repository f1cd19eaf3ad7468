"""DIN's attention MLP with Dice, over packed events.

Dice needs the whole batch's statistics, so there is one pass for each dense layer. A pass takes a block of
events from one dense layer's result to the next one's.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import tensorflow as tf

from keras_ctr.layers._common import Tensor
from keras_ctr.layers._kernels import dice as steps
from keras_ctr.layers._kernels.buffers import empty
from keras_ctr.layers._kernels.compiling import kernel
from keras_ctr.layers._kernels.dice import BLOCK, ROWS_A_THREAD, activate, add_moments, correct, unactivate
from keras_ctr.layers._kernels.lanes import LANES, load, prefetch, store
from keras_ctr.layers._kernels.matrices import Array, product, room, widened
from keras_ctr.layers._kernels.running import in_parallel, run, shares


def score_events(
    keys: Tensor,
    lengths: Tensor,
    query: Tensor,
    per_row: Tensor,
    first_kernel: Tensor,
    later_layers: Sequence[tuple[Tensor, Tensor, Tensor]],
    statistics: Sequence[tuple[Tensor, Tensor]] | None,
) -> tuple[Tensor, list[Tensor]]:
    """Each event's score, and the `(2, units)` mean and variance that each Dice used.

    Args:
        keys: `(events, dim)`.
        lengths: How many of them each row of the batch has.
        query: `(batch, dim)`.
        per_row: `(batch, units)`, the query's share of the first dense layer.
        first_kernel: That layer's weights for `[key, key * query]`.
        later_layers: For each, Dice's alpha and then the dense kernel and bias.
        statistics: Each Dice's mean and variance, or None for the batch's. Only that case has a gradient.
    """
    depth, dim = len(later_layers), first_kernel.shape[0] // 2
    inputs = [
        (keys, f"events {dim}"),
        (query, f"batch {dim}"),
        (per_row, "batch units0"),
        (first_kernel, "2dim units0"),
    ]
    for i, (alpha, w, bias) in enumerate(later_layers):
        inputs += [(alpha, f"units{i}"), (w, f"units{i} units{i + 1}"), (bias, f"units{i + 1}")]
    outputs = ["events 1", *(f"{rows} units{i}" for rows in ("events", "2") for i in range(depth))]
    given = [vector for pair in statistics or () for vector in pair]
    constants = [(lengths, "batch"), *((vector, f"units{i // 2}") for i, vector in enumerate(given))]
    scores, *others = run(partial(_forward, depth), partial(_backward, depth), inputs, outputs, constants)
    return tf.cast(tf.reshape(scores, [-1]), keys.dtype), others[depth:]


def _row_of_each_event(lengths: Array) -> Array:
    return np.repeat(np.arange(len(lengths)), lengths)


def _forward(
    depth: int, keys: Array, query: Array, per_row: Array, first_kernel: Array, *others: Array
) -> list[Array]:
    weights, rows, given = others[: 3 * depth], _row_of_each_event(others[3 * depth]), others[3 * depth + 1 :]
    edges = shares(len(keys), ROWS_A_THREAD)
    signals, statistics = [empty(len(keys), per_row.shape[1])], []
    (moments,) = in_parallel(_first, edges, keys, rows, query, per_row, first_kernel, signals[0])
    for layer in range(depth):
        alpha, w, bias = weights[3 * layer : 3 * layer + 3]
        statistics.append(
            np.array(given[2 * layer : 2 * layer + 2]) if given else steps.statistics_of(moments, len(keys))
        )
        signals.append(empty(len(keys), len(bias)))
        dice = steps.parameters(statistics[-1], alpha)
        (moments,) = in_parallel(_later, edges, signals[-2], dice, w, bias[None], signals[-1])
    return [signals[-1], *signals[:-1], *statistics]


def _backward(depth: int, upstream: Array, scores: Array, *others: Array) -> list[Array]:
    signals, statistics = [*others[:depth], scores], others[depth : 2 * depth]
    keys, query, per_row, first_kernel, *weights, lengths = others[2 * depth :]
    rows, edges = _row_of_each_event(lengths), shares(len(keys), ROWS_A_THREAD)
    correction = np.zeros((3, 1), np.float32)
    d_weights: list[Array] = []
    for layer in reversed(range(depth)):
        alpha, w, _ = weights[3 * layer : 3 * layer + 3]
        dice, d_signal = steps.parameters(statistics[layer], alpha), empty(*signals[layer].shape)
        above = (signals[layer + 1], correction, upstream)
        d_w, sums = in_parallel(_unlater, edges, signals[layer], dice, w, *above, d_signal)
        d_weights = [sums[2], d_w[:-1, : w.shape[1]], d_w[-1, : w.shape[1]], *d_weights]
        upstream, correction = d_signal, steps.correction_of(sums, dice, len(keys))

    edges[1:-1] = np.searchsorted(rows, rows[edges[1:-1]])  # two threads must not add to one row
    gradients = [empty(*keys.shape), np.zeros_like(query), np.zeros_like(per_row)]
    above = (signals[0], correction, upstream)
    (d_w,) = in_parallel(_unfirst, edges, keys, rows, query, first_kernel, *above, *gradients)
    return [*gradients, d_w[:, : per_row.shape[1]], *d_weights]


@kernel
def _fill_features(keys: Array, rows: Array, query: Array, features: Array) -> None:
    dim = keys.shape[1]
    plain, products = features[:, :dim], features[:, dim : 2 * dim]
    for event in range(len(keys)):
        for column in range(0, dim, LANES):
            key = load(keys, event, column)
            prefetch(keys, event + BLOCK, column)
            store(plain, event, column, key)
            store(products, event, column, key * load(query, rows[event], column))


@kernel
def _first(
    start: int, stop: int, keys: Array, rows: Array, query: Array, per_row: Array, w: Array, result: Array
) -> tuple[Array]:
    weights, moments = widened(w), np.zeros((2, w.shape[1]))
    features, dense = room(BLOCK, len(w)), room(BLOCK, w.shape[1])
    for top in range(start, stop, BLOCK):
        size = min(BLOCK, stop - top)
        _fill_features(keys[top : top + size], rows[top:], query, features)
        product(features[:size, : len(w)], weights, dense, False)
        for event in range(size):
            for column in range(0, w.shape[1], LANES):
                signal = load(dense, event, column) + load(per_row, rows[top + event], column)
                store(result, top + event, column, signal)
                prefetch(result, top + event + BLOCK, column)
        add_moments(result[top : top + size], moments)
    return (moments,)


@kernel
def _later(
    start: int, stop: int, signal: Array, dice: Array, w: Array, bias: Array, result: Array
) -> tuple[Array]:
    weights, moments = widened(w), np.zeros((2, w.shape[1]))
    activated, dense = room(BLOCK, len(w)), room(BLOCK, w.shape[1])
    for top in range(start, stop, BLOCK):
        size = min(BLOCK, stop - top)
        activate(signal[top : top + size], dice, activated)
        product(activated[:size, : len(w)], weights, dense, False)
        for event in range(size):
            for column in range(0, w.shape[1], LANES):
                store(result, top + event, column, load(dense, event, column) + load(bias, 0, column))
        add_moments(result[top : top + size], moments)
    return (moments,)


@kernel
def _unlater(
    start: int,
    stop: int,
    signal: Array,
    dice: Array,
    w: Array,
    result: Array,
    correction: Array,
    upstream: Array,
    d_signal: Array,
) -> tuple[Array, Array]:
    back, sums = widened(w.T), np.zeros(dice.shape, np.float32)
    d_dense, d_activated = room(BLOCK, w.shape[1]), room(BLOCK, len(w))
    activated, d_weights = room(BLOCK, len(w) + 1), room(len(w) + 1, w.shape[1])
    activated[:, len(w)] = 1  # which makes the last row of `d_weights` the bias's gradient
    for top in range(start, stop, BLOCK):
        size = min(BLOCK, stop - top)
        correct(result[top : top + size], correction, upstream[top:], d_dense)
        product(d_dense[:size, : w.shape[1]], back, d_activated, False)
        unactivate(signal[top : top + size], dice, d_activated, d_signal[top:], activated[:, : len(w)], sums)
        product(activated[:size, : len(w) + 1].T, d_dense, d_weights, True)
    return d_weights, sums


@kernel
def _unfirst(
    start: int,
    stop: int,
    keys: Array,
    rows: Array,
    query: Array,
    w: Array,
    result: Array,
    correction: Array,
    upstream: Array,
    d_keys: Array,
    d_query: Array,
    d_per_row: Array,
) -> tuple[Array]:
    dim, back, d_weights = keys.shape[1], widened(w.T), room(len(w), w.shape[1])
    features, d_features, d_dense = room(BLOCK, len(w)), room(BLOCK, len(w)), room(BLOCK, w.shape[1])
    for top in range(start, stop, BLOCK):
        size = min(BLOCK, stop - top)
        correct(result[top : top + size], correction, upstream[top:], d_dense)
        _fill_features(keys[top : top + size], rows[top:], query, features)
        product(features[:size, : len(w)].T, d_dense, d_weights, True)
        product(d_dense[:size, : w.shape[1]], back, d_features, False)
        for event in range(size):
            row = rows[top + event]
            for column in range(0, dim, LANES):
                d_product = load(d_features, event, dim + column)
                d_key = load(d_features, event, column) + d_product * load(query, row, column)
                store(d_keys, top + event, column, d_key)
                store(
                    d_query,
                    row,
                    column,
                    load(d_query, row, column) + d_product * load(keys, top + event, column),
                )
            for column in range(0, w.shape[1], LANES):
                store(d_per_row, row, column, load(d_per_row, row, column) + load(d_dense, event, column))
    return (d_weights,)
