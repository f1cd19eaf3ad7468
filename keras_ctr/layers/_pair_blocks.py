"""AFM's attention over pairs, arranged for a CPU's cache."""

import tensorflow as tf

from keras_ctr.layers._blocks import in_blocks
from keras_ctr.layers._common import Tensor
from keras_ctr.layers.pairwise_interaction import pair_count


def _attend(fields: Tensor, weights: list[Tensor]) -> Tensor:
    kernel, bias, projection = weights
    rows, count, dim = fields.shape
    # The pairs' order does not matter to their weighted sum, and whole shifted copies are the cheapest to
    # multiply. With an even count the last shift meets each pair twice, so half of it is cut off.
    twice = tf.concat([fields, fields], axis=1)
    shifts = [fields * twice[:, shift : shift + count] for shift in range(1, count // 2 + 1)]
    pairs = tf.concat(shifts, axis=1)[:, : pair_count(count)]
    logits = tf.nn.relu(tf.reshape(pairs, (-1, dim)) @ kernel + bias) @ projection
    scores = tf.nn.softmax(tf.cast(tf.reshape(logits, (rows, -1)), tf.float32))
    return tf.einsum("bp,bpd->bd", tf.cast(scores, pairs.dtype), pairs)


def attend_to_pairs(fields: Tensor, kernel: Tensor, bias: Tensor, projection: Tensor) -> Tensor:
    floats = pair_count(fields.shape[1]) * max(kernel.shape)
    return in_blocks(_attend, fields, [kernel, bias, projection], floats_per_row=floats)
