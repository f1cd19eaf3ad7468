"""Dice on a batch's own statistics: as a layer, and as steps that other kernels take on a block of rows.

The steps share a matrix `dice`, whose rows are each unit's mean, `1 / sqrt(variance + epsilon)` and alpha.
"""

from typing import Any

import numpy as np
import tensorflow as tf
from numba import types

from keras_ctr._cpu.common import DICE_EPSILON, Tensor
from keras_ctr._cpu.kernels.buffers import empty
from keras_ctr._cpu.kernels.compiling import kernel, kernel_with
from keras_ctr._cpu.kernels.lanes import LANES, exp, filled, load, store
from keras_ctr._cpu.kernels.matrices import MATRIX, RESULT, Array, room
from keras_ctr._cpu.kernels.running import in_parallel, run, shares

BLOCK = 80  # rows that stay in the fastest cache, and a multiple of every tile's height but one
ROWS_A_SHARE = 1024


def dice_in_training(signal: Tensor, layer: Any) -> Tensor:
    """A `Dice` layer's result on `(..., units)`. It also moves the layer's averages."""
    rows = tf.reshape(signal, (-1, signal.shape[-1]))
    inputs = [(rows, "rows units"), (layer.alpha, "units")]
    result, statistics = run(_forward, _backward, inputs, ["rows units", "2 units"])
    layer.remember(statistics[0], statistics[1], tf.shape(rows)[0])
    return tf.reshape(result, tf.shape(signal))


def _forward(signal: Array, alpha: Array) -> list[Array]:
    edges, result = shares(len(signal), ROWS_A_SHARE), empty(*signal.shape)
    statistics = statistics_of(in_parallel(_measure, edges, signal)[0][None], len(signal))
    in_parallel(_activate, edges, signal, parameters(statistics, alpha), result)
    return [result, statistics]


def _backward(upstream: Array, _: Array, statistics: Array, signal: Array, alpha: Array) -> list[Array]:
    edges, d_signal = shares(len(signal), ROWS_A_SHARE), empty(*signal.shape)
    dice = parameters(statistics, alpha)
    (sums,) = in_parallel(_unactivate, edges, signal, dice, upstream, d_signal)
    in_parallel(_correct, edges, signal, correction_of(sums[None], dice, len(signal)), d_signal)
    return [d_signal, sums[2]]


@kernel_with(types.float32[:, ::1](types.float64[:, :, ::1], types.intp))
def statistics_of(moments: Array, count: int) -> Array:
    """Each unit's mean and variance, from what `add_moments` gave for each share."""
    statistics = np.zeros(moments.shape[1:], np.float32)
    for unit in range(moments.shape[2]):
        mean = mean_square = 0.0
        for share in range(len(moments)):
            mean += moments[share, 0, unit] / max(count, 1)
            mean_square += moments[share, 1, unit] / max(count, 1)
        statistics[0, unit], statistics[1, unit] = mean, np.maximum(mean_square - mean * mean, 0.0)
    return statistics


@kernel_with(RESULT(MATRIX, types.Array(types.float32, 1, "A", readonly=True)))
def parameters(statistics: Array, alpha: Array) -> Array:
    dice = room(3, len(alpha))
    for unit in range(len(alpha)):
        dice[0, unit], dice[2, unit] = statistics[0, unit], alpha[unit]
        dice[1, unit] = 1 / np.sqrt(statistics[1, unit] + DICE_EPSILON)
    return dice


@kernel_with(RESULT(types.float32[:, :, ::1], MATRIX, types.intp))
def correction_of(sums: Array, dice: Array, count: int) -> Array:
    """Every row also moves the batch's statistics, as in batch normalisation. `correct` takes that off."""
    correction = room(3, sums.shape[2])
    for unit in range(sums.shape[2]):
        correction[0, unit], scale = dice[0, unit], dice[1, unit]
        for share in range(len(sums)):
            correction[1, unit] += scale * sums[share, 0, unit] / max(count, 1)
            correction[2, unit] += scale * scale * sums[share, 1, unit] / max(count, 1)
    return correction


@kernel_with(types.none(MATRIX, types.float64[:, ::1]))
def add_moments(signal: Array, moments: Array) -> None:
    """Adds the sums of the values and of their squares. Centring on one row keeps a small variance."""
    rows, units = signal.shape
    block = room(2, units)
    for column in range(0, units, LANES):
        first, sums, squares = load(signal, 0, column), filled(0), filled(0)
        for row in range(1, rows):
            distance = load(signal, row, column) - first
            sums += distance
            squares += distance * distance
        store(block, 0, column, sums)
        store(block, 1, column, squares)
    for unit in range(units):
        origin = np.float64(signal[0, unit])
        moments[0, unit] += rows * origin + block[0, unit]
        moments[1, unit] += rows * origin**2 + 2 * origin * block[0, unit] + block[1, unit]


@kernel_with(types.none(MATRIX, MATRIX, RESULT))
def activate(signal: Array, dice: Array, result: Array) -> None:
    for column in range(0, signal.shape[1], LANES):
        mean, scale, alpha = load(dice, 0, column), load(dice, 1, column), load(dice, 2, column)
        for row in range(len(signal)):
            s = load(signal, row, column)
            store(result, row, column, s * (alpha + (1 - alpha) / (1 + exp((mean - s) * scale))))


@kernel_with(types.none(MATRIX, MATRIX, MATRIX, RESULT, RESULT, RESULT))
def unactivate(
    signal: Array, dice: Array, upstream: Array, d_signal: Array, result: Array, sums: Array
) -> None:
    """The gradient with the statistics held fixed, and Dice's result again.

    Adds to `sums` the two terms of `correction_of`, and alpha's gradient.
    """
    for column in range(0, signal.shape[1], LANES):
        mean, scale, alpha = load(dice, 0, column), load(dice, 1, column), load(dice, 2, column)
        by_mean, by_variance, by_alpha = filled(0), filled(0), filled(0)
        for row in range(len(signal)):
            s, d_result = load(signal, row, column), load(upstream, row, column)
            standard = (s - mean) * scale
            gate = 1 / (1 + exp(0 - standard))
            slope = alpha + gate * (1 - alpha)
            d_alpha = d_result * s * (1 - gate)
            d_standard = d_alpha * gate * (1 - alpha)
            store(result, row, column, s * slope)
            store(d_signal, row, column, d_result * slope + d_standard * scale)
            by_mean += d_standard
            by_variance += d_standard * standard
            by_alpha += d_alpha
        store(sums, 0, column, load(sums, 0, column) + by_mean)
        store(sums, 1, column, load(sums, 1, column) + by_variance)
        store(sums, 2, column, load(sums, 2, column) + by_alpha)


@kernel_with(types.none(MATRIX, MATRIX, MATRIX, RESULT))
def correct(signal: Array, correction: Array, d_signal: Array, corrected: Array) -> None:
    for row in range(len(signal)):
        for column in range(0, signal.shape[1], LANES):
            centred = load(signal, row, column) - load(correction, 0, column)
            through = load(correction, 1, column) + load(correction, 2, column) * centred
            store(corrected, row, column, load(d_signal, row, column) - through)


@kernel
def _measure(start: int, stop: int, signal: Array) -> tuple[Array]:
    moments = np.zeros((2, signal.shape[1]))
    for top in range(start, stop, BLOCK):
        add_moments(signal[top : min(top + BLOCK, stop)], moments)
    return (moments,)


@kernel
def _activate(start: int, stop: int, signal: Array, dice: Array, result: Array) -> None:
    for top in range(start, stop, BLOCK):
        activate(signal[top : min(top + BLOCK, stop)], dice, result[top:])


@kernel
def _unactivate(
    start: int, stop: int, signal: Array, dice: Array, upstream: Array, d_signal: Array
) -> tuple[Array]:
    sums, unused = np.zeros((3, signal.shape[1]), np.float32), room(BLOCK, signal.shape[1])
    for top in range(start, stop, BLOCK):
        unactivate(signal[top : min(top + BLOCK, stop)], dice, upstream[top:], d_signal[top:], unused, sums)
    return (sums,)


@kernel
def _correct(start: int, stop: int, signal: Array, correction: Array, d_signal: Array) -> None:
    correct(signal[start:stop], correction, d_signal[start:], d_signal[start:])
