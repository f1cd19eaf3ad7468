"""The attentional factorisation machine."""

import keras

from keras_ctr.features import Schema
from keras_ctr.layers.pair_attention import PairAttention
from keras_ctr.layers.pairwise_interaction import pair_count
from keras_ctr.models import _parts


def AFM(
    schema: Schema,
    *,
    embedding_dim: int = 16,
    task: str = "binary",
    attention_units: int = 16,
    attention_l2: float = 0.0,
    dropout: float = 0.0,
    embedding_l2: float = 0.0,
    minibatch_l2: float = 0.0,
) -> keras.Model:
    """The attentional factorisation machine (Xiao et al., IJCAI 2017).

        y = w0 + sum_i w_i x_i + p . sum_{i<j} a_ij (e_i * e_j)

    To start from a trained FM's embeddings, as the paper does, call `keras_ctr.warm_start(afm, fm)`.

    Args:
        schema: An adapted schema. Histories are mean-pooled.
        embedding_dim: The length of each embedding.
        task: "binary" gives a click probability, "regression" any number.
        attention_units: The width of the attention network.
        attention_l2: L2 on the attention network's matrix.
        dropout: The share of the pair products' dimensions dropped in training. The attention network sees
            them all.
        embedding_l2: L2 on whole tables; see `layers.FeatureEmbedding`.
        minibatch_l2: The mini-batch-aware penalty, which keeps updates sparse; see there too.

    Returns:
        An uncompiled functional model with one float32 output of shape `(batch, 1)`.
    """
    inputs, embedded = _parts.embed(schema, embedding_dim, embedding_l2, minibatch_l2)
    fields = _parts.embed_fields(schema, inputs, embedded)  # (B, F, D)
    linear = _parts.first_order(schema, inputs, embedding_l2, minibatch_l2)
    pooled = PairAttention(attention_units, l2=attention_l2, name="pair_attention")(fields)  # (B, D)
    # Even attention averages the pairs. This start undoes that, so that an untrained AFM is an FM.
    as_a_sum = keras.initializers.Constant(pair_count(fields.shape[1]))
    projection = keras.layers.Dense(
        1, use_bias=False, kernel_initializer=as_a_sum, dtype="float32", name="projection"
    )
    return _parts.finish(inputs, [linear, projection(_parts.drop(pooled, dropout))], task, "afm")
