"""Element-wise products of every pair of fields."""

import math
from itertools import combinations

import numpy as np
from keras import ops

from keras_ctr._cpu import fusing
from keras_ctr.layers.base import Layer
from keras_ctr.layers.common import Shape, Tensor, check_shape, register


@register
class PairwiseInteraction(Layer):
    """`p_ij = e_i * e_j` for every `i < j`: AFM's pairs (Xiao et al., https://arxiv.org/abs/1708.04617).

    Takes `(batch, fields, dim)` and gives `(batch, fields * (fields - 1) / 2, dim)`, in the order (0, 1),
    (0, 2), ..., (1, 2), ... One field gives no pairs. If the fields have a Keras mask, a pair is masked
    unless both of its fields are real.

    Examples:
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
        # A split's gradient is one copy. A slice's fills a whole tensor, and a gather's is a slow scatter.
        products, later = [], inputs
        while later.shape[1] > 1:
            field, later = ops.split(later, [1], axis=1)
            products.append(field * later)
        return fusing.note_pairs(ops.concatenate(products, axis=1), inputs) if products else inputs[:, :0]

    def name_positions(self, fields: list[str]) -> list[tuple[str, ...]]:
        """For `explain`: the fields that each position of the result stands for."""
        return list(combinations(fields, 2))

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None = None) -> Tensor | None:
        if previous_mask is None:
            return None
        first, second = (
            ops.take(previous_mask, side, axis=1) for side in np.triu_indices(inputs.shape[1], 1)
        )
        return ops.logical_and(first, second)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], math.comb(input_shape[1] or 0, 2), input_shape[2])
