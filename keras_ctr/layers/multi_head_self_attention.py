"""AutoInt's interacting layer."""

from typing import Any

import keras
from keras import ops

from keras_ctr._common.checks import whole_number
from keras_ctr._cpu import fusing
from keras_ctr._cpu.common import Shape, Tensor
from keras_ctr.layers.base import Layer
from keras_ctr.layers.common import check_shape, dropout_rate, masked_softmax, output_spec, register
from keras_ctr.layers.weight_options import Initializer, Regularizer, WeightOptions


@register
class MultiHeadSelfAttention(WeightOptions, Layer):
    """Lets every field attend to every field, as in AutoInt (Song et al., https://arxiv.org/abs/1810.11921).

        a_mk = softmax_k((Wq e_m) . (Wk e_k))       for each head
        o_m  = sum_k a_mk Wv e_k
        e'_m = relu(concat_heads(o_m) + Wres e_m)

    The defaults follow the paper. Its authors' code also scales the scores and normalises the result.

    Args:
        num_heads: The number of heads.
        head_dim: The width of each. The result is `(batch, fields, num_heads * head_dim)`.
        use_residual: Add `Wres e_m`.
        use_scale: Divide the scores by `sqrt(head_dim)`.
        use_layer_norm: Apply layer normalisation last.
        dropout: The share of attention weights dropped in training.
        seed: Seeds the dropout.

    Call arguments:
        inputs: `(batch, fields, dim)`.
        mask: Optional boolean `(batch, fields)`. A masked field is not attended to, and its result is zero.
        return_attention_scores: Also return `a`, of shape `(batch, heads, fields, fields)`, before dropout.

    Examples:
        >>> tuple(MultiHeadSelfAttention(num_heads=2, head_dim=4)(ops.ones((2, 5, 16))).shape)
        (2, 5, 8)
    """

    attends_over = "inputs"
    keeps_positions = True

    def __init__(
        self,
        num_heads: int = 2,
        head_dim: int = 32,
        *,
        use_residual: bool = True,
        use_scale: bool = False,
        use_layer_norm: bool = False,
        dropout: float = 0.0,
        seed: int | None = None,
        kernel_initializer: Initializer = "glorot_uniform",
        kernel_regularizer: Regularizer = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._keep_options(kernel_initializer=kernel_initializer, kernel_regularizer=kernel_regularizer)
        self.num_heads = whole_number("num_heads", num_heads)
        self.head_dim = whole_number("head_dim", head_dim)
        self.use_residual = use_residual
        self.use_scale = use_scale
        self.use_layer_norm = use_layer_norm
        self.dropout = dropout_rate(dropout)
        self.seed = seed
        self.supports_masking = True
        if self.dropout:
            self._draws = keras.random.SeedGenerator(seed)
        if use_layer_norm:
            self._norm = keras.layers.LayerNormalization(epsilon=1e-6, dtype=self.dtype_policy)

    def build(self, input_shape: Shape) -> None:
        check_shape(self, "inputs", input_shape, ("batch", "fields", "dim"))
        shape = (input_shape[-1], self.num_heads * self.head_dim)

        def kernel(name: str) -> keras.Variable:
            return self._new_weight("kernel", shape, f"{name}_kernel")

        self.query_kernel, self.key_kernel, self.value_kernel = map(kernel, ("query", "key", "value"))
        if self.use_residual:
            self.residual_kernel = kernel("residual")
        if self.use_layer_norm:
            self._norm.build((None, None, shape[1]))

    def call(
        self,
        inputs: Tensor,
        mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
    ) -> Any:
        if mask is not None:
            mask = ops.cast(mask, "bool")
            inputs = ops.where(ops.expand_dims(mask, -1), inputs, 0)
        kernels, kept, outputs = self._kernels(), self._kept(inputs, training), None
        if mask is None and not return_attention_scores:
            outputs = fusing.self_attention(inputs, kernels, kept, self.num_heads, training)
        if outputs is None:
            outputs, scores = self._attend(inputs, kernels, mask, kept)
        if self.use_layer_norm:
            outputs = self._norm(outputs)
        if mask is not None:
            outputs = ops.where(ops.expand_dims(mask, -1), outputs, 0)
        return (outputs, scores) if return_attention_scores else outputs

    def _attend(self, inputs: Tensor, kernels: list[Tensor], mask: Tensor | None, kept: Tensor | None) -> Any:
        # A head at a time: moving a head axis in and out would cost a sixth of a step on a CPU.
        heads = zip(*(ops.split(kernel, self.num_heads, axis=1) for kernel in kernels[:3]), strict=True)
        scores, attended, real = [], [], None if mask is None else ops.expand_dims(mask, 1)
        for head, of_head in enumerate(heads):
            query, key, value = (ops.matmul(inputs, kernel) for kernel in of_head)  # each (B, F, head_dim)
            logits = ops.matmul(query, ops.transpose(key, (0, 2, 1)))
            scores.append(weights := ops.cast(masked_softmax(logits, real), inputs.dtype))
            attended.append(ops.matmul(weights if kept is None else weights * kept[:, head], value))
        outputs = ops.concatenate(attended, axis=-1)
        if self.use_residual:
            outputs += ops.matmul(inputs, kernels[3])
        return ops.relu(outputs), ops.stack(scores, axis=1)

    def _kernels(self) -> list[Tensor]:
        """`Wq` with the scores' scale, `Wk`, `Wv` and any `Wres`."""
        scale = self.head_dim**-0.5 if self.use_scale else 1.0
        residual = [self.residual_kernel] if self.use_residual else []
        return [self.query_kernel * scale, self.key_kernel, self.value_kernel, *residual]

    def _kept(self, inputs: Tensor, training: bool | None) -> Tensor | None:
        """Dropout's factor on each attention weight."""
        if not (training and self.dropout):
            return None
        batch, fields, _ = ops.shape(inputs)
        draws = keras.random.uniform((batch, self.num_heads, fields, fields), seed=self._draws)
        return ops.cast(draws >= self.dropout, self.compute_dtype) / (1 - self.dropout)

    def compute_output_spec(
        self, inputs: Tensor, mask: Any = None, return_attention_scores: bool = False, training: Any = None
    ) -> Any:
        batch, fields, _ = inputs.shape
        outputs = (batch, fields, self.num_heads * self.head_dim)
        return output_spec(self, outputs, (batch, self.num_heads, fields, fields), return_attention_scores)

    def get_config(self) -> dict[str, Any]:
        names = ("num_heads", "head_dim", "use_residual", "use_scale", "use_layer_norm", "dropout", "seed")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}
