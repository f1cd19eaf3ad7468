"""Adam that leaves unread embedding rows alone."""

from functools import partial
from typing import Any

import keras
from keras import ops

from keras_ctr.layers.common import Tensor, register
from keras_ctr.optimizers._lazy import LazyOptimizer


@register
class LazyAdam(LazyOptimizer):
    """Adam (Kingma and Ba, 2015) that updates only the embedding rows that a batch reads, and their moments.

    A step's work then goes with the batch, not with the size of the tables. Other weights get ordinary Adam.

    Args:
        learning_rate: A number or a Keras schedule.
        beta_1: The decay of the gradient's mean.
        beta_2: The decay of the gradient's mean square.
        epsilon: Added to the root of the mean square.
        weight_decay: Each step multiplies weights by `1 - learning_rate * weight_decay`. A row that was not
            read for some steps catches up on them when it is next updated, at the rate then in force.
        **kwargs: The other arguments of Keras optimizers. With `use_ema` or `gradient_accumulation_steps`
            each step passes over whole tables. Clipping and `loss_scale_factor` keep it sparse.

    Examples:
        >>> LazyAdam(3e-3, clipnorm=1.0).clipnorm
        1.0
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        weight_decay: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, weight_decay=weight_decay, **kwargs)
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.epsilon = epsilon

    def _initial_slots(self) -> dict[str, float]:
        return {"momentum": 0.0, "velocity": 0.0}

    def _rule(self, gradient: Tensor, slots: list[Tensor], step: Tensor) -> tuple[Tensor, list[Tensor]]:
        momentum = self.beta_1 * slots[0] + (1 - self.beta_1) * gradient
        velocity = self.beta_2 * slots[1] + (1 - self.beta_2) * ops.square(gradient)
        correction = ops.sqrt(1 - ops.power(self.beta_2, step)) / (1 - ops.power(self.beta_1, step))
        return correction * momentum / (ops.sqrt(velocity) + self.epsilon), [momentum, velocity]

    def _update_in_one_operation(self, gradient: Tensor, variable: Any, slots: list[Any], rate: Any) -> bool:
        import tensorflow as tf

        weights = variable.value if isinstance(variable, keras.Variable) else variable
        number = partial(tf.cast, dtype=weights.dtype)
        step = number(self.iterations.value + 1)
        beta_1, beta_2 = (tf.constant(beta, weights.dtype) for beta in (self.beta_1, self.beta_2))
        tf.raw_ops.ResourceApplyAdam(
            var=weights.handle,
            m=slots[0].value.handle,
            v=slots[1].value.handle,
            beta1_power=beta_1**step,
            beta2_power=beta_2**step,
            lr=rate,
            beta1=beta_1,
            beta2=beta_2,
            epsilon=tf.constant(self.epsilon, weights.dtype),
            grad=number(gradient),
        )
        return True

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "beta_1": self.beta_1, "beta_2": self.beta_2, "epsilon": self.epsilon}
