"""A conversion that can only follow a click."""

from typing import Any

import keras
from keras import ops

from keras_ctr.layers.common import Tensor, register


@register
class Funnel(keras.Layer):
    """The three rates of ESMM (Ma et al., SIGIR 2018, https://arxiv.org/abs/1804.07931), from two logits.

        click = sigmoid(z_1)        conversion_given_click = sigmoid(z_2)        conversion = their product

    It takes a list of two `(batch, 1)` logits, and gives a dict of three float32 probabilities, to be a
    model's outputs. `fit` refuses a row with a conversion and no click.

    Args:
        click: The first label.
        conversion: The label that follows it.

    Examples:
        >>> rates = Funnel("clicked", "bought")([ops.zeros((1, 1))] * 2)
        >>> {name: float(rate[0, 0]) for name, rate in sorted(rates.items())}
        {'bought': 0.25, 'bought_given_clicked': 0.5, 'clicked': 0.5}
    """

    def __init__(self, click: str, conversion: str, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.click, self.conversion = click, conversion
        self.conditional = f"{conversion}_given_{click}"

    def call(self, inputs: list[Tensor]) -> dict[str, Tensor]:
        first, second = inputs
        return {
            self.click: ops.sigmoid(first),
            self.conversion: ops.sigmoid(_joint_logit(first, second)),
            self.conditional: ops.sigmoid(second),
        }

    def compute_output_spec(self, inputs: list[Tensor]) -> dict[str, Tensor]:
        names = self.click, self.conversion, self.conditional
        return {name: keras.KerasTensor(inputs[0].shape, dtype="float32") for name in names}

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "click": self.click, "conversion": self.conversion}


def _joint_logit(first: Tensor, second: Tensor) -> Tensor:
    """Exact however small the product is, for Keras's loss: 1 / odds = e^-a + e^-b + e^-(a + b)."""
    return -ops.logsumexp(ops.stack([-first, -second, -first - second]), axis=0)
