"""The attentional factorisation machine."""

import keras

from keras_ctr import layers
from keras_ctr.features import Schema
from keras_ctr.models import _parts
from keras_ctr.models.regularisation import regularised_where_it_applies


@regularised_where_it_applies
def AFM(
    schema: Schema,
    *,
    embedding_dim: int = 16,
    task: str = "binary",
    attention_units: int = 16,
    attention_l2: float = 0.0,
    dropout: float = 0.0,
    embedding_l2: float = 0.0,
    minibatch_l2: float = 10.0,
) -> keras.Model:
    """The attentional factorisation machine (Xiao et al., IJCAI 2017, https://arxiv.org/abs/1708.04617).

        y = w0 + sum_i w_i x_i + p . sum_{i<j} a_ij (e_i * e_j)

    To start from a trained FM's embeddings, as the paper does, call `keras_ctr.warm_start(afm, fm)`.
    The model gives `(batch, 1)`. `keras_ctr.models` describes the arguments that the models share.

    Args:
        attention_units: The width of the attention network.
        attention_l2: L2 on the attention network's matrix.
        dropout: The share of the pair products' dimensions dropped in training. The attention network sees
            them all.

    Examples:
        >>> AFM(Schema.infer({"user": ["ann", "bo"], "item": ["tea", "jam"]})).output_shape
        (None, 1)
    """
    inputs, embedded = _parts.embed(schema, embedding_dim, embedding_l2, minibatch_l2)
    fields = _parts.embed_fields(schema, inputs, embedded)  # (B, F, D)
    linear = _parts.first_order(schema, inputs, embedding_l2, minibatch_l2)
    pairs = layers.PairwiseInteraction(name="pairs")(fields)  # (B, F (F - 1) / 2, D)
    pooled = layers.AttentionPooling(attention_units, l2=attention_l2, name="pair_attention")(pairs)  # (B, D)
    # Even attention averages the pairs. This start undoes that, so that an untrained AFM is an FM.
    as_a_sum = keras.initializers.Constant(pairs.shape[1])
    projection = keras.layers.Dense(
        1, use_bias=False, kernel_initializer=as_a_sum, dtype="float32", name="projection"
    )
    return _parts.finish(inputs, [linear, projection(_parts.drop(pooled, dropout))], task, "afm")
