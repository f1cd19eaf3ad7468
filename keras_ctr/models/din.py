"""The deep interest network."""

from collections.abc import Sequence

import keras

from keras_ctr import layers
from keras_ctr.features import Schema
from keras_ctr.models import _parts


def DIN(
    schema: Schema,
    *,
    embedding_dim: int = 16,
    task: str = "binary",
    hidden_units: Sequence[int] = (200, 80),
    activation: str = "dice",
    batch_norm: bool = False,
    attention_units: Sequence[int] = (80, 40),
    use_softmax: bool = False,
    dropout: float = 0.0,
    embedding_l2: float = 0.0,
    minibatch_l2: float = 0.0,
) -> keras.Model:
    """The deep interest network (Zhou et al., KDD 2018, https://arxiv.org/abs/1706.06978).

        y = MLP(concat(e_i, sum_t a(q, k_t) k_t))        for the candidate q and the past events k_t

    The schema needs a history. Parallel histories are joined into one vector an event.
    The model gives `(batch, 1)`. `keras_ctr.models` describes the arguments that the models share.

    Args:
        activation: For the tower and the attention: "dice", "prelu" or a Keras activation's name.
        attention_units: The hidden widths of the attention MLP.
        use_softmax: Normalise the attention weights, as the authors' code does and their paper does not.

    Example:
        >>> from keras_ctr import Categorical, History
        >>> DIN(Schema({"item": Categorical(hash_bins=9), "seen": History(of="item")})).output_shape
        (None, 1)
    """
    inputs, embedded = _parts.embed(schema, embedding_dim, embedding_l2, minibatch_l2)
    features = [embedded[field] for field in schema.fields]
    for index, (candidate, events, mask) in enumerate(_parts.sequences_of(schema, inputs, embedded, "DIN")):
        attention = layers.TargetAttention(
            attention_units, activation=activation, use_softmax=use_softmax, name=f"target_attention_{index}"
        )
        features.append(attention(candidate, events, value_mask=mask))
    logit = _parts.tower(_parts.join(features), hidden_units, activation, batch_norm, dropout)
    return _parts.finish(inputs, [logit], task, "din")
