"""The sequence layers at inference, for the case that all of a user's candidates share one history.

The layers themselves would need the history repeated for each candidate. These forms give the same
numbers from the same weights without that, and each export checks that they do.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from keras_ctr.layers import AGRU, AUGRU, Dice, TargetAttention
from keras_ctr.layers.dice import _EPSILON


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
        padded = tf.math.unsorted_segment_sum(tf.transpose(scores), times, tf.shape(value)[1])
        return tf.matmul(scores, keys), tf.transpose(padded)

    return _each_user(one_user, query, value, mask, widths=(value.shape[2], value.shape[1]))


def evolve(layer: AUGRU | AGRU, sequences: tf.Tensor, scores: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """The last state of an attentional GRU, from scores for each candidate and a sequence for each user."""
    cell = layer.cell
    recurrent_kernels = cell._by_gate(cell.recurrent_kernel)

    def one_user(weights: tf.Tensor, events: tf.Tensor, times: tf.Tensor) -> tuple[tf.Tensor]:
        by_step = [*cell._project(events), tf.gather(tf.transpose(weights), times)[:, :, None]]

        def advance(step: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return step + 1, cell._step(
                [tf.gather(tensor, step) for tensor in by_step], state, recurrent_kernels
            )

        start = (0, tf.zeros([tf.shape(weights)[0], cell.units]))
        steps = tf.size(times)
        return (tf.while_loop(lambda step, _: step < steps, advance, start)[1],)

    return _each_user(one_user, scores, sequences, mask, widths=(cell.units,))[0]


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
    of_query, of_key, of_difference, of_product = tf.split(kernels[0], 4)
    # Given k the first layer is affine in q, so one product with all keys' matrices side by side computes it.
    slopes = (of_query + of_difference)[:, None] + of_product[:, None] * tf.transpose(keys)[:, :, None]
    offsets = tf.matmul(keys, of_key - of_difference) + biases[0]
    pairs = tf.shape(queries)[0] * tf.shape(keys)[0]
    hidden = tf.matmul(queries, tf.reshape(slopes, [keys.shape[1], tf.size(offsets)]))
    hidden = tf.nn.bias_add(hidden, tf.reshape(offsets, [-1]))
    hidden = tf.reshape(hidden, [pairs, kernels[0].shape[1]])
    for activation, kernel, bias in zip(activations, kernels[1:], biases[1:], strict=True):
        hidden = tf.nn.bias_add(tf.matmul(activation(hidden), kernel), bias)
    return tf.reshape(hidden, [tf.shape(queries)[0], tf.shape(keys)[0]])


def _folded(layer: TargetAttention) -> tuple[list[tf.Tensor], list[tf.Tensor], list[Callable[..., Any]]]:
    """The attention MLP, with Dice rewritten so that it multiplies by no per-unit vector.

    With d = 2 std, u = s / d and c = 1 - alpha:  Dice(s) = (std c) u (tanh(u - mean / d) + 1 + 2 alpha / c).
    TensorFlow's tanh is faster than its sigmoid.
    """
    kernels = [keras.ops.convert_to_tensor(dense.kernel) for dense in layer._dense]
    biases = [keras.ops.convert_to_tensor(dense.bias) for dense in layer._dense]
    activations = list(layer._activations)
    for depth, dice in enumerate(activations):
        if isinstance(dice, Dice):
            std = tf.sqrt(dice.moving_variance + _EPSILON)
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
