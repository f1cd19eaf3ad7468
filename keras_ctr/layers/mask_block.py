"""The block that MaskNet is made of."""

from typing import Any

import keras
from keras import ops

from keras_ctr._common.checks import whole_number
from keras_ctr.layers.common import Shape, Tensor, check_shape, register
from keras_ctr.layers.weight_options import Initializer, Regularizer, WeightOptions


@register
class MaskBlock(WeightOptions):
    """Masks a vector by what the row holds, then mixes it (Wang et al., 2021, https://arxiv.org/abs/2102.07619).

        mask = relu(x W_1 + b_1) W_2 + b_2
        out  = relu(LayerNorm((mask * v) W))

    `b_2` always starts at one, so that an untrained block lets `v` through.

    Args:
        units: The width of the result.
        ratio: The width of the mask's hidden layer, over the width of `v`.

    Call arguments:
        embeddings: `x`, the joined raw embeddings, of shape `(batch, any)`.
        hidden: `v`, of shape `(batch, dim)`. The result is `(batch, units)`.

    Examples:
        >>> tuple(MaskBlock(5)(ops.ones((2, 8)), ops.ones((2, 3))).shape)
        (2, 5)
    """

    def __init__(
        self,
        units: int = 64,
        *,
        ratio: float = 1.0,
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
        if not 0 < ratio <= 100:
            raise ValueError(f"`ratio` must be above 0 and at most 100, but got {ratio!r}.")
        self.units, self.ratio = whole_number("units", units), ratio
        self.norm = keras.layers.LayerNormalization(epsilon=1e-5, dtype=self.dtype_policy, name="norm")

    def build(self, embeddings_shape: Any, hidden_shape: Any) -> None:
        check_shape(self, "embeddings", embeddings_shape, ("batch", "dim"))
        check_shape(self, "hidden", hidden_shape, ("batch", "dim"))
        dim = hidden_shape[-1]
        wide = max(1, round(self.ratio * dim))
        self.wide_kernel = self._new_weight("kernel", (embeddings_shape[-1], wide), "wide_kernel")
        self.wide_bias = self._new_weight("bias", (wide,), "wide_bias")
        self.mask_kernel = self._new_weight("kernel", (wide, dim), "mask_kernel")
        self.mask_bias = self._new_weight("bias", (dim,), "mask_bias", initializer="ones")
        self.kernel = self._new_weight("kernel", (dim, self.units))
        self.norm.build((None, self.units))

    def call(self, embeddings: Tensor, hidden: Tensor) -> Tensor:
        wide = ops.relu(ops.matmul(embeddings, self.wide_kernel) + self.wide_bias)
        mask = ops.matmul(wide, self.mask_kernel) + self.mask_bias
        return ops.relu(self.norm(ops.matmul(mask * hidden, self.kernel)))

    def compute_output_shape(self, embeddings_shape: Shape, hidden_shape: Shape) -> Shape:
        return (hidden_shape[0], self.units)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units, "ratio": self.ratio}
