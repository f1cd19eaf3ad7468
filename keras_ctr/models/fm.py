"""The factorisation machine."""

import keras

from keras_ctr.features import Schema
from keras_ctr.models import _parts


def FM(
    schema: Schema,
    *,
    embedding_dim: int = 16,
    task: str = "binary",
    dropout: float = 0.0,
    embedding_l2: float = 0.0,
    minibatch_l2: float = 0.0,
) -> keras.Model:
    """A factorisation machine (Rendle, ICDM 2010).

        y = w0 + sum_i w_i x_i + sum_{i<j} e_i . e_j

    Args:
        schema: An adapted schema. Histories are mean-pooled.
        embedding_dim: The length of each embedding.
        task: "binary" gives a click probability, "regression" any number.
        dropout: The share of the summed pair products' dimensions dropped in training.
        embedding_l2: L2 on whole tables; see `layers.FeatureEmbedding`.
        minibatch_l2: The mini-batch-aware penalty, which keeps updates sparse; see there too.

    Returns:
        An uncompiled functional model with one float32 output of shape `(batch, 1)`.
    """
    inputs, embedded = _parts.embed(schema, embedding_dim, embedding_l2, minibatch_l2)
    fields = _parts.embed_fields(schema, inputs, embedded)  # (B, F, D)
    linear = _parts.first_order(schema, inputs, embedding_l2, minibatch_l2)
    return _parts.finish(inputs, [linear, _parts.second_order(fields, dropout)], task, "fm")
