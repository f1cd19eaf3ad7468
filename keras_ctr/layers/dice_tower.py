"""The built-in models' tower, for the case that nothing but Dice stands between its dense layers."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_ctr._cpu import switch
from keras_ctr.layers.common import Shape, Tensor, register
from keras_ctr.layers.dice import Dice


@register
class DiceTower(keras.Layer):
    """Equal to its `layers` in a row: `Dense` and `Dice` for each of `units`, then a float32 `Dense(1)`.

    Holding them together lets the CPU path run them as one kernel.
    """

    def __init__(self, units: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = tuple(units)
        self.layers = []
        for depth, width in enumerate(self.units):
            self.layers += [
                keras.layers.Dense(width, dtype=self.dtype_policy, name=f"{self.name}_dense_{depth}"),
                Dice(dtype=self.dtype_policy, name=f"{self.name}_activation_{depth}"),
            ]
        self.layers.append(keras.layers.Dense(1, dtype="float32", name=f"{self.name}_logit"))

    def build(self, input_shape: Shape) -> None:
        for layer in self.layers:
            layer.build(input_shape)
            input_shape = layer.compute_output_shape(input_shape)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        first, later = self.layers[0], list(zip(self.layers[1::2], self.layers[2::2], strict=True))
        if switch.use_kernels(training) and (not training or all(dice.trainable for dice, _ in later)):
            from keras_ctr._cpu.kernels.tower import tower

            return tower(inputs, first, later, training)
        hidden = first(inputs)
        for dice, dense in later:
            hidden = dense(dice(hidden, training=training))
        return hidden

    def compute_output_spec(self, inputs: Tensor, training: Any = None) -> Tensor:
        return keras.KerasTensor((inputs.shape[0], 1), dtype="float32")

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": list(self.units)}
