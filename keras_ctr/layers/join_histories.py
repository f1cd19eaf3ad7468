"""Joins parallel histories inside the built-in models."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_ctr._cpu import switch
from keras_ctr.layers.common import Shape, Tensor, register


@register
class JoinHistories(keras.Layer):
    """Equal to `Concatenate()` on one or more `(batch, time, dim)` tensors of one sequence.

    On the CPU path it also hands their real events straight to the next layer, so that the padded tensors
    in between are never made. That layer must be given the sequence's own mask, which is why this one is
    not public.

    Args:
        scale: Multiplies the result.
    """

    def __init__(self, scale: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scale = scale

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        joined = self._join(inputs)
        if switch.use_cpu_path():
            from keras_ctr._cpu.packed_events import hand_over

            hand_over(inputs, joined, self._join)
        return joined

    def _join(self, parts: Sequence[Tensor]) -> Tensor:
        joined = ops.concatenate(list(parts), axis=-1)
        return joined if self.scale == 1 else joined * self.scale

    def compute_mask(self, inputs: Sequence[Tensor], previous_mask: Any = None) -> None:
        return None

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return (*input_shape[0][:2], sum(shape[-1] or 0 for shape in input_shape))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "scale": self.scale}
