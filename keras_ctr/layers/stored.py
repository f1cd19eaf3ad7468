"""Layers that only files written by version 0.1 hold."""

from typing import Any

import keras
from keras import ops

from keras_ctr.layers.attention_pooling import AttentionPooling
from keras_ctr.layers.common import Shape, Tensor, register
from keras_ctr.layers.pairwise_interaction import PairwiseInteraction


@register
class PairAttention(AttentionPooling):
    """`AttentionPooling(units)(PairwiseInteraction()(fields))` as one layer."""

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.pairing = PairwiseInteraction(dtype=self.dtype_policy)
        self.pairing.build(input_shape)

    def call(self, inputs: Tensor, return_attention_scores: bool = False, training: Any = None) -> Any:  # type: ignore[override]
        return super().call(self.pairing(inputs), None, return_attention_scores, training)

    def compute_output_spec(self, inputs: Tensor, *args: Any, **kwargs: Any) -> Any:
        return super().compute_output_spec(self.pairing.compute_output_spec(inputs), None, *args, **kwargs)


@register
class JoinHistories(keras.Layer):
    """`Concatenate()` times `scale`."""

    keeps_positions = True

    def __init__(self, scale: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scale = scale

    def call(self, inputs: list[Tensor]) -> Tensor:
        joined = ops.concatenate(inputs, axis=-1)
        return joined if self.scale == 1 else joined * self.scale

    def compute_mask(self, inputs: list[Tensor], previous_mask: Any = None) -> None:
        return None
