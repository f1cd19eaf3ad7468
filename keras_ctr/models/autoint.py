"""AutoInt."""

from collections.abc import Sequence

import keras

from keras_ctr import layers
from keras_ctr._common.checks import whole_number
from keras_ctr.features import Schema
from keras_ctr.models import _parts
from keras_ctr.models.regularisation import regularised_where_it_applies


@regularised_where_it_applies
def AutoInt(
    schema: Schema,
    *,
    embedding_dim: int = 32,
    task: str = "binary",
    num_layers: int = 2,
    num_heads: int = 2,
    head_dim: int = 32,
    use_scale: bool = True,
    use_layer_norm: bool = True,
    attention_dropout: float = 0.0,
    hidden_units: Sequence[int] = (),
    activation: str = "relu",
    batch_norm: bool = False,
    dropout: float = 0.0,
    embedding_l2: float = 0.0,
    minibatch_l2: float = 200.0,
) -> keras.Model:
    """Layers of self-attention over the fields (Song et al., CIKM 2019, https://arxiv.org/abs/1810.11921).

        y = w . concat_m(e'_m) + b        where e' is the result of the last `layers.MultiHeadSelfAttention`

    It gives `(batch, 1)`. `keras_ctr.models` describes the arguments that the models share.

    Args:
        num_layers: The number of attention layers.
        num_heads: The heads of each.
        head_dim: The width of each head.
        use_scale: Divide attention scores by `sqrt(head_dim)`, as the authors' code does.
        use_layer_norm: Normalise each attention layer's result, as the authors' code does.
        attention_dropout: The share of attention weights dropped in training.
        hidden_units: The widths of a tower beside the attention, which makes this AutoInt+.
        dropout: The share of the embeddings, and of each tower layer's outputs, dropped in training.

    Examples:
        >>> AutoInt(Schema.infer({"user": ["ann", "bo"], "item": ["tea", "jam"]})).output_shape
        (None, 1)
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
