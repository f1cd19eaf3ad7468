"""One layer of the cross network of DCN-V2."""

from typing import Any

from keras import ops

from keras_ctr._common.checks import whole_number
from keras_ctr.layers.common import Shape, Tensor, check_shape, register
from keras_ctr.layers.weight_options import Initializer, Regularizer, WeightOptions


@register
class CrossLayer(WeightOptions):
    """Raises the degree of feature crosses by one (Wang et al., WWW 2021, https://arxiv.org/abs/2008.13535).

        x_{l+1} = x_0 * (x_l W + b) + x_l

    Args:
        rank: With a number, `W = U V` for matrices of shapes `(dim, rank)` and `(rank, dim)`. A quarter of
            `dim` loses little. By default `W` is a full `(dim, dim)` matrix.

    Call arguments:
        first: `x_0`, the joined embeddings, of shape `(batch, dim)`.
        latest: `x_l`, of the same shape, which the result has too.

    Examples:
        >>> first = ops.ones((2, 8))
        >>> tuple(CrossLayer(rank=2)(first, CrossLayer()(first, first)).shape)
        (2, 8)
    """

    def __init__(
        self,
        rank: int | None = None,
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
        self.rank = None if rank is None else whole_number("rank", rank)

    def build(self, first_shape: Shape, latest_shape: Shape) -> None:
        check_shape(self, "first", first_shape, ("batch", "dim"))
        if tuple(latest_shape[1:]) != tuple(first_shape[1:]):
            raise ValueError(
                f"CrossLayer takes two tensors of one shape, but got {first_shape} and {latest_shape}."
            )
        dim = first_shape[-1]
        if self.rank:
            self.down_kernel = self._new_weight("kernel", (dim, self.rank), "down_kernel")
        self.kernel = self._new_weight("kernel", (self.rank or dim, dim))
        self.bias = self._new_weight("bias", (dim,))

    def call(self, first: Tensor, latest: Tensor) -> Tensor:
        reduced = ops.matmul(latest, self.down_kernel) if self.rank else latest
        return first * (ops.matmul(reduced, self.kernel) + self.bias) + latest

    def compute_output_shape(self, first_shape: Shape, latest_shape: Shape) -> Shape:
        return first_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rank": self.rank}
