"""One task's mixture of experts."""

from typing import Any

from keras import ops

from keras_ctr.layers.common import Shape, Tensor, check_shape, masked_softmax, output_spec, register
from keras_ctr.layers.weight_options import Initializer, Regularizer, WeightOptions


@register
class ExpertGate(WeightOptions):
    """Mixes experts by the row, as in MMoE (Ma et al., KDD 2018, https://doi.org/10.1145/3219819.3220007).

        g = softmax(x W)        out = sum_i g_i f_i

    Args:
        task: The label that this gate serves, which `explain` shows.

    Call arguments:
        inputs: `x`, of shape `(batch, dim)`.
        experts: `f`, of shape `(batch, experts, width)`. The result is `(batch, width)`.
        return_attention_scores: Also return `g`, of shape `(batch, experts)`.

    Examples:
        >>> rows = ops.ones((2, 16))
        >>> tuple(ExpertGate("clicked")(rows, ops.ones((2, 3, 4))).shape)
        (2, 4)
    """

    attends_over = "experts"

    def __init__(
        self,
        task: str | None = None,
        *,
        kernel_initializer: Initializer = "glorot_uniform",
        kernel_regularizer: Regularizer = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._keep_options(kernel_initializer=kernel_initializer, kernel_regularizer=kernel_regularizer)
        self.task = task

    def build(self, inputs_shape: Shape, experts_shape: Shape) -> None:
        check_shape(self, "inputs", inputs_shape, ("batch", "dim"))
        check_shape(self, "experts", experts_shape, ("batch", "experts", "width"))
        self.kernel = self._new_weight("kernel", (inputs_shape[-1], experts_shape[1]))

    def call(self, inputs: Tensor, experts: Tensor, return_attention_scores: bool = False) -> Any:
        gates = ops.cast(masked_softmax(ops.matmul(inputs, self.kernel)), self.compute_dtype)
        mixed = ops.sum(ops.expand_dims(gates, -1) * experts, axis=1)
        return (mixed, gates) if return_attention_scores else mixed

    def compute_output_spec(
        self, inputs: Tensor, experts: Tensor, return_attention_scores: bool = False
    ) -> Any:
        batch, count, width = experts.shape
        return output_spec(self, (batch, width), (batch, count), return_attention_scores)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "task": self.task}
