"""Several small networks side by side."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import keras
from keras import ops

from keras_ctr._common.checks import whole_number
from keras_ctr.layers.common import Shape, Tensor, check_shape, register, widths
from keras_ctr.layers.weight_options import Initializer, Regularizer, WeightOptions, fresh


@register
class Experts(WeightOptions):
    """MLPs that read the same input, as in MMoE (Ma et al., KDD 2018, https://doi.org/10.1145/3219819.3220007).

        f_i = relu(... relu(x W_i + b_i) ...)       for each expert i

    It takes `(batch, dim)` and gives `(batch, count, units[-1])`.

    Args:
        count: The number of experts.
        units: The widths of each.

    Examples:
        >>> tuple(Experts(3, (8, 4))(ops.ones((2, 16))).shape)
        (2, 3, 4)
    """

    def __init__(
        self,
        count: int = 3,
        units: Sequence[int] = (128, 64),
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
        self.count, self.units = whole_number("count", count), widths("units", units)
        if not self.units:
            raise ValueError("An expert needs at least one layer, but `units` is empty.")

    def build(self, input_shape: Shape) -> None:
        check_shape(self, "inputs", input_shape, ("batch", "dim"))
        self.kernels, self.biases = [], []
        for depth, (before, width) in enumerate(pairwise((input_shape[-1] or 0, *self.units))):
            shape, start = (self.count, before, width), self._initial_kernels
            self.kernels.append(self._new_weight("kernel", shape, f"kernel_{depth}", initializer=start))
            self.biases.append(self._new_weight("bias", (self.count, width), f"bias_{depth}"))

    def _initial_kernels(self, shape: Shape, dtype: str) -> Tensor:
        """One expert at a time, since an initializer goes by the shape."""
        each = (keras.initializers.get(fresh(self.kernel_initializer)) for _ in range(self.count))
        return ops.stack([initializer(shape[1:], dtype=dtype) for initializer in each])

    def call(self, inputs: Tensor) -> Tensor:
        # Plain products are what a CPU fuses with their bias and activation. The first is shared.
        joined = ops.concatenate(ops.unstack(self.kernels[0]), axis=1)
        first = ops.relu(ops.matmul(inputs, joined) + ops.reshape(self.biases[0], (-1,)))
        hidden = ops.split(first, self.count, axis=1)
        for kernels, biases in zip(self.kernels[1:], self.biases[1:], strict=True):
            weights = zip(hidden, ops.unstack(kernels), ops.unstack(biases), strict=True)
            hidden = [ops.relu(ops.matmul(x, kernel) + bias) for x, kernel, bias in weights]
        return ops.stack(hidden, axis=1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], self.count, self.units[-1])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "count": self.count, "units": list(self.units)}
