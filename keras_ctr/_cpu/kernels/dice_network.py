"""Dense layers with Dice between them, from the first one's result on.

Dice needs the whole batch's statistics, so there is one pass for each dense layer. A pass takes a block of
rows from one dense layer's result, a signal, to the next one's. Each share has its own sums, which are added
in a fixed order so that results repeat exactly.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from numba import types

from keras_ctr._cpu.common import Tensor
from keras_ctr._cpu.kernels import dice as steps
from keras_ctr._cpu.kernels.buffers import empty
from keras_ctr._cpu.kernels.compiling import kernel_with, pasted
from keras_ctr._cpu.kernels.dice import BLOCK, activate, add_moments, correct, unactivate
from keras_ctr._cpu.kernels.lanes import LANES, load, store
from keras_ctr._cpu.kernels.matrices import MATRIX, RESULT, Array, copy, product_fetching, room, widened
from keras_ctr._cpu.kernels.running import Named
from keras_ctr._cpu.kernels.team import first_share, next_share

Layers = Sequence[Any]  # Dense, Dice, Dense, ..., Dice, Dense
ByLayer = tuple[Array, ...]


class Forward(NamedTuple):
    alphas: ByLayer
    kernels: ByLayer
    biases: ByLayer
    signals: ByLayer
    moments: ByLayer  # of each signal, by share
    statistics: ByLayer
    measures: bool  # or else the statistics are given


class Backward(NamedTuple):
    alphas: ByLayer
    kernels: ByLayer
    signals: ByLayer
    statistics: ByLayer
    d_signals: ByLayer  # before `correct`
    sums: ByLayer  # those of `unactivate`, by share
    d_dense: ByLayer  # by share; the kernel's gradient, with the bias's as its last row


def axes(layers: Layers, training: bool | None, rows: str) -> tuple[list[Named], list[str], list[Named]]:
    """For `run`: the weights, the axes of what `kept` returns, and in inference the statistics to use."""
    weights: list[Named] = []
    given: list[Named] = []
    for i, (dice, dense) in enumerate(zip(layers[1::2], layers[2::2], strict=True)):
        width, units = f"units{i}", f"units{i + 1}"
        weights += [(dice.alpha, width), (dense.kernel, f"{width} {units}"), (dense.bias, units)]
        given += [] if training else [(dice.moving_mean, width), (dice.moving_variance, width)]
    return weights, [f"{count} units{i}" for count in (rows, "2") for i in range(len(layers) // 2)], given


def remember(layers: Layers, kept: Sequence[Tensor]) -> None:
    """Moves each Dice's averages toward the statistics of this batch."""
    for dice, statistics in zip(layers[1::2], kept[len(layers) // 2 :], strict=True):
        dice.remember(statistics[0], statistics[1], keras.ops.shape(kept[0])[0])


def room_for_forward(edges: Array, weights: ByLayer, given: ByLayer) -> Forward:
    alphas, kernels, biases = weights[0::3], weights[1::3], weights[2::3]
    widths = [len(vector) for vector in (*alphas, biases[-1])]
    own = [np.array(pair) for pair in zip(given[0::2], given[1::2], strict=True)]
    return Forward(
        alphas,
        kernels,
        biases,
        signals=tuple(empty(edges[-1], width) for width in widths),
        moments=tuple(np.zeros((len(edges) - 1, 2, width)) for width in widths),
        statistics=tuple(own or (np.empty((2, len(alpha)), np.float32) for alpha in alphas)),
        measures=not given,
    )


def kept(net: Forward) -> ByLayer:
    """What the backward pass needs."""
    return (*net.signals[:-1], *net.statistics)


def room_for_backward(edges: Array, weights: ByLayer, kept: ByLayer, d_result: Array) -> Backward:
    """`d_result` must be writable, like the other gradients beside it."""
    kernels, shares = weights[1::3], len(edges) - 1
    signals, statistics = kept[: len(kernels)], kept[len(kernels) :]
    return Backward(
        weights[0::3],
        kernels,
        signals,
        statistics,
        d_signals=(*(empty(*signal.shape) for signal in signals), d_result),
        sums=tuple(np.zeros((shares, 3, len(w)), np.float32) for w in kernels),
        d_dense=tuple(empty(shares, len(w) + 1, w.shape[1]) for w in kernels),
    )


def d_weights(net: Backward) -> list[Array]:
    gradients = []
    for sums, by_share in zip(net.sums, net.d_dense, strict=True):
        d_dense = by_share.sum(0)
        gradients += [sums[:, 2].sum(0), d_dense[:-1], d_dense[-1]]
    return gradients


@kernel_with(types.none(MATRIX, MATRIX, types.boolean, RESULT, types.float64[:, ::1]))
def store_signal(dense: Array, bias: Array, measures: bool, signal: Array, moments: Array) -> None:
    for row in range(len(signal)):
        for column in range(0, signal.shape[1], LANES):
            store(signal, row, column, load(dense, row, column) + load(bias, 0, column))
    if measures:
        add_moments(signal, moments)


@pasted
def forward(progress: Array, edges: Array, net: Any) -> None:
    """One pass for each Dice. The first signal and its moments must be there."""
    depth = len(net.kernels)
    for layer in range(depth):
        signal, result, bias = net.signals[layer], net.signals[layer + 1], net.biases[layer].reshape(1, -1)
        statistics, measures = net.statistics[layer], net.measures and layer + 1 < depth
        if net.measures:
            statistics = steps.statistics_of(net.moments[layer], len(signal))
        dice, w = steps.parameters(statistics, net.alphas[layer]), widened(net.kernels[layer])
        activated, dense = room(BLOCK, len(w)), room(BLOCK, result.shape[1])
        share = first_share(progress[layer])
        while share >= 0:
            if share == 0 and net.measures:
                copy(statistics, net.statistics[layer])
            for top in range(edges[share], edges[share + 1], BLOCK):
                end = min(top + BLOCK, edges[share + 1])
                activate(signal[top:end], dice, activated)
                product_fetching(activated[: end - top, : len(w)], w, dense, False, signal[end : end + BLOCK])
                store_signal(dense, bias, measures, result[top:end], net.moments[layer + 1][share])
            share = next_share(progress[layer])


@pasted
def backward(progress: Array, edges: Array, net: Any) -> Array:
    """One pass for each Dice. Returns the correction of the first signal's gradient."""
    depth = len(net.kernels)
    correction = room(3, net.kernels[depth - 1].shape[1])
    for layer in range(depth - 1, -1, -1):
        signal, d_signal, upstream = net.signals[layer], net.d_signals[layer], net.d_signals[layer + 1]
        dice, back = steps.parameters(net.statistics[layer], net.alphas[layer]), widened(net.kernels[layer].T)
        width, units = signal.shape[1], len(back)
        d_result, activated, d_activated = room(BLOCK, units), room(BLOCK, width + 1), room(BLOCK, width)
        activated[:, width] = 1  # which makes the last row of `d_dense` the bias's gradient
        share = first_share(progress[depth - 1 - layer])
        while share >= 0:
            d_dense, sums = room(width + 1, units), net.sums[layer][share]
            for top in range(edges[share], edges[share + 1], BLOCK):
                end = min(top + BLOCK, edges[share + 1])
                if layer + 1 < depth:
                    correct(net.signals[layer + 1][top:end], correction, upstream[top:], d_result)
                else:
                    copy(upstream[top:end], d_result)
                product_fetching(d_result[: end - top, :units], back, d_activated, False, d_signal[top:end])
                unactivate(signal[top:end], dice, d_activated, d_signal[top:], activated[:, :width], sums)
                product_fetching(
                    activated[: end - top, : width + 1].T, d_result, d_dense, True, signal[end : end + BLOCK]
                )
            copy(d_dense[:, :units], net.d_dense[layer][share])
            share = next_share(progress[depth - 1 - layer])
        correction = steps.correction_of(net.sums[layer], dice, len(signal))
    return correction
