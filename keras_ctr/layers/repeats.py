"""How often, and how lately, the candidate itself is in the history."""

from typing import Any

import keras
from keras import ops

from keras_ctr.features.base import FIRST_VALUE_INDEX
from keras_ctr.layers.common import Shape, Tensor, check_shape, events_ago, register


@register
class Repeats(keras.Layer):
    """Counts the candidate in a history. Attention can only approach that, and in a shop it matters most.

        m_t = 1 if event t is the candidate, else 0           a_t = the number of events after t
        out = [log(1 + sum_t m_t),  max_t m_t / log2(2 + a_t),  log(1 + sum_t m_t / sqrt(1 + a_t)),
               log(1 + events) / 4]

    It reads encoded inputs, so a request needs nothing new. An unknown or missing value matches nothing.

    Call arguments:
        candidate: `(batch,)`, the encoded input of a `Categorical` column.
        history: `(batch, time)`, the encoded input of a `History` of it. The result is `(batch, 4)`.
        mask: Boolean `(batch, time)`, as from `schema.mask`, with the real events first.

    Examples:
        >>> history = ops.array([[7, 5, 7, 0]])
        >>> round(float(Repeats()(ops.array([7]), history, mask=history != 0)[0, 0]), 4)  # log(1 + 2)
        1.0986
    """

    def build(self, candidate_shape: Shape, history_shape: Shape) -> None:
        check_shape(self, "candidate", candidate_shape, ("batch",))
        check_shape(self, "history", history_shape, ("batch", "time"))

    def call(self, candidate: Tensor, history: Tensor, mask: Tensor | None = None) -> Tensor:
        mask = ops.not_equal(history, 0) if mask is None else mask
        known = ops.where(candidate >= FIRST_VALUE_INDEX, candidate, -1)
        matches = ops.cast(ops.logical_and(ops.equal(history, ops.expand_dims(known, 1)), mask), "float32")
        events, ago = events_ago(mask)
        nearness = matches * ops.rsqrt(1 + ago)
        # The nearest match has the largest nearness, which saves a logarithm for each event.
        nearest = ops.max(nearness, axis=1)
        recency = ops.sign(nearest) / ops.log2(1 + ops.maximum(nearest, 1e-4) ** -2)
        # ONNX has no log1p.
        counts = ops.log(1 + ops.sum(matches, axis=1)), ops.log(1 + ops.sum(nearness, axis=1))
        features = ops.stack([counts[0], recency, counts[1], ops.log(1 + events) / 4], axis=1)
        return ops.cast(features, self.compute_dtype)

    def compute_mask(self, inputs: Tensor, previous_mask: Any = None) -> None:
        return None

    def compute_output_spec(self, candidate: Tensor, history: Tensor, mask: Any = None) -> Tensor:
        return keras.KerasTensor((history.shape[0], 4), dtype=self.compute_dtype)
