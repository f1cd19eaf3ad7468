"""DIN's attention over packed events: an MLP with Dice, and the sum that its scores weigh."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import tensorflow as tf

from keras_ctr.layers._common import Tensor
from keras_ctr.layers._kernels import dice_network
from keras_ctr.layers._kernels.buffers import empty
from keras_ctr.layers._kernels.compiling import kernel
from keras_ctr.layers._kernels.dice import BLOCK, add_moments, correct
from keras_ctr.layers._kernels.lanes import LANES, load, store
from keras_ctr.layers._kernels.matrices import Array, copy, product, product_fetching, room, widened
from keras_ctr.layers._kernels.pooling import fill_dots, fill_sums
from keras_ctr.layers._kernels.running import in_parallel, run, shares_of_rows

_EVENTS_A_SHARE = 1024


def attend_to_events(
    keys: Tensor,
    lengths: Tensor,
    query: Tensor,
    first_layer: Sequence[Tensor],
    later_layers: dice_network.Layers,
    statistics: dice_network.Statistics,
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Each event's score, each row's weighted sum, and each Dice's `(2, units)` mean and variance.

    Args:
        keys: `(events, dim)`.
        lengths: How many of them each row of the batch has.
        query: `(batch, dim)`.
        first_layer: Its weights for `[key, key * query]`, those for the query, and its bias.
        later_layers: The rest of the MLP.
        statistics: Empty for the batch's own. Only that case has a gradient.
    """
    depth, dim = len(later_layers), first_layer[1].shape[0]
    weights, kept, given = dice_network.axes(later_layers, statistics, "events")
    scores, pooled, *others = run(
        partial(_forward, depth),
        None if given else partial(_backward, depth),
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
    return tf.cast(scores, keys.dtype), tf.cast(pooled, keys.dtype), others[depth:]


def _layout(lengths: Array) -> tuple[Array, Array, Array]:
    """Shares of whole rows, each row's first event and then their number, and each event's row."""
    firsts = np.concatenate([[0], np.cumsum(lengths)])
    return shares_of_rows(lengths, _EVENTS_A_SHARE), firsts, np.repeat(np.arange(len(lengths)), lengths)


def _forward(
    depth: int, keys: Array, query: Array, of_event: Array, of_query: Array, bias: Array, *others: Array
) -> list[Array]:
    weights, lengths, given = others[: 3 * depth], others[3 * depth], others[3 * depth + 1 :]
    (edges, firsts, rows), signal = _layout(lengths), empty(len(keys), len(bias))
    first_layer = (widened(of_event), widened(of_query), bias[None])
    (moments,) = in_parallel(_first, edges, firsts, rows, keys, query, *first_layer, not given, signal)
    scores, kept = dice_network.forward(firsts[edges], signal, moments, weights, given)
    return [scores[:, 0], fill_sums(keys, scores[:, 0], lengths, empty(*query.shape)), *kept]


def _backward(
    depth: int, d_scores: Array, d_pooled: Array, scores: Array, _: Array, *others: Array
) -> list[Array]:
    kept, (keys, query, of_event, of_query, bias, *weights, lengths) = (
        others[: 2 * depth],
        others[2 * depth :],
    )
    edges, firsts, rows = _layout(lengths)
    d_scores = d_scores + fill_dots(keys, d_pooled, lengths, empty(len(keys)))
    above, d_weights = dice_network.backward(firsts[edges], d_scores[:, None], scores[:, None], kept, weights)
    gradients, backs = [empty(*keys.shape), empty(*query.shape)], (widened(of_event.T), widened(of_query.T))
    arguments = (firsts, rows, keys, query, *backs, *above, scores, d_pooled, *gradients)
    d_of_event, d_of_query, d_bias = (d[:, : len(bias)] for d in in_parallel(_unfirst, edges, *arguments))
    return [*gradients, d_of_event, d_of_query, d_bias[0], *d_weights]


@kernel
def _fill_features(keys: Array, rows: Array, query: Array, features: Array) -> None:
    dim = keys.shape[1]
    plain, products = features[:, :dim], features[:, dim : 2 * dim]
    for event in range(len(keys)):
        for column in range(0, dim, LANES):
            key = load(keys, event, column)
            store(plain, event, column, key)
            store(products, event, column, key * load(query, rows[event], column))


@kernel
def _first(
    start: int,
    stop: int,
    firsts: Array,
    rows: Array,
    keys: Array,
    query: Array,
    of_event: Array,
    of_query: Array,
    bias: Array,
    measures: bool,
    result: Array,
) -> tuple[Array]:
    units, moments = result.shape[1], np.zeros((2, result.shape[1]))
    features, dense, per_row = room(BLOCK, len(of_event)), room(BLOCK, units), room(stop - start, units)
    product(query[start:stop], of_query, per_row, False)
    for top in range(firsts[start], firsts[stop], BLOCK):
        end = min(top + BLOCK, firsts[stop])
        _fill_features(keys[top:end], rows[top:], query, features)
        product_fetching(features[: end - top, : len(of_event)], of_event, dense, False, result[top:end])
        for event in range(top, end):
            for column in range(0, units, LANES):
                of_row = load(per_row, rows[event] - start, column) + load(bias, 0, column)
                store(result, event, column, load(dense, event - top, column) + of_row)
        if measures:
            add_moments(result[top:end], moments)
    return (moments,)


@kernel
def _unfirst(
    start: int,
    stop: int,
    firsts: Array,
    rows: Array,
    keys: Array,
    query: Array,
    to_event: Array,
    to_query: Array,
    result: Array,
    correction: Array,
    upstream: Array,
    scores: Array,
    d_pooled: Array,
    d_keys: Array,
    d_query: Array,
) -> tuple[Array, Array, Array]:
    dim, units = keys.shape[1], result.shape[1]
    features, d_features, d_dense = room(BLOCK, 2 * dim), room(BLOCK, 2 * dim), room(BLOCK, units)
    d_per_row, d_rows = room(stop - start, units), room(stop - start, dim)
    d_of_event, d_of_query, d_bias = room(2 * dim, units), room(dim, units), room(1, units)
    for top in range(firsts[start], firsts[stop], BLOCK):
        end = min(top + BLOCK, firsts[stop])
        correct(result[top:end], correction, upstream[top:], d_dense)
        _fill_features(keys[top:end], rows[top:], query, features)
        product_fetching(
            features[: end - top, : 2 * dim].T, d_dense, d_of_event, True, result[end : end + BLOCK]
        )
        product_fetching(
            d_dense[: end - top, :units], to_event, d_features, False, upstream[end : end + BLOCK]
        )
        for event in range(top, end):
            row, place = rows[event], rows[event] - start
            for column in range(0, dim, LANES):
                d_product = load(d_features, event - top, dim + column)
                d_key = load(d_features, event - top, column) + d_product * load(query, row, column)
                store(d_keys, event, column, d_key + load(d_pooled, row, column) * scores[event])
                store(
                    d_rows, place, column, load(d_rows, place, column) + d_product * load(keys, event, column)
                )
            for column in range(0, units, LANES):
                store(
                    d_per_row,
                    place,
                    column,
                    load(d_per_row, place, column) + load(d_dense, event - top, column),
                )

    product(d_per_row[:, :units], to_query, d_rows, True)
    copy(d_rows[:, :dim], d_query[start:stop])
    product(query[start:stop].T, d_per_row, d_of_query, False)
    product(np.ones((1, stop - start), np.float32), d_per_row, d_bias, False)
    return d_of_event, d_of_query, d_bias
