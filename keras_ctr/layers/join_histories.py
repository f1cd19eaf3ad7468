"""Joins parallel histories inside the built-in models."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_ctr.layers import _tuning
from keras_ctr.layers._common import Shape, Tensor, register


@register
class JoinHistories(keras.Layer):
    """Equal to `Concatenate()` on one or more `(batch, time, dim)` tensors of one sequence.

    On the CPU path it also hands their real events straight to the next layer, so that the padded tensors
    in between are never made. That layer must be given the sequence's own mask, which is why this one is
    not public.
    """

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        joined = ops.concatenate(list(inputs), axis=-1)
        if _tuning.use_cpu_path():
            from keras_ctr.layers._packed_events import hand_over

            hand_over(inputs, joined)
        return joined

    def compute_mask(self, inputs: Sequence[Tensor], previous_mask: Any = None) -> None:
        return None

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return (*input_shape[0][:2], sum(shape[-1] or 0 for shape in input_shape))
