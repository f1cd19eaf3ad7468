"""The sequence layers at inference, for the case that all of a user's candidates share one history.

The layers themselves would need the history repeated for each candidate. These forms give the same
numbers from the same weights without that, and each export checks that they do.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from keras_ctr._cpu.common import DICE_EPSILON
from keras_ctr.layers import AGRU, AUGRU, Dice, InterestExtractor, TargetAttention
from keras_ctr.layers.gru_cells import GRUCell

# A loop's own bookkeeping costs as much as a step of so few rows.
_STEPS_A_TURN = 5


def attend(
    layer: TargetAttention, query: tf.Tensor, value: tf.Tensor, mask: tf.Tensor
) -> tuple[tf.Tensor, ...]:
    """`TargetAttention`'s output and scores, from a query for each candidate and a history for each user."""

    def one_user(queries: tf.Tensor, keys: tf.Tensor, times: tf.Tensor) -> tuple[tf.Tensor, ...]:
        if layer.score == "bilinear":
            scores = tf.matmul(queries, tf.matmul(keys, layer.kernel, transpose_b=True), transpose_b=True)
        else:
            scores = _mlp_scores(layer, queries, keys)  # (N, events)
        if layer.use_softmax:
            scores = tf.nn.softmax(scores)
        places = tf.cast(tf.equal(times[:, None], tf.range(tf.shape(value)[1])), tf.float32)
        return tf.matmul(scores, keys), tf.matmul(scores, places)

    return _each_user(one_user, query, value, mask, widths=(value.shape[2], value.shape[1]))


def evolve(layer: AUGRU | AGRU, sequences: tf.Tensor, scores: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """The last state of an attentional GRU, from scores for each candidate and a sequence for each user."""

    def one_user(weights: tf.Tensor, events: tf.Tensor, times: tf.Tensor) -> tuple[tf.Tensor]:
        by_step = [*layer.cell.project(events), tf.gather(tf.transpose(weights), times)[:, :, None]]
        return (_recur(layer.cell, by_step, keeps_states=False),)

    return _each_user(one_user, scores, sequences, mask, widths=(layer.units,))[0]


def extract(layer: InterestExtractor, events: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """`InterestExtractor`'s output for the few rows of a request, where skipping padding does not pay."""
    real, time = tf.cast(mask, tf.float32)[:, :, None], tf.shape(events)[1]
    steps = tf.reduce_max(tf.where(mask, tf.range(time), 0)) + 1
    by_step = [
        tf.transpose(tensor[:, :steps], (1, 0, 2)) for tensor in (tf.where(real > 0, events, 0.0), real)
    ]
    states = _recur(layer.cell, layer.cell.project(*by_step), keeps_states=True)[:steps]
    padded = tf.pad(tf.transpose(states, (1, 0, 2)), [(0, 0), (0, time - steps), (0, 0)])
    return tf.ensure_shape(padded * real, events.shape)


def _recur(cell: GRUCell, by_step: list[tf.Tensor], keeps_states: bool) -> tf.Tensor:
    """All states or the last, from projections and scores with time first. A score of 0 keeps the state."""
    step, turns = cell.stepper(), -(-tf.shape(by_step[0])[0] // _STEPS_A_TURN)

    def by_turn(tensor: tf.Tensor) -> tf.Tensor:
        steps, *others = tf.unstack(tf.shape(tensor))
        padded = tf.pad(tensor, [(0, turns * _STEPS_A_TURN - steps)] + [(0, 0)] * len(others))
        return tf.reshape(padded, [turns, _STEPS_A_TURN, *others])

    grouped = [by_turn(tensor) for tensor in by_step]

    def advance(turn: tf.Tensor, state: tf.Tensor, kept: tf.TensorArray) -> tuple[Any, ...]:
        states = [state]
        for now in zip(*(tf.unstack(tf.gather(tensor, turn)) for tensor in grouped), strict=True):
            states.append(tf.ensure_shape(step(list(now), states[-1]), state.shape))
        return turn + 1, states[-1], kept.write(turn, tf.stack(states[1:])) if keeps_states else kept

    rows = tf.shape(by_step[-1])[1]
    start = (0, tf.zeros([rows, cell.units]), tf.TensorArray(tf.float32, turns))
    _, last, kept = tf.while_loop(lambda turn, *_: turn < turns, advance, start)
    return tf.reshape(kept.stack(), [-1, rows, cell.units]) if keeps_states else last


def _each_user(
    compute: Callable[..., tuple[tf.Tensor, ...]],
    of_candidates: tf.Tensor,
    sequences: tf.Tensor,
    mask: tf.Tensor,
    widths: tuple[int | None, ...],
) -> tuple[tf.Tensor, ...]:
    """Joins the results of `compute(a user's candidate rows, their real events, those events' positions)`."""
    rows, users = tf.shape(of_candidates)[0], tf.shape(sequences)[0]
    grouped = tf.reshape(of_candidates, [users, rows // users, tf.shape(of_candidates)[1]])

    def of_user(user: tf.Tensor) -> tuple[tf.Tensor, ...]:
        times = tf.cast(tf.where(mask[user])[:, 0], tf.int32)
        # An empty history gives zeros, but not by itself: oneDNN crashes on a product without columns.
        has_events = tf.size(times) > 0
        times = tf.pad(times, [[0, 1 - tf.cast(has_events, tf.int32)]])
        results = compute(grouped[user], tf.gather(sequences[user], times), times)
        return tuple(tf.where(has_events, result, 0.0) for result in results)

    results = tf.map_fn(of_user, tf.range(users), fn_output_signature=(tf.float32,) * len(widths))
    return tuple(
        tf.ensure_shape(tf.reshape(result, [rows, tf.shape(result)[2]]), [None, width])
        for result, width in zip(results, widths, strict=True)
    )


def _mlp_scores(layer: TargetAttention, queries: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    """MLP([q, k, q - k, q * k]) for every pair of a query and a key.

    The hidden values are large, so each Dice's scales go into the small matrices on either side of it.
    """
    kernels, biases, activations = _folded(layer)
    of_key, of_product, of_query = tf.split(kernels[0], 3)
    # Given k the first layer is affine in q, so one product with all keys' matrices side by side computes it.
    terms = tf.stack([keys, tf.ones_like(keys)], axis=2)
    slopes = tf.einsum("tdk,dku->dtu", terms, tf.stack([of_product, of_query], axis=1))
    slopes = tf.reshape(slopes, [keys.shape[1], -1])
    offsets = tf.reshape(tf.matmul(keys, of_key) + biases[0], [-1])

    def score(queries: tf.Tensor) -> tf.Tensor:
        hidden = tf.reshape(tf.nn.bias_add(tf.matmul(queries, slopes), offsets), [-1, kernels[0].shape[1]])
        for activation, kernel, bias in zip(activations, kernels[1:], biases[1:], strict=True):
            hidden = tf.nn.bias_add(tf.matmul(activation(hidden), kernel), bias)
        return tf.reshape(hidden, [-1, tf.shape(keys)[0]])

    # Two chains of operations keep two cores busier than one chain that is split at every operation.
    half = (tf.shape(queries)[0] + 1) // 2
    return tf.concat(
        [score(queries[:half]), score(queries[-half:])[2 * half - tf.shape(queries)[0] :]], axis=0
    )


def _folded(layer: TargetAttention) -> tuple[list[tf.Tensor], list[tf.Tensor], list[Callable[..., Any]]]:
    """The attention MLP, with Dice rewritten so that it multiplies by no per-unit vector.

    With d = 2 std, u = s / d and c = 1 - alpha:  Dice(s) = (std c) u (tanh(u - mean / d) + 1 + 2 alpha / c).
    TensorFlow's tanh is faster than its sigmoid.
    """
    of_event, of_query, bias = layer.first_layer()
    activations, later = layer.mlp()[1::2], layer.mlp()[2::2]
    kernels = [tf.concat([of_event, of_query], 0), *(tf.convert_to_tensor(dense.kernel) for dense in later)]
    biases = [bias, *(tf.convert_to_tensor(dense.bias) for dense in later)]
    for depth, dice in enumerate(activations):
        if isinstance(dice, Dice):
            std = tf.sqrt(dice.moving_variance + DICE_EPSILON)
            slope = 1 - dice.alpha
            slope = tf.where(tf.equal(slope, 0), 1e-12, slope)
            kernels[depth], biases[depth] = kernels[depth] / (2 * std), biases[depth] / (2 * std)
            kernels[depth + 1] *= (std * slope)[:, None]
            activations[depth] = partial(
                _unscaled_dice, shift=-dice.moving_mean / (2 * std), floor=1 + 2 * dice.alpha / slope
            )
    return kernels, biases, activations


def _unscaled_dice(scaled: tf.Tensor, shift: tf.Tensor, floor: tf.Tensor) -> tf.Tensor:
    return tf.nn.bias_add(tf.tanh(tf.nn.bias_add(scaled, shift)), floor) * scaled
