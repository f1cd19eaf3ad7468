"""Element-wise products of every pair of fields."""

import keras
import numpy as np
from keras import ops

from keras_ctr.layers.common import Shape, Tensor, check_shape, register


def pair_count(fields: int) -> int:
    return fields * (fields - 1) // 2


def pair_products(fields: Tensor) -> Tensor:
    # Slices rather than gathers, whose gradient is a slow scatter.
    products = [fields[:, i : i + 1] * fields[:, i + 1 :] for i in range(fields.shape[1] - 1)]
    return ops.concatenate(products, axis=1) if products else fields[:, :0]


@register
class PairwiseInteraction(keras.Layer):
    """`p_ij = e_i * e_j` for every `i < j`: the pair-wise layer of AFM (Xiao et al., IJCAI 2017).

    Takes `(batch, fields, dim)` and gives `(batch, fields * (fields - 1) / 2, dim)`, in the order (0, 1),
    (0, 2), ..., (1, 2), ... One field gives no pairs. If the fields have a Keras mask, a pair is masked
    unless both of its fields are real.

    Example:
        >>> fields = ops.array([[[2.0], [3.0], [5.0]]])
        >>> ops.convert_to_numpy(PairwiseInteraction()(fields)).ravel().tolist()
        [6.0, 10.0, 15.0]
    """

    def build(self, input_shape: Shape) -> None:
        check_shape(self, "inputs", input_shape, ("batch", "fields", "dim"))
        if input_shape[1] is None:
            raise ValueError(
                f"PairwiseInteraction needs a fixed number of fields, but got shape {input_shape}."
            )

    def call(self, inputs: Tensor) -> Tensor:
        return pair_products(inputs)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None = None) -> Tensor | None:
        if previous_mask is None:
            return None
        first, second = (
            ops.take(previous_mask, side, axis=1) for side in np.triu_indices(inputs.shape[1], 1)
        )
        return ops.logical_and(first, second)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], pair_count(input_shape[1] or 0), input_shape[2])
