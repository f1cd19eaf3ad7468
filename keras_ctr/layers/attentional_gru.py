"""DIEN's interest-evolving layer, with each of the paper's three cells."""

from typing import Any

from keras import ops

from keras_ctr._cpu.events import events_of
from keras_ctr.layers.base import Layer
from keras_ctr.layers.common import Shape, Tensor, check_shape, register
from keras_ctr.layers.gru_cells import AGRUCell, AUGRUCell, GRUCell


class _AttentionalGRU(Layer):
    _cell_class: type[GRUCell]
    keeps_positions = True

    def __init__(self, units: int, *, return_sequences: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.cell = self._cell_class(units, dtype=self.dtype_policy, name="cell")
        self.units = self.cell.units
        self.return_sequences = return_sequences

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
    ) -> Tensor:
        events = events_of(sequences, sequences_mask)
        features, scores = events.pack(sequences), ops.expand_dims(events.pack(scores), -1)
        inputs = (features, scores) if self.cell.takes_score else (features * scores,)
        states, last = self.cell.run(events, *inputs, training=training)
        return events.unpack(states) if self.return_sequences else last

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None = None) -> Tensor | None:
        return previous_mask if self.return_sequences else None

    def compute_output_shape(self, sequences_shape: Shape, scores_shape: Shape) -> Shape:
        return (*sequences_shape[: 2 if self.return_sequences else 1], self.units)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units, "return_sequences": self.return_sequences}


@register
class AUGRU(_AttentionalGRU):
    """DIEN's interest-evolving layer (Zhou et al., https://arxiv.org/abs/1809.03672): `AUGRUCell` over time.

        s_t = (1 - a_t u_t) * s_{t-1} + a_t u_t * c_t

    Args:
        units: The width of the state.
        return_sequences: Give `(batch, time, units)`, with zeros as padding, in place of the last state.

    Call arguments:
        sequences: `(batch, time, dim)`. The result is the last state, `(batch, units)`.
        scores: `(batch, time)`, from 0 to 1.
        sequences_mask: Optional boolean `(batch, time)`. Padding leaves the state as it is, so an empty
            sequence gives zeros.

    Example:
        >>> tuple(AUGRU(4)(ops.ones((2, 5, 8)), ops.ones((2, 5))).shape)
        (2, 4)
    """

    _cell_class = AUGRUCell


@register
class AGRU(_AttentionalGRU):
    """Runs `AGRUCell` over a sequence: `s_t = (1 - a_t) s_{t-1} + a_t c_t`.

    It takes and gives the same shapes as `AUGRU`, and is from the same paper (https://arxiv.org/abs/1809.03672).

    Example:
        >>> tuple(AGRU(4)(ops.ones((2, 5, 8)), ops.ones((2, 5))).shape)
        (2, 4)
    """

    _cell_class = AGRUCell


@register
class AIGRU(_AttentionalGRU):
    """Runs a plain GRU on the inputs times their scores, `a_t h_t`.

    It takes and gives the same shapes as `AUGRU`, and is from the same paper (https://arxiv.org/abs/1809.03672).

    Example:
        >>> tuple(AIGRU(4)(ops.ones((2, 5, 8)), ops.ones((2, 5))).shape)
        (2, 4)
    """

    _cell_class = GRUCell
