"""AFM's attention over pairs, arranged for a CPU's cache."""

import tensorflow as tf

from keras_ctr.layers._blocks import in_blocks
from keras_ctr.layers._common import Tensor
from keras_ctr.layers.pairwise_interaction import pair_count, pair_products


def _attend(fields: Tensor, weights: list[Tensor]) -> Tensor:
    kernel, bias, projection = weights
    pairs = pair_products(fields)
    logits = tf.reduce_sum(tf.nn.relu(pairs @ kernel + bias) * projection[:, 0], -1)
    return tf.reduce_sum(tf.nn.softmax(logits)[:, :, None] * pairs, 1)


def attend_to_pairs(fields: Tensor, kernel: Tensor, bias: Tensor, projection: Tensor) -> Tensor:
    floats = pair_count(fields.shape[1]) * max(kernel.shape)
    return in_blocks(_attend, fields, [kernel, bias, projection], floats_per_row=floats)
