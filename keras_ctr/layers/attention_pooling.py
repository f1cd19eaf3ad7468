"""AFM's attention: a learned weighted mean of a set of vectors."""

from typing import Any

from keras import ops

from keras_ctr._common.checks import whole_number
from keras_ctr._cpu import fusing
from keras_ctr._cpu.common import Shape, Tensor
from keras_ctr.layers.base import Layer
from keras_ctr.layers.common import check_shape, masked_softmax, non_negative, output_spec, register
from keras_ctr.layers.weight_options import Initializer, Regularizer, WeightOptions, l2_or


@register
class AttentionPooling(WeightOptions, Layer):
    """Pools vectors with the attention network of AFM (Xiao et al., https://arxiv.org/abs/1708.04617).

        s_i = h . relu(W p_i + b)
        a   = softmax_i(s)
        out = sum_i a_i p_i

    Args:
        units: The width of the attention network.
        l2: Adds `l2 * sum(W^2)` to the loss, as the paper does.

    Call arguments:
        inputs: `(batch, items, dim)`. The result is `(batch, dim)`.
        mask: Optional boolean `(batch, items)`. With no real item the result is zero.
        return_attention_scores: Also return `a`, of shape `(batch, items)`.

    Examples:
        >>> pooled, scores = AttentionPooling(units=4)(ops.ones((2, 6, 8)), return_attention_scores=True)
        >>> tuple(pooled.shape), tuple(scores.shape)
        ((2, 8), (2, 6))
    """

    attends_over = "inputs"

    def __init__(
        self,
        units: int = 16,
        *,
        l2: float = 0.0,
        kernel_initializer: Initializer = "glorot_uniform",
        bias_initializer: Initializer = "zeros",
        kernel_regularizer: Regularizer = None,
        bias_regularizer: Regularizer = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._keep_options(
            kernel_initializer=kernel_initializer,
            bias_initializer=bias_initializer,
            kernel_regularizer=kernel_regularizer,
            bias_regularizer=bias_regularizer,
        )
        self.units = whole_number("units", units)
        self.l2 = non_negative("l2", l2)

    def build(self, input_shape: Shape) -> None:
        check_shape(self, "inputs", input_shape, ("batch", "items", "dim"))
        penalty = l2_or(self.l2, self.kernel_regularizer, "kernel_regularizer")
        self.kernel = self._new_weight("kernel", (input_shape[-1], self.units), regularizer=penalty)
        self.bias = self._new_weight("bias", (self.units,))
        self.projection = self._new_weight("kernel", (self.units, 1), "projection")

    def call(
        self,
        inputs: Tensor,
        mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
    ) -> Any:
        may_fuse = mask is None and not return_attention_scores
        if may_fuse and (fused := fusing.attention_pooling(self, inputs, training)) is not None:
            return fused
        if mask is not None:
            inputs = ops.where(ops.expand_dims(ops.cast(mask, "bool"), -1), inputs, 0)
        hidden = ops.relu(ops.matmul(inputs, self.kernel) + self.bias)  # (B, N, units)
        logits = ops.squeeze(ops.matmul(hidden, self.projection), axis=-1)  # (B, N)
        scores = ops.cast(masked_softmax(logits, mask), self.compute_dtype)
        pooled = ops.einsum("bn,bnd->bd", scores, inputs)
        return (pooled, scores) if return_attention_scores else pooled

    def compute_mask(self, inputs: Tensor, previous_mask: Any = None) -> None:
        return None

    def compute_output_spec(
        self, inputs: Tensor, mask: Any = None, return_attention_scores: bool = False, training: Any = None
    ) -> Any:
        batch, items, dim = inputs.shape
        return output_spec(self, (batch, dim), (batch, items), return_attention_scores)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units, "l2": self.l2}
