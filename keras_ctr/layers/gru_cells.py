"""The recurrent cells of DIEN."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_ctr._common.checks import whole_number
from keras_ctr._cpu import fusing
from keras_ctr._cpu.padded_events import PaddedEvents, Step
from keras_ctr.layers.base import Layer
from keras_ctr.layers.common import Shape, Tensor, register


class GRUCell(Layer):
    """A GRU, and the base of the cells that an attention score steers. `stepper` holds the equations."""

    gates = "urc"  # update, reset and candidate, in their order along the weights' last axis
    takes_score = False

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = self.state_size = self.output_size = whole_number("units", units)

    def build(self, input_shape: Shape) -> None:
        features = (input_shape[-1] or 0) - self.takes_score
        if features < 1:
            raise ValueError(
                f"{type(self).__name__} reads the attention score from the last input channel and the "
                f"features from the others, but got shape {input_shape}. Concatenate the two."
            )
        width = len(self.gates) * self.units
        self.kernel = self.add_weight((features, width), "glorot_uniform", name="kernel")
        self.recurrent_kernel = self.add_weight((self.units, width), "orthogonal", name="recurrent_kernel")
        self.bias = self.add_weight((width,), "zeros", name="bias")

    def start_transparent(self) -> None:
        """Sets a square cell so that its state starts out as about the latest input."""
        kernel, bias = np.array(self.kernel.numpy()), np.array(self.bias.numpy())
        kernel[:, -self.units :] = np.eye(self.units)
        bias[: self.units * ("u" in self.gates)] = 2
        self.kernel.assign(kernel)
        self.bias.assign(bias)

    def call(self, inputs: Tensor, states: Any) -> tuple[Tensor, list[Tensor]]:
        state = states[0] if isinstance(states, list | tuple) else states
        features, score = (inputs[:, :-1], [inputs[:, -1:]]) if self.takes_score else (inputs, [])
        state = self.stepper()(self.project(features, *score), state)
        return state, [state]

    def run(self, events: PaddedEvents, *inputs: Tensor, training: bool | None) -> tuple[Tensor, Tensor]:
        """The state after each event, and each row's last."""
        fused = fusing.recurrence(self, events, inputs, training)
        return fused or events.scan(self.project, self.stepper(), list(inputs), self.units)

    def project(self, features: Tensor, *score: Tensor) -> list[Tensor]:
        """`W x + b` for each gate, followed by the score if there is one. It needs no state."""
        weights = zip(self._by_gate(self.kernel), self._by_gate(self.bias), strict=True)
        return [*(ops.matmul(features, kernel) + bias for kernel, bias in weights), *score]

    def stepper(self) -> Step:
        """The function from one time step of `project`'s results, and a state, to the next state."""
        recurrent = dict(zip(self.gates, self._by_gate(self.recurrent_kernel), strict=True))

        def step(projected: list[Tensor], state: Tensor) -> Tensor:
            of_input = dict(zip([*self.gates, "score"], projected, strict=False))
            of_state = {gate: ops.matmul(state, kernel) for gate, kernel in recurrent.items()}
            reset = ops.sigmoid(of_input["r"] + of_state["r"])
            candidate = ops.tanh(of_input["c"] + reset * of_state["c"])
            replaced = of_input.get("score")  # a in AGRU, u in a GRU, a * u in AUGRU
            if "u" in self.gates:
                update = ops.sigmoid(of_input["u"] + of_state["u"])  # Keras's own gate is 1 - u
                replaced = update if replaced is None else replaced * update
            return state + replaced * (candidate - state)

        return step

    def _by_gate(self, weight: keras.Variable) -> list[Tensor]:
        # Splitting the weights once is far cheaper than splitting their products at every step.
        return ops.split(ops.cast(weight, self.compute_dtype), len(self.gates), axis=-1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units}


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

    Example:
        >>> features, scores = ops.ones((2, 5, 8)), ops.ones((2, 5, 1))
        >>> tuple(keras.layers.RNN(AUGRUCell(4))(ops.concatenate([features, scores], axis=-1)).shape)
        (2, 4)
    """

    takes_score = True


@register
class AGRUCell(GRUCell):
    """A GRU cell whose update gate an attention score replaces (Zhou et al., https://arxiv.org/abs/1809.03672).

    `s' = (1 - a) s + a c`. As in `AUGRUCell`, a step reads `(batch, dim + 1)` and gives `(batch, units)`.

    Example:
        >>> tuple(keras.layers.RNN(AGRUCell(4))(ops.ones((2, 5, 8 + 1))).shape)
        (2, 4)
    """

    gates = "rc"
    takes_score = True
