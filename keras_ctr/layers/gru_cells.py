"""The recurrent cells of DIEN (Zhou et al., AAAI 2019).

For an input x and the previous state s:

    u = sigmoid(Wu x + Uu s + bu)           the share replaced (Keras's GRU gate is the share kept)
    r = sigmoid(Wr x + Ur s + br)
    c = tanh(Wc x + r * (Uc s) + bc)

Weights are laid out as [u, r, c] along their last axis, or [r, c] in a cell without an update gate.
"""

from functools import partial, reduce
from typing import Any

import keras
from keras import ops

from keras_ctr._common.checks import whole_number
from keras_ctr._cpu import switch
from keras_ctr._cpu.events import PaddedEvents
from keras_ctr.layers.common import Shape, Tensor, register


class GRUCell(keras.Layer):
    """`s' = (1 - u) * s + u * c`, and the base of the cells that attention steers."""

    _has_update_gate = True
    _score_channels = 0

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = self.state_size = self.output_size = whole_number("units", units)

    def build(self, input_shape: Shape) -> None:
        features = (input_shape[-1] or 0) - self._score_channels
        if features < 1:
            raise ValueError(
                f"{type(self).__name__} reads the attention score from the last input channel and the "
                f"features from the others, but got shape {input_shape}. Concatenate the two."
            )
        width = (2 + self._has_update_gate) * self.units
        self.kernel = self.add_weight(name="kernel", shape=(features, width), initializer="glorot_uniform")
        self.recurrent_kernel = self.add_weight(
            name="recurrent_kernel", shape=(self.units, width), initializer="orthogonal"
        )
        self.bias = self.add_weight(name="bias", shape=(width,), initializer="zeros")

    def call(self, inputs: Tensor, states: Any) -> tuple[Tensor, list[Tensor]]:
        state = states[0] if isinstance(states, list | tuple) else states
        features, score = (inputs[:, :-1], [inputs[:, -1:]]) if self._score_channels else (inputs, [])
        state = self._step(self._project(features, *score), state, self._by_gate(self.recurrent_kernel))
        return state, [state]

    def _run(
        self, events: PaddedEvents, features: Tensor, *score: Tensor, training: bool | None
    ) -> tuple[Tensor, Tensor]:
        """The state after each event, and each row's last."""
        if switch.use_kernels(training):
            from keras_ctr._cpu.kernels.recurrence import run_gru

            return run_gru(events, features, *score, weights=(self.kernel, self.bias, self.recurrent_kernel))
        step = partial(self._step, recurrent_kernels=self._by_gate(self.recurrent_kernel))
        return events.scan(self._project, step, [features, *score], self.units)

    def _by_gate(self, weight: keras.Variable) -> list[Tensor]:
        # Splitting the weights once is far cheaper than splitting their products at every step.
        return ops.split(ops.cast(weight, self.compute_dtype), 2 + self._has_update_gate, axis=-1)

    def _project(self, features: Tensor, *score: Tensor) -> list[Tensor]:
        """`W x + b` for each gate, followed by the score if there is one."""
        weights = zip(self._by_gate(self.kernel), self._by_gate(self.bias), strict=True)
        return [*(ops.matmul(features, kernel) + bias for kernel, bias in weights), *score]

    def _step(self, projected: list[Tensor], state: Tensor, recurrent_kernels: list[Tensor]) -> Tensor:
        gates = len(recurrent_kernels)
        *gates_in, candidate_in = projected[:gates]
        *gates_back, candidate_back = (ops.matmul(state, kernel) for kernel in recurrent_kernels)
        *update, reset = (ops.sigmoid(x + s) for x, s in zip(gates_in, gates_back, strict=True))
        candidate = ops.tanh(candidate_in + reset * candidate_back)
        replaced = reduce(ops.multiply, [*update, *projected[gates:]])  # u, a * u or a
        return state + replaced * (candidate - state)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units}


@register
class AUGRUCell(GRUCell):
    """A GRU cell whose update gate is scaled by an attention score: `s' = (1 - a u) * s + a u * c`.

    A score of 0 freezes the state, and 1 gives a plain GRU. `keras.layers.RNN` cannot take a pair of
    inputs, so the score is the last input channel. The `AUGRU` layer takes the two apart, and is faster.

    Args:
        units: The width of the state.

    Example:
        >>> features, scores = ops.ones((2, 5, 8)), ops.ones((2, 5, 1))
        >>> tuple(keras.layers.RNN(AUGRUCell(4))(ops.concatenate([features, scores], axis=-1)).shape)
        (2, 4)
    """

    _score_channels = 1


@register
class AGRUCell(GRUCell):
    """A GRU cell whose update gate is replaced by an attention score: `s' = (1 - a) s + a c`.

    As in `AUGRUCell`, the score is the last input channel.

    Args:
        units: The width of the state.
    """

    _has_update_gate = False
    _score_channels = 1
