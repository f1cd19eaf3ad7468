"""FinalMLP's feature selection."""

from typing import Any

import keras
from keras import ops

from keras_ctr._common.checks import whole_number
from keras_ctr.layers.common import Shape, Tensor, check_shape, register
from keras_ctr.layers.weight_options import Initializer, Regularizer, WeightOptions


@register
class FeatureGate(WeightOptions):
    """Reweighs a stream's input (Mao et al., AAAI 2023, https://arxiv.org/abs/2304.00902).

        out = x * 2 sigmoid(relu(c W_1 + b_1) W_2 + b_2)

    Args:
        units: The hidden width of the gate.

    Call arguments:
        inputs: `x`, of shape `(batch, dim)`, which the result has too.
        context: `c`, of shape `(batch, any)`, such as the user's embeddings. Without it `c` is a learned
            vector, and the gate is the same for every row.

    Examples:
        >>> tuple(FeatureGate(4)(ops.ones((2, 8)), ops.ones((2, 3))).shape)
        (2, 8)
    """

    def __init__(
        self,
        units: int = 64,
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
        self.units = whole_number("units", units)
        self.hidden = keras.layers.Dense(
            units, "relu", dtype=self.dtype_policy, name="hidden", **self._options()
        )
        self.gate = keras.layers.Dense(1, "sigmoid", dtype=self.dtype_policy, name="gate", **self._options())

    def build(self, inputs_shape: Shape, context_shape: Shape | None = None) -> None:
        check_shape(self, "inputs", inputs_shape, ("batch", "dim"))
        if context_shape is None:
            self.context = self._new_weight("kernel", context_shape := (1, self.units), "context")
        check_shape(self, "context", context_shape, ("batch", "dim"))
        self.gate.units = inputs_shape[-1]
        self.hidden.build(context_shape)
        self.gate.build((None, self.units))

    def call(self, inputs: Tensor, context: Tensor | None = None) -> Tensor:
        context = ops.convert_to_tensor(self.context) if context is None else context
        return inputs * 2 * self.gate(self.hidden(context))

    def compute_output_shape(self, inputs_shape: Shape, context_shape: Shape | None = None) -> Shape:
        return inputs_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units}
