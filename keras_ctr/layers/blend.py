"""The weighted sum with which several models become one."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_ctr.layers.common import Shape, Tensor, register


@register
class Blend(keras.Layer):
    """Adds up several models' logits with fixed weights, as in stacking (Wolpert, Neural Networks 1992).

        z = sum_m w_m z_m

    It takes a list of `(batch, 1)` tensors and gives one. `explain` shows a logit that it cannot split
    into terms as one share, under its member's name.

    Args:
        members: The models' names.
        factors: Their weights `w_m`.

    Examples:
        >>> float(Blend(["a", "b"], [0.25, 0.5])([keras.ops.ones((1, 1))] * 2)[0, 0])
        0.75
    """

    def __init__(self, members: Sequence[str], factors: Sequence[float], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not 0 < len(members) == len(factors):
            raise ValueError(f"Blend takes a factor for each member, but got {factors!r} for {members!r}.")
        self.members, self.factors = tuple(members), tuple(map(float, factors))

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return sum(factor * logit for factor, logit in zip(self.factors, inputs, strict=True))

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return input_shape[0]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "members": list(self.members), "factors": list(self.factors)}
