"""An MLP with Dice over the rows of a batch."""

from functools import partial

import numpy as np

from keras_ctr.layers._common import Tensor
from keras_ctr.layers._kernels import dice_network
from keras_ctr.layers._kernels.buffers import empty
from keras_ctr.layers._kernels.compiling import kernel
from keras_ctr.layers._kernels.dice import BLOCK, correct
from keras_ctr.layers._kernels.matrices import Array, copy, product, room, widened
from keras_ctr.layers._kernels.running import in_parallel, run, shares

_ROWS_A_SHARE = 3 * BLOCK


def tower(
    rows: Tensor,
    weights: Tensor,
    bias: Tensor,
    later_layers: dice_network.Layers,
    statistics: dice_network.Statistics,
) -> tuple[Tensor, list[Tensor]]:
    """The last layer's result, and each Dice's `(2, units)` mean and variance.

    `statistics` is empty for the batch's own. Only that case has a gradient.
    """
    depth = len(later_layers)
    later, kept, given = dice_network.axes(later_layers, statistics, "rows")
    result, *others = run(
        partial(_forward, depth),
        None if given else partial(_backward, depth),
        [(rows, "rows dim"), (weights, "dim units0"), (bias, "units0"), *later],
        [f"rows units{depth}", *kept],
        given,
    )
    return result, others[depth:]


def _forward(depth: int, rows: Array, w: Array, bias: Array, *others: Array) -> list[Array]:
    weights, given = others[: 3 * depth], others[3 * depth :]
    edges, signal = shares(len(rows), _ROWS_A_SHARE), empty(len(rows), len(bias))
    (moments,) = in_parallel(_first, edges, rows, widened(w), bias[None], not given, signal)
    result, kept = dice_network.forward(edges, signal, moments, weights, given)
    return [result, *kept]


def _backward(depth: int, upstream: Array, result: Array, *others: Array) -> list[Array]:
    kept, (rows, w, bias, *weights) = others[: 2 * depth], others[2 * depth :]
    edges, d_rows = shares(len(rows), _ROWS_A_SHARE), empty(*rows.shape)
    above, d_weights = dice_network.backward(edges, upstream, result, kept, weights)
    (d_w,) = in_parallel(_unfirst, edges, rows, widened(w.T), *above, d_rows)
    return [d_rows, d_w[:-1, : len(bias)], d_w[-1, : len(bias)], *d_weights]


@kernel
def _first(
    start: int, stop: int, rows: Array, w: Array, bias: Array, measures: bool, result: Array
) -> tuple[Array]:
    dense, moments = room(BLOCK, result.shape[1]), np.zeros((2, result.shape[1]))
    for top in range(start, stop, BLOCK):
        end = min(top + BLOCK, stop)
        product(rows[top:end], w, dense, False)
        dice_network.store_signal(dense, bias, measures, result[top:end], moments)
    return (moments,)


@kernel
def _unfirst(
    start: int,
    stop: int,
    rows: Array,
    back: Array,
    result: Array,
    correction: Array,
    upstream: Array,
    d_rows: Array,
) -> tuple[Array]:
    dim, units = rows.shape[1], len(back)
    block, d_block = room(BLOCK, dim + 1), room(BLOCK, dim)
    d_dense, d_weights = room(BLOCK, units), room(dim + 1, units)
    block[:, dim] = 1  # which makes the last row of `d_weights` the bias's gradient
    for top in range(start, stop, BLOCK):
        end = min(top + BLOCK, stop)
        correct(result[top:end], correction, upstream[top:], d_dense)
        product(d_dense[: end - top, :units], back, d_block, False)
        copy(d_block[: end - top, :dim], d_rows[top:])
        copy(rows[top:end], block[:, :dim])
        product(block[: end - top, : dim + 1].T, d_dense, d_weights, True)
    return (d_weights,)
