"""The GRU cells over packed events. A group of rows of similar length takes its steps together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numba import types

from keras_ctr._cpu.common import Tensor
from keras_ctr._cpu.kernels import lanes
from keras_ctr._cpu.kernels.buffers import empty
from keras_ctr._cpu.kernels.compiling import inlined, kernel, kernel_with
from keras_ctr._cpu.kernels.lanes import LANES, Lanes, exp, filled, load, store, total, where_positive
from keras_ctr._cpu.kernels.matrices import MATRIX, RESULT, Array, product, room, widened
from keras_ctr._cpu.kernels.running import in_parallel, run, shares_of_rows

_GROUP = 40
_EVENTS_A_SHARE = 2048


def run_gru(
    events: Any, features: Tensor, score: Tensor | None = None, *, weights: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """`GRUCell.run` on `PackedEvents`. `weights` are the kernel, the bias and the recurrent kernel."""
    w, bias, recurrent = map(tf.convert_to_tensor, weights)
    score = tf.ones_like(features[:, 0]) if score is None else tf.reshape(score, [-1])
    inputs = [
        (features, f"events {w.shape[0]}"),
        (score, "events"),
        (tf.concat([w, bias[None]], axis=0), "dim+1 gates"),
        (recurrent, "units gates"),
    ]
    (states,) = run(_forward, _backward, inputs, ["events units"], [(events.lengths(), "batch")])
    states = tf.cast(states, features.dtype)
    return states, events.last(states)


def _schedule(lengths: Array) -> tuple[Array, Array, Array]:
    """Shares of the rows, and the rows' first events and lengths, longest first."""
    order = np.argsort(-lengths, kind="stable")
    firsts = np.cumsum(lengths, dtype=np.intp) - lengths
    return shares_of_rows(lengths[order], _EVENTS_A_SHARE), firsts[order], lengths[order]


def _forward(features: Array, score: Array, w: Array, recurrent: Array, lengths: Array) -> list[Array]:
    states = empty(len(features), len(recurrent))
    in_parallel(_advance, *_schedule(lengths), (features, score, w, recurrent), states)
    return [states]


def _backward(
    upstream: Array, states: Array, features: Array, score: Array, w: Array, recurrent: Array, lengths: Array
) -> list[Array]:
    gradients = (empty(*features.shape), empty(len(score)))
    arguments = ((features, score, w, recurrent), (states, upstream), gradients)
    return [*gradients, *(d[:, : w.shape[1]] for d in in_parallel(_retrace, *_schedule(lengths), *arguments))]


@inlined
def _tanh(x: Lanes) -> Lanes:
    # Embeddings start small, and near zero the quotient has few correct digits.
    quotient, square = 2 / (1 + exp(-2 * x)) - 1, x * x
    series = x * (1 + square * (-1 / 3 + square * (2 / 15 - square * (17 / 315))))
    return quotient + where_positive(0.04 - square, series - quotient)


@inlined
def _gates(of_input: Array, of_state: Array, row: int, column: int, units: int) -> tuple[Lanes, ...]:
    """u, r, `Uc s` and c. Lanes past `units` hold other gates' values, and are never stored."""
    reset_at = column + (of_input.shape[1] // units - 2) * units
    update = filled(1)
    if reset_at > column:
        update = 1 / (1 + exp(0 - load(of_input, row, column) - load(of_state, row, column)))
    reset = 1 / (1 + exp(0 - load(of_input, row, reset_at) - load(of_state, row, reset_at)))
    recalled = load(of_state, row, reset_at + units)
    return update, reset, recalled, _tanh(load(of_input, row, reset_at + units) + reset * recalled)


@kernel_with(types.none(MATRIX, types.intp[::1], types.intp, RESULT))
def _gather(source: Array, firsts: Array, step: int, target: Array) -> None:
    """The entries of one step, for the rows that start at `firsts`."""
    for row in range(len(firsts)):
        for column in range(0, source.shape[1], LANES):
            store(target, row, column, load(source, firsts[row] + step, column) if step >= 0 else filled(0))


@kernel
def _room_for_group(dim: int, units: int, width: int) -> tuple[Array, Array, Array, Array]:
    """For one step's inputs and states, and the projections of each."""
    x = room(_GROUP, dim + 1)[:, : dim + 1]
    x[:, dim] = 1  # for the bias
    return x, room(_GROUP, units)[:, :units], room(_GROUP, width), room(_GROUP, width)


@kernel
def _advance(start: int, stop: int, firsts: Array, lengths: Array, inputs: Any, states: Array) -> None:
    features, score, w, u = inputs
    dim, (units, width) = features.shape[1], u.shape
    weights, recurrent = widened(w), widened(u)
    x, state, of_input, of_state = _room_for_group(dim, units, width)
    for top in range(start, stop, _GROUP):
        live = min(_GROUP, stop - top)
        _gather(states, firsts[top : top + live], -1, state)
        for step in range(lengths[top]):
            while lengths[top + live - 1] <= step:
                live -= 1
            _gather(features, firsts[top : top + live], step, x[:, :dim])
            product(x[:live], weights, of_input, False)
            product(state[:live], recurrent, of_state, False)
            for row in range(live):
                event = firsts[top + row] + step
                for column in range(0, units, LANES):
                    lanes.prefetch(features, event + 1, column)
                    update, _, _, c = _gates(of_input[:, :width], of_state, row, column, units)
                    s = load(state, row, column)
                    s += update * score[event] * (c - s)
                    store(state, row, column, s)
                    store(states, event, column, s)


@kernel
def _retrace(
    start: int, stop: int, firsts: Array, lengths: Array, inputs: Any, results: Any, gradients: Any
) -> tuple[Array, Array]:
    (features, score, w, u), (states, upstream), (d_features, d_score) = inputs, results, gradients
    dim, (units, width) = features.shape[1], u.shape
    weights, recurrent, back, recurrent_back = widened(w), widened(u), widened(w[:dim].T), widened(u.T)
    x, state, of_input, of_state = _room_for_group(dim, units, width)
    d_of_input, d_of_state = room(_GROUP, width), room(_GROUP, width)
    d_x, d_state, d_w, d_u = room(_GROUP, dim), room(_GROUP, units), room(dim + 1, width), room(units, width)
    reset_at, candidate_at = width - 2 * units, width - units
    for top in range(start, stop, _GROUP):
        size, live = min(_GROUP, stop - top), 0
        _gather(states, firsts[top : top + size], -1, d_state)
        for step in range(lengths[top] - 1, -1, -1):
            while live < size and lengths[top + live] > step:
                live += 1
            _gather(features, firsts[top : top + live], step, x[:, :dim])
            _gather(states, firsts[top : top + live], step - 1, state)
            product(x[:live], weights, of_input, False)
            product(state[:live], recurrent, of_state, False)
            for row in range(live):
                event, by_score = firsts[top + row] + step, filled(0)
                for column in range(0, units, LANES):
                    lanes.prefetch(features, event - 1, column)
                    lanes.prefetch(states, event - 2, column)
                    lanes.prefetch(upstream, event - 1, column)
                    update, reset, recalled, c = _gates(of_input[:, :width], of_state, row, column, units)
                    d_s = load(d_state, row, column) + load(upstream, event, column)
                    d_share = d_s * (c - load(state, row, column)) * update
                    d_c = d_s * update * score[event] * (1 - c * c)
                    d_reset = d_c * recalled * reset * (1 - reset)
                    by_score += d_share
                    store(d_state, row, column, d_s * (1 - update * score[event]))
                    for d_gates, d_candidate in ((d_of_input, d_c), (d_of_state, d_c * reset)):
                        if reset_at:
                            store(d_gates[:, :reset_at], row, column, d_share * score[event] * (1 - update))
                        store(d_gates[:, :candidate_at], row, reset_at + column, d_reset)
                        store(d_gates[:, :width], row, candidate_at + column, d_candidate)
                d_score[event] = total(by_score)
            product(x[:live].T, d_of_input, d_w, True)
            product(state[:live].T, d_of_state, d_u, True)
            product(d_of_state[:live, :width], recurrent_back, d_state, True)
            product(d_of_input[:live, :width], back, d_x, False)
            for row in range(live):
                for column in range(0, dim, LANES):
                    store(d_features, firsts[top + row] + step, column, load(d_x, row, column))
    return d_w, d_u
