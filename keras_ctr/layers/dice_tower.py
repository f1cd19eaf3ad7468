"""DIN's tower: dense layers with Dice between them."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_ctr._cpu import fusing
from keras_ctr.layers.base import Layer
from keras_ctr.layers.common import Shape, Tensor, check_shape, dropout_rate, register, widths
from keras_ctr.layers.dice import Dice
from keras_ctr.layers.dropout import Dropout
from keras_ctr.layers.weight_options import Initializer, Regularizer, WeightOptions


@register
class DiceTower(WeightOptions, Layer):
    """The tower of DIN (Zhou et al., https://arxiv.org/abs/1706.06978), from `(batch, dim)` to `(batch, 1)`.

        logit = Dense(1)(Dice(Dense(... Dice(Dense(x)))))

    It equals its `layers` in a row. Held together, they run as one kernel on a CPU. The logit is float32.

    Args:
        units: The hidden widths.
        dropout: The share of each Dice's outputs dropped in training.

    Examples:
        >>> tuple(DiceTower((8, 4))(keras.ops.ones((2, 16))).shape)
        (2, 1)
    """

    def __init__(
        self,
        units: Sequence[int] = (200, 80),
        *,
        dropout: float = 0.0,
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
        self.units, self.dropout = widths("units", units), dropout_rate(dropout)
        self.layers = []
        for depth, width in enumerate(self.units):
            self.layers += [
                keras.layers.Dense(
                    width, dtype=self.dtype_policy, name=f"{self.name}_dense_{depth}", **self._options()
                ),
                Dice(dtype=self.dtype_policy, name=f"{self.name}_activation_{depth}"),
            ]
            self.layers += [Dropout(dropout, dtype=self.dtype_policy)] if dropout else []
        self.layers.append(
            keras.layers.Dense(1, dtype="float32", name=f"{self.name}_logit", **self._options())
        )

    def build(self, input_shape: Shape) -> None:
        check_shape(self, "inputs", input_shape, ("batch", "dim"))
        for layer in self.layers:
            layer.build(input_shape)
            input_shape = layer.compute_output_shape(input_shape)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        layers = [layer for layer in self.layers if training or not isinstance(layer, Dropout)]
        if (fused := fusing.tower(layers, inputs, training)) is not None:
            return fused
        for layer in layers:
            inputs = layer(inputs, training=training)
        return inputs

    def compute_output_spec(self, inputs: Tensor, training: Any = None) -> Tensor:
        return keras.KerasTensor((inputs.shape[0], 1), dtype="float32")

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": list(self.units), "dropout": self.dropout}
