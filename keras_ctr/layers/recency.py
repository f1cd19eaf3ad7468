"""Tells each event of a history how far back it lies."""

from typing import Any

import numpy as np
from keras import ops

from keras_ctr._cpu import fusing
from keras_ctr._cpu.events import events_of
from keras_ctr.layers.base import Layer
from keras_ctr.layers.common import Shape, Tensor, check_shape, events_ago, non_negative, register
from keras_ctr.layers.weight_options import Initializer, Regularizer, WeightOptions, fresh

_STEPS = 12
_EDGES = np.array([0, *2 ** np.arange(_STEPS - 1), np.inf], "float32")


@register
class Recency(WeightOptions, Layer):
    """Scales and shifts each event by vectors that belong to its distance from the latest.

        k'_t = k_t * s[b_t] + g[b_t]        b_t = min(11, ceil(log2(1 + the number of events after t)))

    The shift is the position embedding of Zhou et al., "Temporal Interest Network" (WWW 2024),
    https://arxiv.org/abs/2308.08487. Without it, attention and pooling cannot tell events' order.

    Args:
        decay: Without `scale_initializer`, the scales start at `2 ** (-decay * b)`.

    Call arguments:
        inputs: `(batch, time, dim)`, oldest first. The result has this shape, with zeros as padding.
        mask: Optional boolean `(batch, time)`, with the real events first.

    Examples:
        >>> Recency(decay=1.0)(ops.ones((1, 3, 1)))[0, :, 0].numpy().tolist()
        [0.25, 0.5, 1.0]
    """

    keeps_positions = True

    def __init__(
        self,
        decay: float = 0.0,
        *,
        scale_initializer: Initializer = None,
        shift_initializer: Initializer = "zeros",
        scale_regularizer: Regularizer = None,
        shift_regularizer: Regularizer = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._keep_options(
            scale_initializer=scale_initializer,
            shift_initializer=shift_initializer,
            scale_regularizer=scale_regularizer,
            shift_regularizer=shift_regularizer,
        )
        self.decay = non_negative("decay", decay)
        self.supports_masking = True

    def build(self, inputs_shape: Shape) -> None:
        check_shape(self, "inputs", inputs_shape, ("batch", "time", "dim"))
        shape, scales = (_STEPS, inputs_shape[-1]), 2 ** (-self.decay * np.arange(_STEPS)[:, None])
        start = self.scale_initializer or (
            lambda shape, dtype: ops.cast(np.broadcast_to(scales, shape), dtype)
        )
        self.scales = self._new_weight("scale", shape, "scales", initializer=fresh(start))
        self.shifts = self._new_weight("shift", shape, "shifts")

    def call(self, inputs: Tensor, mask: Tensor | None = None, training: bool | None = None) -> Tensor:
        events = events_of(inputs, mask)
        keys, ago = events.pack(inputs), events.pack(events_ago(events.mask)[1])
        if (fused := fusing.recency(self, keys, ago, _EDGES, training)) is not None:
            return events.unpack(fused)
        # A product with one-hot rows has a far cheaper gradient than a gather of so few rows.
        ago = ops.expand_dims(ago, -1)
        steps = ops.cast(ops.logical_and(ago >= _EDGES[:-1], ago < _EDGES[1:]), self.compute_dtype)
        return events.unpack(keys * ops.matmul(steps, self.scales) + ops.matmul(steps, self.shifts))

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        return inputs_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "decay": self.decay}
