"""The last step of a calibrated model."""

import math
from typing import Any

import keras
from keras import ops

from keras_ctr.layers.common import Shape, Tensor, register

_EDGE = 1e-12


def logit(probabilities: Tensor) -> Tensor:
    return ops.log(ops.maximum(probabilities, _EDGE)) - ops.log(ops.maximum(1 - probabilities, _EDGE))


@register
class Calibration(keras.Layer):
    """Corrects a model's output without changing its order, as Platt (1999) does. It computes in float32.

        p' = sigmoid(slope * logit(p) + shift)        or, for regression,  y' = slope * y + shift

    Args:
        slope: Above 0.
        shift: `log(w)` undoes training on a share `w` of the negatives (He et al., ADKDD 2014).
        task: "binary" for a probability, or "regression".

    Examples:
        >>> round(float(Calibration(shift=math.log(0.1))(ops.array([[0.5]]))[0, 0]), 4)  # 1 / 11
        0.0909
    """

    def __init__(self, slope: float = 1.0, shift: float = 0.0, task: str = "binary", **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        if not (0 < slope < math.inf and math.isfinite(shift) and task in ("binary", "regression")):
            raise ValueError(
                f"Calibration got slope={slope!r}, shift={shift!r} and task={task!r}. Pass a slope above 0, "
                "a finite shift, and 'binary' or 'regression'."
            )
        self.slope, self.shift, self.task = float(slope), float(shift), task

    def call(self, inputs: Tensor) -> Tensor:
        if self.task == "regression":
            return self.slope * inputs + self.shift
        return ops.sigmoid(self.slope * logit(inputs) + self.shift)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "slope": self.slope, "shift": self.shift, "task": self.task}
