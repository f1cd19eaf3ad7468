"""One layer of the cross network of DCN-V2."""

from typing import Any

import keras
from keras import ops

from keras_ctr._common.checks import whole_number
from keras_ctr.layers.common import Shape, Tensor, check_shape, register


@register
class CrossLayer(keras.Layer):
    """Raises the degree of feature crosses by one (Wang et al., WWW 2021, https://arxiv.org/abs/2008.13535).

        x_{l+1} = x_0 * (x_l W + b) + x_l

    Args:
        rank: With a number, `W = U V` for matrices of shapes `(dim, rank)` and `(rank, dim)`. A quarter of
            `dim` loses little. By default `W` is a full `(dim, dim)` matrix.

    Call arguments:
        first: `x_0`, the joined embeddings, of shape `(batch, dim)`.
        latest: `x_l`, of the same shape, which the result has too.

    Example:
        >>> first = ops.ones((2, 8))
        >>> tuple(CrossLayer(rank=2)(first, CrossLayer()(first, first)).shape)
        (2, 8)
    """

    def __init__(self, rank: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rank = None if rank is None else whole_number("rank", rank)

    def build(self, first_shape: Shape, latest_shape: Shape) -> None:
        check_shape(self, "first", first_shape, ("batch", "dim"))
        if tuple(latest_shape[1:]) != tuple(first_shape[1:]):
            raise ValueError(
                f"CrossLayer takes two tensors of one shape, but got {first_shape} and {latest_shape}."
            )
        dim = first_shape[-1]
        if self.rank:
            self.down_kernel = self.add_weight(name="down_kernel", shape=(dim, self.rank))
        self.kernel = self.add_weight(name="kernel", shape=(self.rank or dim, dim))
        self.bias = self.add_weight(name="bias", shape=(dim,), initializer="zeros")

    def call(self, first: Tensor, latest: Tensor) -> Tensor:
        reduced = ops.matmul(latest, self.down_kernel) if self.rank else latest
        return first * (ops.matmul(reduced, self.kernel) + self.bias) + latest

    def compute_output_shape(self, first_shape: Shape, latest_shape: Shape) -> Shape:
        return first_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rank": self.rank}
