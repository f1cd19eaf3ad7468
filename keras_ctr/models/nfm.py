"""The neural factorisation machine."""

from collections.abc import Sequence

import keras

from keras_ctr import layers
from keras_ctr.features import Schema
from keras_ctr.models import _parts


def NFM(
    schema: Schema,
    *,
    embedding_dim: int = 16,
    task: str = "binary",
    hidden_units: Sequence[int] = (64,),
    activation: str = "relu",
    batch_norm: bool = False,
    dropout: float = 0.0,
    embedding_l2: float = 0.0,
    minibatch_l2: float = 0.0,
) -> keras.Model:
    """The neural factorisation machine (He and Chua, SIGIR 2017).

        y = w0 + sum_i w_i x_i + MLP(sum_{i<j} e_i * e_j)

    Args:
        schema: An adapted schema. Histories are mean-pooled.
        embedding_dim: The length of each embedding.
        task: "binary" gives a click probability, "regression" any number.
        hidden_units: The widths of the tower.
        activation: "dice", "prelu" or the name of a Keras activation.
        batch_norm: Normalise each layer of the tower.
        dropout: The share of the tower's inputs and of each layer's outputs dropped in training.
        embedding_l2: L2 on whole tables; see `layers.FeatureEmbedding`.
        minibatch_l2: The mini-batch-aware penalty, which keeps updates sparse; see there too.

    Returns:
        An uncompiled functional model with one float32 output of shape `(batch, 1)`.
    """
    inputs, embedded = _parts.embed(schema, embedding_dim, embedding_l2, minibatch_l2)
    fields = _parts.embed_fields(schema, inputs, embedded)  # (B, F, D)
    linear = _parts.first_order(schema, inputs, embedding_l2, minibatch_l2)
    products = _parts.drop(layers.BiInteraction(name="bi_interaction")(fields), dropout)  # (B, D)
    logit = _parts.tower(products, hidden_units, activation, batch_norm, dropout)
    return _parts.finish(inputs, [linear, logit], task, "nfm")
