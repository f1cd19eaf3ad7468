"""AFM's two layers as one, so that the CPU path never holds a whole batch of pairs."""

from typing import Any

from keras_ctr._cpu import switch
from keras_ctr.layers.attention_pooling import AttentionPooling
from keras_ctr.layers.common import Shape, Tensor, output_spec, register
from keras_ctr.layers.pairwise_interaction import pair_count, pair_products


@register
class PairAttention(AttentionPooling):
    """Equal to `AttentionPooling(units)(PairwiseInteraction()(fields))`, with the same weights."""

    def call(  # type: ignore[override]
        self, inputs: Tensor, return_attention_scores: bool = False, training: bool | None = None
    ) -> Any:
        if not return_attention_scores and inputs.shape[1] > 1 and switch.use_kernels(training):
            from keras_ctr._cpu.kernels.pair_attention import attend_to_pairs

            return attend_to_pairs(inputs, self.kernel, self.bias, self.projection)
        return super().call(pair_products(inputs), return_attention_scores=return_attention_scores)

    def compute_output_spec(  # type: ignore[override]
        self, inputs: Tensor, return_attention_scores: bool = False, training: Any = None
    ) -> Any:
        batch, fields, dim = inputs.shape
        scores: Shape = (batch, pair_count(fields))
        return output_spec(self, (batch, dim), scores, return_attention_scores)
