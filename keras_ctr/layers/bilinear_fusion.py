"""FinalMLP's way to join its two streams."""

from typing import Any

from keras import ops

from keras_ctr._common.checks import whole_number
from keras_ctr.layers.common import Shape, Tensor, check_shape, register
from keras_ctr.layers.weight_options import Initializer, Regularizer, WeightOptions


@register
class BilinearFusion(WeightOptions):
    """A logit from two streams and their interaction (Mao et al., AAAI 2023, https://arxiv.org/abs/2304.00902).

        z = b + w_1 . o_1 + w_2 . o_2 + sum_j o_1j W_j o_2j

    Args:
        num_heads: The number of chunks `o_sj` that each stream is cut into. It must divide both widths.

    Call arguments:
        first: `o_1`, of shape `(batch, dim)`.
        second: `o_2`, which may have another width. The result is `(batch, 1)`.

    Examples:
        >>> tuple(BilinearFusion(num_heads=2)(ops.ones((3, 8)), ops.ones((3, 4))).shape)
        (3, 1)
    """

    def __init__(
        self,
        num_heads: int = 1,
        *,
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
        self.num_heads = whole_number("num_heads", num_heads)

    def build(self, first_shape: Any, second_shape: Any) -> None:
        check_shape(self, "first", first_shape, ("batch", "dim"))
        check_shape(self, "second", second_shape, ("batch", "dim"))
        heads, dims = self.num_heads, (first_shape[-1], second_shape[-1])
        if any(dim % heads for dim in dims):
            raise ValueError(f"`num_heads` must divide the widths of both streams, {dims}, but got {heads}.")
        self.linear_kernel = self._new_weight("kernel", (sum(dims), 1), "linear_kernel")
        self.bias = self._new_weight("bias", (1,))
        self.kernel = self._new_weight("kernel", (heads, dims[0] // heads, dims[1] // heads))

    def call(self, first: Tensor, second: Tensor) -> Tensor:
        linear = ops.matmul(ops.concatenate([first, second], axis=1), self.linear_kernel) + self.bias
        chunks = ops.reshape(first, (-1, *self.kernel.shape[:2]))  # (B, heads, dim / heads)
        projected = ops.reshape(ops.einsum("bhi,hij->bhj", chunks, self.kernel), (-1, second.shape[-1]))
        return linear + ops.sum(projected * second, axis=1, keepdims=True)

    def compute_output_shape(self, first_shape: Shape, second_shape: Shape) -> Shape:
        return (first_shape[0], 1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "num_heads": self.num_heads}
