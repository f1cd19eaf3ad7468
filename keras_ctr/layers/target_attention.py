"""Attention over a user's history, with the candidate as the query."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_ctr._cpu import fusing
from keras_ctr._cpu.events import events_of
from keras_ctr._cpu.padded_events import PaddedEvents
from keras_ctr.layers.activations import activation_layer
from keras_ctr.layers.base import Layer
from keras_ctr.layers.common import Shape, Tensor, check_shape, output_spec, register, widths
from keras_ctr.layers.dice import Dice
from keras_ctr.layers.weight_options import Initializer, Regularizer, WeightOptions


@register
class TargetAttention(WeightOptions, Layer):
    """Weighs past events by the candidate, as DIN does (Zhou et al., https://arxiv.org/abs/1706.06978).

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
        value: `(batch, time, dim)`, the history. The result is `(batch, dim)`.
        value_mask: Optional boolean `(batch, time)`. Padding gets weight 0; an empty history gives zeros.
        return_attention_scores: Also return `a`, of shape `(batch, time)`.

    Examples:
        >>> candidate, history = ops.ones((2, 8)), ops.ones((2, 5, 8))
        >>> interest, scores = TargetAttention()(candidate, history, return_attention_scores=True)
        >>> tuple(interest.shape), tuple(scores.shape)
        ((2, 8), (2, 5))
    """

    attends_over = "value"
    attends_for_candidate = True

    def __init__(
        self,
        units: Sequence[int] = (80, 40),
        *,
        activation: str = "dice",
        use_softmax: bool = False,
        score: str = "mlp",
        kernel_initializer: Initializer = "glorot_uniform",
        bias_initializer: Initializer = "zeros",
        kernel_regularizer: Regularizer = None,
        bias_regularizer: Regularizer = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._keep_options(
            kernel_initializer=kernel_initializer,
            bias_initializer=bias_initializer,
            kernel_regularizer=kernel_regularizer,
            bias_regularizer=bias_regularizer,
        )
        if score not in ("mlp", "bilinear"):
            raise ValueError(f"`score` must be 'mlp' or 'bilinear', but got {score!r}.")
        self.units = widths("units", units)
        self.activation = activation
        self.use_softmax = use_softmax
        self.score = score
        if score == "mlp":
            policy = self.dtype_policy
            self._dense = [
                keras.layers.Dense(width, dtype=policy, **self._options()) for width in (*self.units, 1)
            ]
            self._activations = [activation_layer(activation, dtype=policy) for _ in self.units]

    def build(self, query_shape: Shape, value_shape: Shape) -> None:
        check_shape(self, "query", query_shape, ("batch", "dim"))
        check_shape(self, "value", value_shape, ("batch", "time", "dim"))
        query_dim, value_dim = query_shape[-1], value_shape[-1] or 0
        if self.score == "bilinear":
            self.kernel = self._new_weight("kernel", (query_dim, value_dim))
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
        if fused := fusing.target_attention(self, query, keys, events, training):
            scores, pooled = fused
        else:
            scores = self._logits(query, keys, events, training)
            if self.use_softmax:
                scores = events.softmax(scores, training)
            pooled = events.weighted_sum(keys, scores, training)
        return (pooled, events.unpack(scores)) if return_attention_scores else pooled

    def _logits(self, query: Tensor, keys: Tensor, events: PaddedEvents, training: bool | None) -> Tensor:
        if self.score == "bilinear":
            return events.dot(keys, ops.matmul(query, self.kernel), training)
        of_event, of_query, bias = self.first_layer(query.dtype)
        features = ops.concatenate([keys, keys * events.spread(query)], axis=-1)
        hidden = ops.matmul(features, of_event) + events.spread(ops.matmul(query, of_query) + bias)
        rows = ops.reshape(hidden, (-1, hidden.shape[-1]))  # one an event, whatever the layout
        real = None if events.real is None else ops.reshape(events.real, (-1,))
        for layer in self.mlp()[1:]:
            rows = layer(rows, mask=real, training=training) if isinstance(layer, Dice) else layer(rows)
        return ops.reshape(rows, ops.shape(hidden)[:-1])

    def mlp(self) -> list[keras.Layer]:
        """The MLP's layers in order: dense, activation, dense, and so on."""
        later = zip(self._activations, self._dense[1:], strict=True)
        return [self._dense[0], *(layer for pair in later for layer in pair)]

    def first_layer(self, dtype: str = "float32") -> tuple[Tensor, Tensor, Tensor]:
        """The `A`, `B` and `b` of `W [q, k, q - k, q * k] + b = A [k, q * k] + B q + b`: half the work."""
        of_query, of_key, of_difference, of_product = ops.split(ops.cast(self._dense[0].kernel, dtype), 4)
        of_event = ops.concatenate([of_key - of_difference, of_product])
        return of_event, of_query + of_difference, ops.cast(self._dense[0].bias, dtype)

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
        own = {name: getattr(self, name) for name in ("activation", "use_softmax", "score")}
        return {**super().get_config(), "units": list(self.units), **own}
