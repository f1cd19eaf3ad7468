"""Dense layers with Dice between them, from the first one's result on.

Dice needs the whole batch's statistics, so there is one pass for each dense layer. A pass takes a block of
rows from one dense layer's result, a signal, to the next one's.
"""

from collections.abc import Sequence

import numpy as np
from numba import types

from keras_ctr.layers._common import Tensor
from keras_ctr.layers._kernels import dice as steps
from keras_ctr.layers._kernels.buffers import empty
from keras_ctr.layers._kernels.compiling import kernel, kernel_with
from keras_ctr.layers._kernels.dice import BLOCK, activate, add_moments, correct, unactivate
from keras_ctr.layers._kernels.lanes import LANES, load, store
from keras_ctr.layers._kernels.matrices import MATRIX, RESULT, Array, product_fetching, room, widened
from keras_ctr.layers._kernels.running import Named, in_parallel

Layers = Sequence[tuple[Tensor, Tensor, Tensor]]  # for each, Dice's alpha and then the dense kernel and bias
Statistics = Sequence[tuple[Tensor, Tensor]]  # each Dice's mean and variance


def axes(layers: Layers, statistics: Statistics, rows: str) -> tuple[list[Named], list[str], list[Named]]:
    """For `run`: the weights, the axes of what `forward` keeps, and the given statistics."""
    weights: list[Named] = []
    for i, (alpha, w, bias) in enumerate(layers):
        weights += [(alpha, f"units{i}"), (w, f"units{i} units{i + 1}"), (bias, f"units{i + 1}")]
    kept = [f"{count} units{i}" for count in (rows, "2") for i in range(len(layers))]
    return weights, kept, [(vector, f"units{i}") for i, pair in enumerate(statistics) for vector in pair]


def forward(
    edges: Array, signal: Array, moments: Array, weights: Sequence[Array], given: Sequence[Array]
) -> tuple[Array, list[Array]]:
    """The last signal; and the earlier ones, followed by the statistics that each Dice used."""
    signals, statistics = [signal], []
    for layer in range(len(weights) // 3):
        alpha, w, bias = weights[3 * layer : 3 * layer + 3]
        own = given[2 * layer : 2 * layer + 2]
        statistics.append(np.array(own) if own else steps.statistics_of(moments, len(signal)))
        signals.append(empty(len(signal), len(bias)))
        dice, measures = steps.parameters(statistics[-1], alpha), not own and 3 * layer + 3 < len(weights)
        (moments,) = in_parallel(
            _later, edges, signals[-2], dice, widened(w), bias[None], measures, signals[-1]
        )
    return signals[-1], [*signals[:-1], *statistics]


def backward(
    edges: Array, upstream: Array, result: Array, kept: Sequence[Array], weights: Sequence[Array]
) -> tuple[tuple[Array, Array, Array], list[Array]]:
    """The arguments with which `correct` gives the first signal's gradient, and the weights' gradients."""
    depth = len(kept) // 2
    above, d_weights = (result, np.zeros((3, result.shape[1]), np.float32), upstream), list[Array]()
    for layer in reversed(range(depth)):
        signal, (alpha, w, _) = kept[layer], weights[3 * layer : 3 * layer + 3]
        dice, d_signal = steps.parameters(kept[depth + layer], alpha), empty(*signal.shape)
        d_w, sums = in_parallel(_unlater, edges, signal, dice, widened(w.T), *above, d_signal)
        d_weights = [sums[2], d_w[:-1, : w.shape[1]], d_w[-1, : w.shape[1]], *d_weights]
        above = (signal, steps.correction_of(sums, dice, len(signal)), d_signal)
    return above, d_weights


@kernel_with(types.none(MATRIX, MATRIX, types.boolean, RESULT, types.float64[:, ::1]))
def store_signal(dense: Array, bias: Array, measures: bool, signal: Array, moments: Array) -> None:
    for row in range(len(signal)):
        for column in range(0, signal.shape[1], LANES):
            store(signal, row, column, load(dense, row, column) + load(bias, 0, column))
    if measures:
        add_moments(signal, moments)


@kernel
def _later(
    start: int, stop: int, signal: Array, dice: Array, w: Array, bias: Array, measures: bool, result: Array
) -> tuple[Array]:
    units, moments = result.shape[1], np.zeros((2, result.shape[1]))
    activated, dense = room(BLOCK, len(w)), room(BLOCK, units)
    for top in range(start, stop, BLOCK):
        size = min(BLOCK, stop - top)
        activate(signal[top : top + size], dice, activated)
        product_fetching(activated[:size, : len(w)], w, dense, False, signal[top + size : top + size + BLOCK])
        store_signal(dense, bias, measures, result[top : top + size], moments)
    return (moments,)


@kernel
def _unlater(
    start: int,
    stop: int,
    signal: Array,
    dice: Array,
    back: Array,
    result: Array,
    correction: Array,
    upstream: Array,
    d_signal: Array,
) -> tuple[Array, Array]:
    width, units, sums = signal.shape[1], len(back), np.zeros(dice.shape, np.float32)
    d_dense, d_activated = room(BLOCK, units), room(BLOCK, width)
    activated, d_weights = room(BLOCK, width + 1), room(width + 1, units)
    activated[:, width] = 1  # which makes the last row of `d_weights` the bias's gradient
    for top in range(start, stop, BLOCK):
        end = min(top + BLOCK, stop)
        correct(result[top:end], correction, upstream[top:], d_dense)
        product_fetching(d_dense[: end - top, :units], back, d_activated, False, d_signal[top:end])
        unactivate(signal[top:end], dice, d_activated, d_signal[top:], activated[:, :width], sums)
        product_fetching(
            activated[: end - top, : width + 1].T, d_dense, d_weights, True, signal[end : end + BLOCK]
        )
    return d_weights, sums
