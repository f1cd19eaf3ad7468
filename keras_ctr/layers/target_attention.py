"""Attention over a user's history, with the candidate as the query."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_ctr._common.checks import whole_number
from keras_ctr._cpu import switch
from keras_ctr._cpu.events import PaddedEvents, events_of
from keras_ctr.layers.activations import activation_layer
from keras_ctr.layers.common import (
    Shape,
    Tensor,
    check_shape,
    masked_softmax,
    output_spec,
    register,
)
from keras_ctr.layers.dice import Dice


@register
class TargetAttention(keras.Layer):
    """The local activation unit of DIN (Zhou et al., KDD 2018): weighs past events by the candidate.

        a_t = MLP([q, k_t, q - k_t, q * k_t])       score="mlp"
        a_t = k_t W q                               score="bilinear", as in DIEN
        out = sum_t a_t k_t

    Args:
        units: The hidden widths of the MLP.
        activation: The MLP's activation: "dice", "prelu" or the name of a Keras activation.
        use_softmax: Normalise the weights over time. The DIN paper does not, so that their total carries
            the strength of the interest; its authors' code and DIEN do.
        score: "mlp" or "bilinear". Only "bilinear" lets the query and the events differ in width.

    Call arguments:
        query: `(batch, dim)`, the candidate.
        value: `(batch, time, dim)`, the history.
        value_mask: Optional boolean `(batch, time)`. Padding gets weight 0; an empty history gives zeros.
        return_attention_scores: Also return `a`, of shape `(batch, time)`.

    Example:
        >>> candidate, history = ops.ones((2, 8)), ops.ones((2, 5, 8))
        >>> interest, scores = TargetAttention()(candidate, history, return_attention_scores=True)
        >>> tuple(interest.shape), tuple(scores.shape)
        ((2, 8), (2, 5))
    """

    def __init__(
        self,
        units: Sequence[int] = (80, 40),
        *,
        activation: str = "dice",
        use_softmax: bool = False,
        score: str = "mlp",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if score not in ("mlp", "bilinear"):
            raise ValueError(f"`score` must be 'mlp' or 'bilinear', but got {score!r}.")
        if not isinstance(units, Sequence):
            raise ValueError(
                f"`units` lists the attention MLP's widths, such as (80, 40), but got {units!r}."
            )
        self.units = tuple(whole_number("units", width) for width in units)
        self.activation = activation
        self.use_softmax = use_softmax
        self.score = score
        if score == "mlp":
            policy = self.dtype_policy
            self._dense = [keras.layers.Dense(width, dtype=policy) for width in (*self.units, 1)]
            self._activations = [activation_layer(activation, dtype=policy) for _ in self.units]

    def build(self, query_shape: Shape, value_shape: Shape) -> None:
        check_shape(self, "query", query_shape, ("batch", "dim"))
        check_shape(self, "value", value_shape, ("batch", "time", "dim"))
        query_dim, value_dim = query_shape[-1], value_shape[-1] or 0
        if self.score == "bilinear":
            self.kernel = self.add_weight(
                name="kernel", shape=(query_dim, value_dim), initializer="glorot_uniform"
            )
            return
        if query_dim != value_dim:
            raise ValueError(
                f"TargetAttention compares a query of width {query_dim} with events of width {value_dim}. "
                "Join the same columns on both sides, or pass score='bilinear'."
            )
        for dense, width in zip(self._dense, (4 * value_dim, *self.units), strict=True):
            dense.build((None, width))
        for activation, width in zip(self._activations, self.units, strict=True):
            activation.build((None, width))

    def call(
        self,
        query: Tensor,
        value: Tensor,
        value_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
    ) -> Any:
        events = events_of(value, value_mask)
        keys = events.pack(value)
        pooled = None
        if self.score == "bilinear":
            logits = events.dot(keys, ops.matmul(query, self.kernel), training)
        elif self._fits_kernel(training):
            logits, pooled = self._in_kernel(query, keys, events, training)
        else:
            logits = self._mlp(query, keys, events, training)
        scores = events.unpack(logits)  # (B, T)
        if self.use_softmax:
            scores = ops.cast(masked_softmax(scores, events.mask), self.compute_dtype)
            pooled = events.weighted_sum(keys, events.pack(scores), training)
        elif pooled is None:
            pooled = events.weighted_sum(keys, logits, training)
        return (pooled, scores) if return_attention_scores else pooled

    def _first_layer(self, dtype: str) -> tuple[Tensor, Tensor, Tensor]:
        """Weights for `[k, q * k]` and for `q`, whose share is then computed once a row; and the bias."""
        first = self._dense[0]
        of_query, of_key, of_difference, of_product = ops.split(ops.cast(first.kernel, dtype), 4)
        of_event = ops.concatenate([of_key - of_difference, of_product])
        return of_event, of_query + of_difference, ops.cast(first.bias, dtype)

    def _mlp(self, query: Tensor, keys: Tensor, events: PaddedEvents, training: bool | None) -> Tensor:
        of_event, of_query, bias = self._first_layer(query.dtype)
        per_row = ops.matmul(query, of_query) + bias
        per_event = ops.matmul(ops.concatenate([keys, keys * events.spread(query)], axis=-1), of_event)
        hidden = per_event + events.spread(per_row)
        for activation, dense in zip(self._activations, self._dense[1:], strict=True):
            if isinstance(activation, Dice):
                hidden = activation(hidden, mask=events.real, training=training)
            else:  # PReLU is built for one row of units, whatever the layout
                hidden = ops.reshape(
                    activation(ops.reshape(hidden, (-1, hidden.shape[-1]))), ops.shape(hidden)
                )
            hidden = dense(hidden)
        return ops.squeeze(hidden, axis=-1)

    def _fits_kernel(self, training: bool | None) -> bool:
        has_dice = self.activation == "dice" and bool(self.units)
        frozen_in_training = training and not all(dice.trainable for dice in self._activations)
        return has_dice and not frozen_in_training and switch.use_kernels(training)

    def _in_kernel(
        self, query: Tensor, keys: Tensor, events: Any, training: bool | None
    ) -> tuple[Tensor, Tensor]:
        from keras_ctr._cpu.kernels.target_attention import attend_to_events

        later = list(zip(self._activations, self._dense[1:], strict=True))
        return attend_to_events(keys, events.lengths(), query, self._first_layer("float32"), later, training)

    def compute_mask(self, inputs: Tensor, previous_mask: Any = None) -> None:
        return None

    def compute_output_spec(
        self,
        query: Tensor,
        value: Tensor,
        value_mask: Any = None,
        return_attention_scores: bool = False,
        training: Any = None,
    ) -> Any:
        batch, time, dim = value.shape
        return output_spec(self, (batch, dim), (batch, time), return_attention_scores)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "units": list(self.units),
            "activation": self.activation,
            "use_softmax": self.use_softmax,
            "score": self.score,
        }
