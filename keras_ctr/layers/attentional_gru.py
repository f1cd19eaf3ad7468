"""DIEN's interest-evolving layer, with each of the paper's three cells."""

from typing import Any

import keras
from keras import ops

from keras_ctr._cpu.events import events_of
from keras_ctr.layers.base import Layer
from keras_ctr.layers.common import Shape, Tensor, check_shape, output_spec, register
from keras_ctr.layers.gru_cells import AGRUCell, AUGRUCell, GRUCell
from keras_ctr.layers.weight_options import Initializer, Regularizer, WeightOptions


class _AttentionalGRU(WeightOptions, Layer):
    _cell_class: type[GRUCell]
    keeps_positions = True

    def __init__(
        self,
        units: int,
        *,
        return_sequences: bool = False,
        return_state: bool = False,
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
        self.cell = self._cell_class(
            units,
            dropout=dropout,
            recurrent_dropout=recurrent_dropout,
            seed=seed,
            dtype=self.dtype_policy,
            name="cell",
            **self._options(),
        )
        self.units = self.cell.units
        self.return_sequences, self.return_state = return_sequences, return_state

    def build(self, sequences_shape: Shape, scores_shape: Shape) -> None:
        check_shape(self, "sequences", sequences_shape, ("batch", "time", "dim"))
        check_shape(self, "scores", scores_shape, ("batch", "time"))
        if None not in (sequences_shape[1], scores_shape[1]) and sequences_shape[1] != scores_shape[1]:
            raise ValueError(
                f"{type(self).__name__} takes one score for each event, but got sequences of shape "
                f"{sequences_shape} and scores of shape {scores_shape}."
            )
        self.cell.build((None, (sequences_shape[-1] or 0) + self.cell.takes_score))

    def call(
        self,
        sequences: Tensor,
        scores: Tensor,
        sequences_mask: Tensor | None = None,
        training: bool | None = None,
        initial_state: Tensor | None = None,
    ) -> Any:
        state = self._checked(initial_state)
        dropped, state_kept = (
            self.cell.dropped(sequences, training),
            self.cell.state_kept(sequences, training),
        )
        events = events_of(sequences, sequences_mask, may_pack=state is None and state_kept is None)
        features, scores = events.pack(dropped), ops.expand_dims(events.pack(scores), -1)
        inputs = (features, scores) if self.cell.takes_score else (features * scores,)
        states, last = self.cell.run(events, *inputs, start=state, kept=state_kept, training=training)
        outputs = events.unpack(states) if self.return_sequences else last
        return (outputs, last) if self.return_state else outputs

    def _checked(self, initial_state: Any) -> Tensor | None:
        """Keras's recurrent layers also take a list of their states."""
        if initial_state is None:
            return None
        state, *others = keras.tree.flatten(initial_state)
        if others or tuple(state.shape[1:]) != (self.units,):
            raise ValueError(
                f"{type(self).__name__} takes `initial_state` as one tensor of shape (batch, {self.units}), "
                f"but got {keras.tree.map_structure(lambda each: tuple(each.shape), initial_state)}."
            )
        return ops.cast(state, self.compute_dtype)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None = None) -> Any:
        mask = previous_mask if self.return_sequences else None
        return (mask, None) if self.return_state else mask

    def compute_output_spec(
        self,
        sequences: Tensor,
        scores: Tensor,
        sequences_mask: Any = None,
        training: Any = None,
        initial_state: Any = None,
    ) -> Any:
        self._checked(initial_state)
        outputs = (*sequences.shape[: 2 if self.return_sequences else 1], self.units)
        return output_spec(self, outputs, (outputs[0], self.units), self.return_state)

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("units", "return_sequences", "return_state")}
        of_cell = {name: getattr(self.cell, name) for name in ("dropout", "recurrent_dropout", "seed")}
        return {**super().get_config(), **own, **of_cell}


@register
class AUGRU(_AttentionalGRU):
    """DIEN's interest-evolving layer (Zhou et al., https://arxiv.org/abs/1809.03672): `AUGRUCell` over time.

        s_t = (1 - a_t u_t) * s_{t-1} + a_t u_t * c_t

    Args:
        units: The width of the state.
        return_sequences: Give `(batch, time, units)`, with zeros as padding, in place of the last state.
        return_state: Also return the last state.
        dropout: As for `AUGRUCell`.
        recurrent_dropout: As for `AUGRUCell`.
        seed: Seeds the dropout.

    Call arguments:
        sequences: `(batch, time, dim)`. The result is the last state, `(batch, units)`.
        scores: `(batch, time)`, from 0 to 1.
        sequences_mask: Optional boolean `(batch, time)`. Padding leaves the state as it is, so an empty
            sequence gives the first state.
        initial_state: Optional `(batch, units)`. By default, zeros.

    Examples:
        >>> tuple(AUGRU(4)(ops.ones((2, 5, 8)), ops.ones((2, 5))).shape)
        (2, 4)
    """

    _cell_class = AUGRUCell


@register
class AGRU(_AttentionalGRU):
    """Runs `AGRUCell` over a sequence: `s_t = (1 - a_t) s_{t-1} + a_t c_t`.

    It takes and gives the same shapes as `AUGRU`, and is from the same paper (https://arxiv.org/abs/1809.03672).

    Examples:
        >>> tuple(AGRU(4)(ops.ones((2, 5, 8)), ops.ones((2, 5))).shape)
        (2, 4)
    """

    _cell_class = AGRUCell


@register
class AIGRU(_AttentionalGRU):
    """Runs a plain GRU on the inputs times their scores, `a_t h_t`.

    It takes and gives the same shapes as `AUGRU`, and is from the same paper (https://arxiv.org/abs/1809.03672).

    Examples:
        >>> tuple(AIGRU(4)(ops.ones((2, 5, 8)), ops.ones((2, 5))).shape)
        (2, 4)
    """

    _cell_class = GRUCell
