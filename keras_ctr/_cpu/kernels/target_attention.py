"""DIN's attention over packed events: an MLP with Dice, and the sum that its scores weigh."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numba import types

from keras_ctr._cpu.common import Tensor
from keras_ctr._cpu.kernels import dice_network, matrices
from keras_ctr._cpu.kernels.buffers import empty
from keras_ctr._cpu.kernels.compiling import kernel, kernel_with
from keras_ctr._cpu.kernels.dice import BLOCK, correct
from keras_ctr._cpu.kernels.dice_network import store_signal
from keras_ctr._cpu.kernels.lanes import LANES, load, store
from keras_ctr._cpu.kernels.matrices import MATRIX, RESULT, Array, product, product_fetching, room, widened
from keras_ctr._cpu.kernels.pooling import fill_dots, fill_sums
from keras_ctr._cpu.kernels.running import run, shares_of_rows
from keras_ctr._cpu.kernels.team import first_share, next_share, together

_EVENTS_A_SHARE = 1024


def attend_to_events(
    keys: Tensor,
    lengths: Tensor,
    query: Tensor,
    first_layer: Sequence[Tensor],
    layers: dice_network.Layers,
    training: bool | None,
) -> tuple[Tensor, Tensor]:
    """Each event's score, and each row's weighted sum.

    Args:
        keys: `(events, dim)`.
        lengths: How many of them each row of the batch has.
        query: `(batch, dim)`.
        first_layer: Its weights for `[key, key * query]`, those for the query, and its bias.
        layers: The MLP.
        training: Whether Dice uses the batch's own statistics. Only that case has a gradient.
    """
    depth, dim = len(layers) // 2, first_layer[1].shape[0]
    weights, kept, given = dice_network.axes(layers, training, "events")
    scores, pooled, *others = run(
        partial(_forward, depth),
        partial(_backward, depth) if training else None,
        [
            (keys, f"events {dim}"),
            (query, f"batch {dim}"),
            *zip(first_layer, (f"{2 * dim} units0", f"{dim} units0", "units0"), strict=True),
            *weights,
        ],
        ["events", f"batch {dim}", *kept],
        [(lengths, "batch"), *given],
        with_gradient=2,
    )
    if training:
        dice_network.remember(layers, others)
    return tf.cast(scores, keys.dtype), tf.cast(pooled, keys.dtype)


class _Events(NamedTuple):
    keys: Array
    query: Array
    lengths: Array
    firsts: Array  # each row's first event, and then their number
    row_edges: Array  # shares are whole rows


def _layout(keys: Array, query: Array, lengths: Array) -> tuple[_Events, Array]:
    """The inputs, and the events at which their shares start."""
    firsts, row_edges = np.concatenate([[0], np.cumsum(lengths)]), shares_of_rows(lengths, _EVENTS_A_SHARE)
    return _Events(keys, query, lengths, firsts, row_edges), firsts[row_edges]


def _forward(depth: int, keys: Array, query: Array, *others: Array) -> list[Array]:
    first_layer, weights = others[:3], others[3 : 3 + 3 * depth]
    events, edges = _layout(keys, query, lengths=others[3 + 3 * depth])
    net, pooled = dice_network.room_for_forward(edges, weights, others[4 + 3 * depth :]), empty(*query.shape)
    together(_forward_passes, depth + 2, edges, events, first_layer, net, pooled)
    return [net.signals[-1][:, 0], pooled, *dice_network.kept(net)]


def _backward(
    depth: int, d_scores: Array, d_pooled: Array, scores: Array, _: Array, *others: Array
) -> list[Array]:
    keys, query, of_event, of_query, bias, *weights, lengths = others[2 * depth :]
    (events, edges), dim = _layout(keys, query, lengths), keys.shape[1]
    net = dice_network.room_for_backward(edges, tuple(weights), others[: 2 * depth], empty(len(keys), 1))
    gradients = (empty(*keys.shape), empty(*query.shape), empty(len(edges) - 1, 3 * dim + 1, len(bias)))
    arguments = (events, (of_event, of_query), net, (scores, d_scores, d_pooled), gradients)
    together(_backward_passes, depth + 2, edges, *arguments)
    d_first = gradients[2].sum(0)
    d_first_layer = [d_first[: 2 * dim], d_first[2 * dim : -1], d_first[-1]]
    return [*gradients[:2], *d_first_layer, *dice_network.d_weights(net)]


@kernel_with(types.intp(MATRIX, MATRIX, types.intp[::1], types.intp, types.intp, RESULT, types.intp[::1]))
def _fill_features(
    keys: Array, query: Array, firsts: Array, top: int, row: int, features: Array, rows: Array
) -> int:
    """`[key, key * query]` and the row of each of the events from `top` on. Returns the last one's row."""
    dim = keys.shape[1]
    plain, products = features[:, :dim], features[:, dim : 2 * dim]
    for event in range(len(features)):
        while firsts[row + 1] <= top + event:
            row += 1
        rows[event] = row
        for column in range(0, dim, LANES):
            key = load(keys, top + event, column)
            store(plain, event, column, key)
            store(products, event, column, key * load(query, row, column))
    return row


@kernel
def _forward_passes(progress: Array, edges: Array, events: Any, first: Any, net: Any, pooled: Array) -> None:
    of_event, of_query, bias = first
    keys, query, lengths, firsts, row_edges = events
    signal, units = net.signals[0], len(bias)
    features, dense, rows = room(BLOCK, len(of_event)), room(BLOCK, units), np.zeros(BLOCK, np.intp)
    from_event, from_query = widened(of_event), widened(of_query)
    share = first_share(progress[0])
    while share >= 0:
        start = row = row_edges[share]
        per_row = room(row_edges[share + 1] - start, units)
        product(query[start : start + len(per_row)], from_query, per_row, False)
        for top in range(edges[share], edges[share + 1], BLOCK):
            size = min(BLOCK, edges[share + 1] - top)
            row = _fill_features(keys, query, firsts, top, row, features[:size], rows)
            for event in range(size):
                for column in range(0, units, LANES):
                    store(dense, event, column, load(per_row, rows[event] - start, column))
            block = signal[top : top + size]
            product_fetching(features[:size, : len(of_event)], from_event, dense, True, block)
            store_signal(dense, bias.reshape(1, -1), net.measures, block, net.moments[0][share])
        share = next_share(progress[0])

    dice_network.forward(progress[1:], edges, net)

    share = first_share(progress[-1])
    while share >= 0:
        start, stop, top = row_edges[share], row_edges[share + 1], edges[share]
        fill_sums(keys[top:], net.signals[-1][top:, 0], lengths[start:stop], pooled[start:])
        share = next_share(progress[-1])


@kernel
def _backward_passes(
    progress: Array, edges: Array, events: Any, first: Any, net: Any, of_results: Any, gradients: Any
) -> None:
    """`by_share` gets the gradients of `of_event`, `of_query` and the bias, one below the other."""
    (of_event, of_query), (scores, d_scores, d_pooled) = first, of_results
    d_keys, d_query, by_share = gradients
    keys, query, lengths, firsts, row_edges = events
    d_result = net.d_signals[-1][:, 0]
    share = first_share(progress[0])
    while share >= 0:
        start, stop, top = row_edges[share], row_edges[share + 1], edges[share]
        fill_dots(keys[top:], d_pooled[start:], lengths[start:stop], d_result[top:])
        for event in range(top, edges[share + 1]):
            d_result[event] += d_scores[event]
        share = next_share(progress[0])

    correction = dice_network.backward(progress[1:], edges, net)

    signal, upstream, (dim, units) = net.signals[0], net.d_signals[0], of_query.shape
    features, d_features, d_dense = room(BLOCK, 2 * dim), room(BLOCK, 2 * dim), room(BLOCK, units)
    to_event, to_query, rows = widened(of_event.T), widened(of_query.T), np.zeros(BLOCK, np.intp)
    share = first_share(progress[-1])
    while share >= 0:
        start, stop, row = row_edges[share], row_edges[share + 1], row_edges[share]
        d_per_row, d_rows = room(stop - start, units), room(stop - start, dim)
        d_first = room(3 * dim + 1, units)
        for top in range(edges[share], edges[share + 1], BLOCK):
            end = min(top + BLOCK, edges[share + 1])
            correct(signal[top:end], correction, upstream[top:], d_dense)
            row = _fill_features(keys, query, firsts, top, row, features[: end - top], rows)
            product_fetching(
                features[: end - top, : 2 * dim].T, d_dense, d_first, True, signal[end : end + BLOCK]
            )
            product_fetching(
                d_dense[: end - top, :units], to_event, d_features, False, upstream[end : end + BLOCK]
            )
            for i in range(end - top):
                event, own, place = top + i, rows[i], rows[i] - start
                for column in range(0, dim, LANES):
                    d_product = load(d_features, i, dim + column)
                    d_key = load(d_features, i, column) + d_product * load(query, own, column)
                    store(d_keys, event, column, d_key + load(d_pooled, own, column) * scores[event])
                    d_row = load(d_rows, place, column) + d_product * load(keys, event, column)
                    store(d_rows, place, column, d_row)
                for column in range(0, units, LANES):
                    store(d_per_row, place, column, load(d_per_row, place, column) + load(d_dense, i, column))

        product(d_per_row[:, :units], to_query, d_rows, True)
        matrices.copy(d_rows[:, :dim], d_query[start:stop])
        with_ones = room(stop - start, dim + 1)[:, : dim + 1]
        matrices.copy(query[start:stop], with_ones)
        with_ones[:, dim] = 1
        product(with_ones.T, d_per_row, d_first[2 * dim :], False)
        matrices.copy(d_first[:, :units], by_share[share])
        share = next_share(progress[-1])
