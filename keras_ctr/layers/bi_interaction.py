"""The sum of all pair products, without forming them."""

import keras
from keras import ops

from keras_ctr.layers.common import Shape, Tensor, check_shape, register


@register
class BiInteraction(keras.Layer):
    """`sum_{i<j} e_i * e_j`, computed as `((sum e)^2 - sum e^2) / 2` in time linear in the fields.

    Takes `(batch, fields, dim)` and gives `(batch, dim)`. Summed over `dim` this is the second-order term
    of a factorisation machine. Fed to a tower it is NFM (He and Chua, https://arxiv.org/abs/1708.05027).

    Examples:
        >>> float(BiInteraction()(ops.array([[[2.0], [3.0], [5.0]]]))[0, 0])
        31.0
    """

    def build(self, input_shape: Shape) -> None:
        check_shape(self, "inputs", input_shape, ("batch", "fields", "dim"))

    def call(self, inputs: Tensor) -> Tensor:
        fields = ops.cast(inputs, "float32")  # the difference of two squares cancels in half precision
        total = (ops.square(ops.sum(fields, axis=1)) - ops.sum(ops.square(fields), axis=1)) / 2
        return ops.cast(total, self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], input_shape[2])
