"""DIEN's first GRU, with the auxiliary loss that trains it to predict the next event."""

from typing import Any

import keras
from keras import ops

from keras_ctr._cpu import switch
from keras_ctr._cpu.events import events_of
from keras_ctr._cpu.padded_events import PaddedEvents
from keras_ctr.layers.base import Layer
from keras_ctr.layers.common import Shape, Tensor, check_shape, non_negative, register
from keras_ctr.layers.gru_cells import GRUCell
from keras_ctr.layers.weight_options import Initializer, Regularizer, WeightOptions


@register
class InterestExtractor(WeightOptions, Layer):
    """DIEN's interest extractor (Zhou et al., https://arxiv.org/abs/1809.03672): a GRU as wide as its inputs.

        h_t   = GRU(k_1 .. k_t)
        L_aux = mean of -[log sigmoid(h_t . k_{t+1}) + log(1 - sigmoid(h_t . n_{t+1}))]

    The mean is over the batch's real steps that have a next event. `n` is a real event drawn from the batch,
    so an item keeps its own category; a draw equal to the true next event adds nothing. In training the layer
    adds `L_aux` to the model's loss, and on TensorFlow `fit` logs it as `auxiliary_loss`.

    Args:
        auxiliary_loss_weight: The factor on `L_aux`. With 0 it is not computed.
        seed: Seeds the draws.

    Call arguments:
        inputs: `(batch, time, dim)`, oldest event first. The result has this shape, with zeros as padding.
        mask: Optional boolean `(batch, time)`.
        negatives: Optional `(batch, time, dim)` to use in place of the draws; entry t stands against event t.

    Examples:
        >>> tuple(InterestExtractor()(ops.ones((2, 5, 8))).shape)
        (2, 5, 8)
    """

    keeps_positions = True

    def __init__(
        self,
        *,
        auxiliary_loss_weight: float = 1.0,
        seed: int | None = None,
        kernel_initializer: Initializer = "glorot_uniform",
        recurrent_initializer: Initializer = "orthogonal",
        bias_initializer: Initializer = "zeros",
        kernel_regularizer: Regularizer = None,
        recurrent_regularizer: Regularizer = None,
        bias_regularizer: Regularizer = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._keep_options(
            kernel_initializer=kernel_initializer,
            recurrent_initializer=recurrent_initializer,
            bias_initializer=bias_initializer,
            kernel_regularizer=kernel_regularizer,
            recurrent_regularizer=recurrent_regularizer,
            bias_regularizer=bias_regularizer,
        )
        self.auxiliary_loss_weight = non_negative("auxiliary_loss_weight", auxiliary_loss_weight)
        self.seed = seed
        self.supports_masking = True
        if self.auxiliary_loss_weight:
            self._draws = keras.random.SeedGenerator(seed)
            self._logged_loss = keras.metrics.Mean(name="auxiliary_loss")

    @property
    def metrics(self) -> list[keras.Metric]:
        # JAX's trainer keeps metrics out of the forward pass, so there the log would read 0.
        return list(super().metrics) if switch.on_tensorflow() else []

    def build(self, inputs_shape: Shape) -> None:
        check_shape(self, "inputs", inputs_shape, ("batch", "time", "dim"))
        self.cell = GRUCell(inputs_shape[-1] or 0, dtype=self.dtype_policy, name="cell", **self._options())
        self.cell.build(inputs_shape)

    def call(
        self,
        inputs: Tensor,
        mask: Tensor | None = None,
        negatives: Tensor | None = None,
        training: bool | None = None,
    ) -> Tensor:
        events = events_of(inputs, mask)
        keys = events.pack(inputs)
        states, _ = self.cell.run(events, keys, training=training)
        if training and self.auxiliary_loss_weight:
            if negatives is None:  # one random shift pairs each event with a uniformly drawn one
                drawn = events.rotate(keys, keras.random.randint((), 0, 2**30, seed=self._draws))
            else:
                drawn = events.pack(negatives)
            loss = _auxiliary_loss(events, states, keys, drawn)
            self.add_loss(self.auxiliary_loss_weight * loss)
            if self.metrics:
                self._logged_loss.update_state(loss)
        return events.unpack(states)

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        return inputs_shape

    def get_config(self) -> dict[str, Any]:
        own = {"auxiliary_loss_weight": self.auxiliary_loss_weight, "seed": self.seed}
        return {**super().get_config(), **own}


def _auxiliary_loss(events: PaddedEvents, states: Tensor, keys: Tensor, negatives: Tensor) -> Tensor:
    states, keys, negatives = (ops.cast(tensor, "float32") for tensor in (states, keys, negatives))
    real = ops.cast(events.mask, "float32")
    has_previous = events.pack(ops.pad(real[:, :-1], [[0, 0], [1, 0]]))
    previous = ops.roll(states, 1, axis=-2)
    differs = ops.cast(ops.any(ops.not_equal(keys, negatives), axis=-1), "float32")
    of_next, of_drawn = ops.sum(previous * keys, -1), ops.sum(previous * negatives, -1)
    losses = ops.softplus(-of_next) + differs * ops.softplus(of_drawn)
    return ops.sum(has_previous * losses) / ops.maximum(ops.sum(has_previous), 1.0)
