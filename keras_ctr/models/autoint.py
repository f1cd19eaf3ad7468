"""AutoInt."""

from collections.abc import Sequence

import keras

from keras_ctr import layers
from keras_ctr._common.checks import whole_number
from keras_ctr.features import Schema
from keras_ctr.models import _parts


def AutoInt(
    schema: Schema,
    *,
    embedding_dim: int = 16,
    task: str = "binary",
    num_layers: int = 3,
    num_heads: int = 2,
    head_dim: int = 32,
    use_scale: bool = False,
    use_layer_norm: bool = False,
    attention_dropout: float = 0.0,
    hidden_units: Sequence[int] = (),
    activation: str = "relu",
    batch_norm: bool = False,
    dropout: float = 0.0,
    embedding_l2: float = 0.0,
    minibatch_l2: float = 0.0,
) -> keras.Model:
    """AutoInt (Song et al., CIKM 2019): layers of self-attention over the fields.

        y = w . concat_m(e'_m) + b

    Args:
        schema: An adapted schema. Histories are mean-pooled.
        embedding_dim: The length of each embedding.
        task: "binary" gives a click probability, "regression" any number.
        num_layers: The number of attention layers.
        num_heads: The heads of each.
        head_dim: The width of each head.
        use_scale: Divide attention scores by `sqrt(head_dim)`, as the authors' code does.
        use_layer_norm: Normalise each attention layer's result, as the authors' code does.
        attention_dropout: The share of attention weights dropped in training.
        hidden_units: The widths of a tower beside the attention, which makes this AutoInt+.
        activation: "dice", "prelu" or the name of a Keras activation.
        batch_norm: Normalise each layer of the tower.
        dropout: The share of the embeddings, and of each tower layer's outputs, dropped in training.
        embedding_l2: L2 on whole tables; see `layers.FeatureEmbedding`.
        minibatch_l2: The mini-batch-aware penalty, which keeps updates sparse; see there too.

    Returns:
        An uncompiled functional model with one float32 output of shape `(batch, 1)`.
    """
    inputs, embedded = _parts.embed(schema, embedding_dim, embedding_l2, minibatch_l2)
    fields = _parts.drop(_parts.embed_fields(schema, inputs, embedded), dropout)  # (B, F, D)
    attended = fields
    for depth in range(whole_number("num_layers", num_layers)):
        attended = layers.MultiHeadSelfAttention(
            num_heads,
            head_dim,
            use_scale=use_scale,
            use_layer_norm=use_layer_norm,
            dropout=attention_dropout,
            name=f"self_attention_{depth}",
        )(attended)  # (B, F, num_heads * head_dim)
    logits = [_parts.to_logit(_parts.flatten(attended), name="attention_logit")]
    if hidden_units:
        logits.append(_parts.tower(_parts.flatten(fields), hidden_units, activation, batch_norm, dropout))
    return _parts.finish(inputs, logits, task, "autoint")
