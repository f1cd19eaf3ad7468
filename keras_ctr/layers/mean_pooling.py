"""The mean of a sequence's real events."""

from typing import Any

from keras_ctr._cpu.events import events_of
from keras_ctr.layers.base import Layer
from keras_ctr.layers.common import Shape, Tensor, check_shape, register


@register
class MeanPooling(Layer):
    """Averages `(batch, time, dim)` over the positions where `mask` is true, giving `(batch, dim)`.

    `sum_t m_t k_t / sum_t m_t`, as in DIN's base model (Zhou et al., https://arxiv.org/abs/1706.06978).
    An empty sequence gives zeros, where Keras's `GlobalAveragePooling1D` gives NaN.

    Examples:
        >>> import keras
        >>> history, mask = keras.ops.array([[[1.0], [3.0], [9.0]]]), keras.ops.array([[True, True, False]])
        >>> float(MeanPooling()(history, mask=mask)[0, 0])
        2.0
    """

    def build(self, input_shape: Shape) -> None:
        check_shape(self, "inputs", input_shape, ("batch", "time", "dim"))

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        events = events_of(inputs, mask)
        return events.mean(events.pack(inputs))

    def compute_mask(self, inputs: Tensor, previous_mask: Any = None) -> None:
        return None

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], input_shape[2])
