"""Where a layer offers its work to a kernel. Each function returns None if the layer must do it itself.

A kernel's module is imported on first use, since Numba is slow to load.
"""

import math
from typing import Any

from keras_ctr._cpu import switch
from keras_ctr._cpu.common import Tensor

# In each matrix. The kernel reads them all for every row, so past this TensorFlow's products are faster.
_WEIGHTS_THAT_FIT_IN_CACHE = 128 * 128


def note_pairs(pairs: Tensor, fields: Tensor) -> Tensor:
    """Lets `attention_pooling` start from `fields`. TensorFlow prunes pairs that nothing else reads."""
    if (graph := getattr(pairs, "graph", None)) is not None:  # An eager tensor has been computed already.
        graph.keras_ctr_fields = {**getattr(graph, "keras_ctr_fields", {}), pairs.name: fields}
    return pairs


def attention_pooling(layer: Any, inputs: Tensor, training: bool | None) -> Tensor | None:
    notes = getattr(getattr(inputs, "graph", None), "keras_ctr_fields", None)
    fields = notes.get(inputs.name) if notes else None
    if fields is None or not switch.kernels_apply(training):
        return None
    from keras_ctr._cpu.kernels.pair_attention import attend_to_pairs

    return attend_to_pairs(fields, layer.kernel, layer.bias, layer.projection, bool(training))


def self_attention(
    inputs: Tensor, kernels: list[Tensor], kept: Tensor | None, heads: int, training: bool | None
) -> Tensor | None:
    if math.prod(kernels[0].shape) > _WEIGHTS_THAT_FIT_IN_CACHE or not switch.kernels_apply(training):
        return None
    from keras_ctr._cpu.kernels.self_attention import attend_to_fields

    return attend_to_fields(inputs, kernels, kept, heads, bool(training))


def dice(layer: Any, signal: Tensor) -> Tensor | None:
    """Dice in training, without a mask."""
    if not switch.kernels_apply(training=True):
        return None
    from keras_ctr._cpu.kernels.dice import dice_in_training

    return dice_in_training(signal, layer)


def dropout(layer: Any, inputs: Tensor) -> Tensor | None:
    """Dropout in training. Its draws differ from those of the plain form."""
    if not 0 < layer.rate < 1 or layer.noise_shape or not switch.kernels_apply(training=True):
        return None
    from keras_ctr._cpu.kernels.dropout import dropout

    return dropout(inputs, layer.rate, layer.seed_generator.next())


def recency(layer: Any, events: Tensor, ago: Tensor, edges: Any, training: bool | None) -> Tensor | None:
    """For packed events, of which each is in the step whose two `edges` hold its `ago`."""
    if not switch.kernels_apply(training):
        return None
    import tensorflow as tf

    from keras_ctr._cpu.kernels.recency import scale_and_shift

    steps = tf.raw_ops.Bucketize(input=ago, boundaries=edges[1:-1].tolist())
    return scale_and_shift(events, steps, layer.scales, layer.shifts)


def tower(layers: list[Any], inputs: Tensor, training: bool | None) -> Tensor | None:
    if not _fit_dice_network(layers, training):
        return None
    from keras_ctr._cpu.kernels.tower import tower

    return tower(inputs, layers, training)


def target_attention(layer: Any, query: Tensor, keys: Tensor, events: Any, training: bool | None) -> Any:
    """Each event's score, and each row's weighted sum."""
    if layer.score != "mlp" or not _fit_dice_network(layer.mlp(), training):
        return None
    from keras_ctr._cpu.kernels.target_attention import attend_to_events

    scores, pooled = attend_to_events(
        keys, events.lengths(), query, layer.first_layer(), layer.mlp(), training
    )
    if layer.use_softmax:
        scores = events.softmax(scores, training)
        pooled = events.weighted_sum(keys, scores, training)
    return scores, pooled


def _fit_dice_network(layers: list[Any], training: bool | None) -> bool:
    """Whether every second layer is a Dice, and in training one that is not frozen."""
    fit = [type(layer).__name__ == "Dice" and (layer.trainable or not training) for layer in layers[1::2]]
    return bool(fit) and all(fit) and switch.kernels_apply(training)


def recurrence(cell: Any, events: Any, inputs: tuple[Tensor, ...], training: bool | None) -> Any:
    """The state after each event, and each row's last. The kernel reads packed events only."""
    if events.real is not None or not switch.kernels_apply(training):
        return None
    from keras_ctr._cpu.kernels.recurrence import run_gru

    return run_gru(events, *inputs, weights=(cell.kernel, cell.bias, cell.recurrent_kernel))
