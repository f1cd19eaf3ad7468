"""Adagrad that leaves unread embedding rows alone."""

from typing import Any

from keras import ops

from keras_ctr.layers.common import Tensor, register
from keras_ctr.optimizers._lazy import LazyOptimizer


@register
class LazyAdagrad(LazyOptimizer):
    """Adagrad (Duchi et al., 2011) that touches only the embedding rows that a batch reads.

    Without weight decay it gives the same weights as ordinary Adagrad, which moves no unread row either.

    Args:
        learning_rate: A number or a Keras schedule.
        initial_accumulator_value: Where the sum of squared gradients starts. A rare id's gradients are tiny,
            so Keras's 0.1 would all but freeze its row.
        epsilon: Added to that sum, under the root.
        weight_decay: As for `LazyAdam`.
        **kwargs: As for `LazyAdam`.
    """

    def __init__(
        self,
        learning_rate: Any = 0.05,
        initial_accumulator_value: float = 1e-8,
        epsilon: float = 1e-10,
        weight_decay: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, weight_decay=weight_decay, **kwargs)
        self.initial_accumulator_value = initial_accumulator_value
        self.epsilon = epsilon

    def _initial_slots(self) -> dict[str, float]:
        return {"accumulator": self.initial_accumulator_value}

    def _rule(self, gradient: Tensor, slots: list[Tensor], step: Tensor) -> tuple[Tensor, list[Tensor]]:
        accumulator = slots[0] + ops.square(gradient)
        return gradient / ops.sqrt(accumulator + self.epsilon), [accumulator]

    def get_config(self) -> dict[str, Any]:
        own = {"initial_accumulator_value": self.initial_accumulator_value, "epsilon": self.epsilon}
        return {**super().get_config(), **own}
