"""An MLP with Dice over the rows of a batch."""

from functools import partial
from typing import Any

from keras_ctr._cpu.common import Tensor
from keras_ctr._cpu.kernels import dice_network
from keras_ctr._cpu.kernels.buffers import empty
from keras_ctr._cpu.kernels.compiling import kernel
from keras_ctr._cpu.kernels.dice import BLOCK, correct
from keras_ctr._cpu.kernels.dice_network import store_signal
from keras_ctr._cpu.kernels.matrices import Array, copy, product, room, widened
from keras_ctr._cpu.kernels.running import run, shares
from keras_ctr._cpu.kernels.team import first_share, next_share, together

_ROWS_A_SHARE = 2 * BLOCK


def tower(rows: Tensor, layers: dice_network.Layers, training: bool | None) -> Tensor:
    """The last layer's result. It has a gradient only in training."""
    first, depth = layers[0], len(layers) // 2
    weights, kept, given = dice_network.axes(layers, training, "rows")
    result, *others = run(
        partial(_forward, depth),
        partial(_backward, depth) if training else None,
        [(rows, "rows dim"), (first.kernel, "dim units0"), (first.bias, "units0"), *weights],
        [f"rows units{depth}", *kept],
        given,
    )
    if training:
        dice_network.remember(layers, others)
    return result


def _forward(depth: int, rows: Array, w: Array, bias: Array, *others: Array) -> list[Array]:
    edges = shares(len(rows), _ROWS_A_SHARE)
    net = dice_network.room_for_forward(edges, others[: 3 * depth], others[3 * depth :])
    together(_forward_passes, depth + 1, edges, rows, w, bias, net)
    return [net.signals[-1], *dice_network.kept(net)]


def _backward(depth: int, upstream: Array, _: Array, *others: Array) -> list[Array]:
    kept, (rows, w, _), weights = others[: 2 * depth], others[2 * depth : -3 * depth], others[-3 * depth :]
    edges = shares(len(rows), _ROWS_A_SHARE)
    net = dice_network.room_for_backward(edges, weights, kept, upstream.copy())
    d_rows, by_share = empty(*rows.shape), empty(len(edges) - 1, len(w) + 1, w.shape[1])
    together(_backward_passes, depth + 1, edges, rows, w, net, d_rows, by_share)
    d_dense = by_share.sum(0)
    return [d_rows, d_dense[:-1], d_dense[-1], *dice_network.d_weights(net)]


@kernel
def _forward_passes(progress: Array, edges: Array, rows: Array, w: Array, bias: Array, net: Any) -> None:
    wide, dense = widened(w), room(BLOCK, len(bias))
    share = first_share(progress[0])
    while share >= 0:
        for top in range(edges[share], edges[share + 1], BLOCK):
            end = min(top + BLOCK, edges[share + 1])
            product(rows[top:end], wide, dense, False)
            store_signal(
                dense, bias.reshape(1, -1), net.measures, net.signals[0][top:end], net.moments[0][share]
            )
        share = next_share(progress[0])
    dice_network.forward(progress[1:], edges, net)


@kernel
def _backward_passes(
    progress: Array, edges: Array, rows: Array, w: Array, net: Any, d_rows: Array, by_share: Array
) -> None:
    correction = dice_network.backward(progress, edges, net)
    (dim, units), back = w.shape, widened(w.T)
    block, d_block, d_signal = room(BLOCK, dim + 1), room(BLOCK, dim), room(BLOCK, units)
    block[:, dim] = 1  # which makes the last row of `d_dense` the bias's gradient
    share = first_share(progress[-1])
    while share >= 0:
        d_dense = room(dim + 1, units)
        for top in range(edges[share], edges[share + 1], BLOCK):
            end = min(top + BLOCK, edges[share + 1])
            correct(net.signals[0][top:end], correction, net.d_signals[0][top:], d_signal)
            product(d_signal[: end - top, :units], back, d_block, False)
            copy(d_block[: end - top, :dim], d_rows[top:])
            copy(rows[top:end], block[:, :dim])
            product(block[: end - top, : dim + 1].T, d_signal, d_dense, True)
        copy(d_dense[:, :units], by_share[share])
        share = next_share(progress[-1])
