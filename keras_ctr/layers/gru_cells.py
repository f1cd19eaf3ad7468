"""The recurrent cells of DIEN."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_ctr import _compat
from keras_ctr._common.checks import whole_number
from keras_ctr._cpu import fusing
from keras_ctr._cpu.padded_events import PaddedEvents, Step
from keras_ctr.layers.base import Layer
from keras_ctr.layers.common import Shape, Tensor, dropout_rate, register
from keras_ctr.layers.weight_options import Initializer, Regularizer, WeightOptions

# `keras.layers.RNN` gives a cell of this class the same dropout masks at every step.
DropoutRNNCell = _compat.dropout_cell_class()
Gates = dict[str, Tensor]


class GRUCell(WeightOptions, Layer, DropoutRNNCell):  # type: ignore[misc, valid-type]
    """A GRU, and the base of the cells that an attention score steers. `next_state` holds the equations."""

    gates = "urc"  # update, reset and candidate, in their order along the weights' last axis
    takes_score = False

    def __init__(
        self,
        units: int,
        *,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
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
        self.units = self.state_size = self.output_size = whole_number("units", units)
        self.dropout, self.recurrent_dropout = dropout_rate(dropout), dropout_rate(recurrent_dropout)
        self.seed = seed
        if dropout or recurrent_dropout:
            self.seed_generator = keras.random.SeedGenerator(seed)

    def build(self, input_shape: Shape) -> None:
        features = (input_shape[-1] or 0) - self.takes_score
        if features < 1:
            raise ValueError(
                f"{type(self).__name__} reads the attention score from the last input channel and the "
                f"features from the others, but got shape {input_shape}. Concatenate the two."
            )
        width = len(self.gates) * self.units
        self.kernel = self._new_weight("kernel", (features, width))
        self.recurrent_kernel = self._new_weight("recurrent", (self.units, width), "recurrent_kernel")
        self.bias = self._new_weight("bias", (width,))

    def next_state(self, of_input: Gates, of_state: Gates, state: Tensor, score: Tensor = 1.0) -> Tensor:
        """From each gate's `W x + b` and `U s`. With a score of 1, this is a plain GRU."""
        update = ops.sigmoid(of_input["u"] + of_state["u"])  # Keras's own gate is 1 - u
        reset = ops.sigmoid(of_input["r"] + of_state["r"])
        candidate = ops.tanh(of_input["c"] + reset * of_state["c"])
        return state + score * update * (candidate - state)

    def start_transparent(self) -> None:
        """Sets a square cell so that its state starts out as about the latest input."""
        kernel, bias = np.array(self.kernel.numpy()), np.array(self.bias.numpy())
        kernel[:, -self.units :] = np.eye(self.units)
        bias[: self.units * ("u" in self.gates)] = 2
        self.kernel.assign(kernel)
        self.bias.assign(bias)

    def call(self, inputs: Tensor, states: Any, training: bool | None = None) -> tuple[Tensor, list[Tensor]]:
        state = states[0] if isinstance(states, list | tuple) else states
        score = [inputs[:, -1:]] if self.takes_score else []
        if training and self.dropout:
            inputs = inputs * self.get_dropout_mask(inputs)
        kept = self.get_recurrent_dropout_mask(state) if training and self.recurrent_dropout else None
        features = inputs[:, :-1] if self.takes_score else inputs
        state = self.stepper(kept)(self.project(features, *score), state)
        return state, [state]

    def run(
        self,
        events: PaddedEvents,
        *inputs: Tensor,
        start: Tensor = None,
        kept: Tensor = None,
        training: bool | None,
    ) -> tuple[Tensor, Tensor]:
        """The state after each event, and each row's last. `start` and `kept` need padded events."""
        if fused := fusing.recurrence(self, events, inputs, training):
            return fused
        if start is None:
            start = ops.zeros((ops.shape(events.mask)[0], self.units), dtype=inputs[0].dtype)
        return events.scan(self.project, self.stepper(kept), list(inputs), start)

    def dropped(self, sequences: Tensor, training: bool | None) -> Tensor:
        """Whole sequences after dropout, with one mask for all of a row's steps."""
        if not (training and self.dropout):
            return sequences
        return keras.random.dropout(sequences, self.dropout, (None, 1, None), self.seed_generator)

    def state_kept(self, sequences: Tensor, training: bool | None) -> Tensor | None:
        """The recurrent dropout's factors on each row's state."""
        if not (training and self.recurrent_dropout):
            return None
        ones = ops.ones((ops.shape(sequences)[0], self.units), self.compute_dtype)
        return keras.random.dropout(ones, self.recurrent_dropout, seed=self.seed_generator)

    def project(self, features: Tensor, *score: Tensor) -> list[Tensor]:
        """`W x + b` for each gate, followed by the score if there is one. It needs no state."""
        weights = zip(self._by_gate(self.kernel), self._by_gate(self.bias), strict=True)
        return [*(ops.matmul(features, kernel) + bias for kernel, bias in weights), *score]

    def stepper(self, kept: Tensor | None = None) -> Step:
        """The function from one time step of `project`'s results, and a state, to the next state."""
        recurrent = dict(zip(self.gates, self._by_gate(self.recurrent_kernel), strict=True))

        def step(projected: list[Tensor], state: Tensor) -> Tensor:
            of_input, read = (
                dict(zip(self.gates, projected, strict=False)),
                state if kept is None else state * kept,
            )
            of_state = {gate: ops.matmul(read, kernel) for gate, kernel in recurrent.items()}
            return self.next_state(of_input, of_state, state, *projected[len(self.gates) :])

        return step

    def _by_gate(self, weight: keras.Variable) -> list[Tensor]:
        # Splitting the weights once is far cheaper than splitting their products at every step.
        return ops.split(ops.cast(weight, self.compute_dtype), len(self.gates), axis=-1)

    def get_config(self) -> dict[str, Any]:
        names = ("units", "dropout", "recurrent_dropout", "seed")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


@register
class AUGRUCell(GRUCell):
    """A GRU cell whose update gate an attention score scales (Zhou et al., https://arxiv.org/abs/1809.03672).

        u  = sigmoid(Wu x + Uu s + bu)
        r  = sigmoid(Wr x + Ur s + br)
        c  = tanh(Wc x + r * (Uc s) + bc)
        s' = (1 - a u) * s + a u * c

    A score `a` of 0 freezes the state, and 1 gives a plain GRU. `keras.layers.RNN` takes one input, so a step
    reads `(batch, dim + 1)`, with the score last. The `AUGRU` layer takes the two apart, and is faster.

    Args:
        units: The width of the state.
        dropout: The share of the features dropped in training, the same at every step. The score is kept.
        recurrent_dropout: The same for the state, where the gates read it.
        seed: Seeds the dropout.

    Examples:
        >>> features, scores = ops.ones((2, 5, 8)), ops.ones((2, 5, 1))
        >>> tuple(keras.layers.RNN(AUGRUCell(4))(ops.concatenate([features, scores], axis=-1)).shape)
        (2, 4)
    """

    takes_score = True


@register
class AGRUCell(GRUCell):
    """A GRU cell whose update gate an attention score replaces (Zhou et al., https://arxiv.org/abs/1809.03672).

    `s' = (1 - a) s + a c`. As in `AUGRUCell`, a step reads `(batch, dim + 1)` and gives `(batch, units)`.

    Examples:
        >>> tuple(keras.layers.RNN(AGRUCell(4))(ops.ones((2, 5, 8 + 1))).shape)
        (2, 4)
    """

    gates = "rc"
    takes_score = True

    def next_state(self, of_input: Gates, of_state: Gates, state: Tensor, score: Tensor = 1.0) -> Tensor:
        reset = ops.sigmoid(of_input["r"] + of_state["r"])
        candidate = ops.tanh(of_input["c"] + reset * of_state["c"])
        return state + score * (candidate - state)
