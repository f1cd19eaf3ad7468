"""DIN's data-adaptive activation."""

from typing import Any

from keras import ops

from keras_ctr._cpu import fusing
from keras_ctr._cpu.common import DICE_EPSILON
from keras_ctr.layers.base import Layer
from keras_ctr.layers.common import Shape, Tensor, register
from keras_ctr.layers.weight_options import Initializer, Regularizer, WeightOptions


@register
class Dice(WeightOptions, Layer):
    """A PReLU whose bend follows the data: DIN's activation (Zhou et al., https://arxiv.org/abs/1706.06978).

        p    = sigmoid((s - mean) / sqrt(variance + 1e-8))
        f(s) = p s + (1 - p) alpha s

    Each unit of the last axis has its own learned `alpha` and its own statistics: the batch's in training,
    and moving averages otherwise. The averages follow the latest batches closely at first, so they are
    usable after a few steps.

    Args:
        momentum: The share of the moving averages that a step keeps, once training is under way.

    Call arguments:
        inputs: `(batch, ..., units)`. The result has this shape.
        mask: Optional boolean, of the inputs' shape without its last axis. Masked positions stay out of the
            statistics.

    Examples:
        >>> tuple(Dice()(ops.ones((2, 8))).shape)
        (2, 8)
    """

    keeps_positions = True

    def __init__(
        self,
        *,
        momentum: float = 0.99,
        alpha_initializer: Initializer = "zeros",
        alpha_regularizer: Regularizer = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._keep_options(alpha_initializer=alpha_initializer, alpha_regularizer=alpha_regularizer)
        if not 0 <= momentum < 1:
            raise ValueError(f"`momentum` must be at least 0 and below 1, but got {momentum!r}.")
        self.momentum = float(momentum)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) < 2 or input_shape[-1] is None:
            raise ValueError(f"Dice takes a tensor of shape (batch, ..., units), but got {input_shape}.")
        units = (input_shape[-1],)
        self.alpha = self._new_weight("alpha", units, autocast=False)
        state = {"trainable": False, "autocast": False, "aggregation": "mean"}
        self.moving_mean = self.add_weight(name="moving_mean", shape=units, initializer="zeros", **state)
        self.moving_variance = self.add_weight(
            name="moving_variance", shape=units, initializer="ones", **state
        )
        self._updates = self.add_weight(name="updates", shape=(), initializer="zeros", **state)

    def call(self, inputs: Tensor, mask: Tensor | None = None, training: bool | None = None) -> Tensor:
        signal = ops.cast(inputs, "float32")
        if not (training and self.trainable):
            result = self._activate(signal, self.moving_mean, self.moving_variance)
        elif mask is not None or (result := fusing.dice(self, signal)) is None:
            result = self._activate(signal, *self._measure(signal, mask))
        return ops.cast(result, self.compute_dtype)

    def _activate(self, signal: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        gate = ops.sigmoid((signal - mean) * ops.rsqrt(variance + DICE_EPSILON))
        return signal * (self.alpha + gate * (1 - self.alpha))

    def _measure(self, signal: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        rows = ops.reshape(signal, (-1, signal.shape[-1]))
        real = ops.cast(ops.ones_like(rows[:, :1]) if mask is None else ops.reshape(mask, (-1, 1)), "bool")
        count = ops.sum(ops.cast(real, "float32"))
        mean = ops.sum(ops.where(real, rows, 0), axis=0) / ops.maximum(count, 1.0)
        variance = ops.sum(ops.square(ops.where(real, rows - mean, 0)), axis=0) / ops.maximum(count, 1.0)
        self.remember(mean, variance, count)
        return mean, variance

    def remember(self, mean: Tensor, variance: Tensor, count: Tensor) -> None:
        """Moves the averages toward the statistics of a batch of `count` positions."""
        # One position has no spread to learn from. The first batch replaces the initial values outright.
        informative = ops.cast(count > 1, "float32")
        rate = informative * ops.maximum(1 - self.momentum, 8 / (8 + self._updates))
        self.moving_mean.assign(self.moving_mean + rate * (mean - self.moving_mean))
        self.moving_variance.assign(self.moving_variance + rate * (variance - self.moving_variance))
        self._updates.assign(self._updates + informative)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "momentum": self.momentum}
