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
    """The deep interest network (Zhou et al., KDD 2018).

    Each sequence is pooled with weights that depend on the candidate, and a tower reads the result beside
    the other fields. Parallel histories are joined into one vector an event.

    Args:
        schema: An adapted schema. It needs at least one history.
        embedding_dim: The length of each embedding.
        task: "binary" gives a click probability, "regression" any number.
        hidden_units: The widths of the tower.
        activation: For the tower and the attention: "dice", "prelu" or a Keras activation's name.
        batch_norm: Normalise each layer of the tower.
        attention_units: The hidden widths of the attention MLP.
        use_softmax: Normalise the attention weights, as the authors' code does and their paper does not.
        dropout: The share of each tower layer's outputs dropped in training.
        embedding_l2: L2 on whole tables; see `layers.FeatureEmbedding`.
        minibatch_l2: The mini-batch-aware penalty, which keeps updates sparse; see there too.

    Returns:
        An uncompiled functional model with one float32 output of shape `(batch, 1)`.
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
