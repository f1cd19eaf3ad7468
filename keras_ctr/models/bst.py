"""The behaviour sequence transformer."""

from collections.abc import Sequence

import keras
from keras import ops

from keras_ctr import layers
from keras_ctr._common.checks import whole_number
from keras_ctr.features import Schema
from keras_ctr.layers.common import Tensor
from keras_ctr.models import _histories, _parts
from keras_ctr.models.regularisation import regularised_where_it_applies


@regularised_where_it_applies
def BST(
    schema: Schema,
    *,
    embedding_dim: int = 16,
    task: str = "binary",
    hidden_units: Sequence[int] = (200, 80),
    activation: str = "leaky_relu",
    batch_norm: bool = True,
    num_layers: int = 1,
    num_heads: int = 2,
    recent_events: int = 20,
    use_repeats: bool = True,
    dropout: float = 0.1,
    embedding_l2: float = 0.0,
    minibatch_l2: float = 200.0,
) -> keras.Model:
    """The behaviour sequence transformer (Chen et al., 2019, https://arxiv.org/abs/1905.06874).

        E = (q, k_1 .. k_T)                              the candidate and the events, with their positions
        S = LN(E + MultiHead(E))
        F = LN(S + Dense(leaky_relu(Dense(S))))
        y = MLP(concat(e_i, F_q, mean_t F_t))

    Positions come from `layers.Recency`. A history with `times` adds the paper's time gaps.
    The model gives `(batch, 1)`. `keras_ctr.models` describes the arguments that the models share.

    Args:
        num_layers: The number of transformer blocks.
        num_heads: The heads of each.

    Examples:
        >>> from keras_ctr import Categorical, History
        >>> BST(Schema({"item": Categorical(hash_bins=9), "seen": History(of="item")})).output_shape
        (None, 1)
    """
    heads, blocks = whole_number("num_heads", num_heads), whole_number("num_layers", num_layers)
    read = _histories.Reader(schema, embedding_dim, embedding_l2, minibatch_l2, recent_events)
    features = read.fields(use_repeats)
    for index, (candidate, events, mask) in enumerate(read.sequences("BST")):
        events = layers.Recency(name=f"recency_{index}")(events, mask=mask)
        tokens = ops.concatenate([ops.expand_dims(candidate, 1), events], axis=1)
        real = ops.pad(ops.cast(mask, "int32"), [[0, 0], [1, 0]], constant_values=1) > 0
        # Embeddings start tiny, so that attention would start blind.
        tokens = keras.layers.LayerNormalization(epsilon=1e-4, name=f"input_norm_{index}")(tokens)
        for depth in range(blocks):
            tokens = _block(tokens, real, heads, dropout, f"transformer_{index}_{depth}")
        features += [tokens[:, 0], layers.MeanPooling()(tokens, mask=real)]
    logit = _parts.tower(_parts.join(features), hidden_units, activation, batch_norm, dropout)
    return _parts.finish(read.inputs, [logit], task, "bst")


def _block(tokens: Tensor, real: Tensor, heads: int, dropout: float, name: str) -> Tensor:
    width = tokens.shape[-1]
    attention = keras.layers.MultiHeadAttention(heads, -(-width // heads), name=f"{name}_attention")
    attended = attention(tokens, tokens, attention_mask=ops.expand_dims(real, 1))
    tokens = keras.layers.LayerNormalization(name=f"{name}_norm_0")(tokens + _parts.drop(attended, dropout))
    hidden = keras.layers.Dense(width, activation="leaky_relu", name=f"{name}_dense_0")(tokens)
    hidden = keras.layers.Dense(width, name=f"{name}_dense_1")(hidden)
    return keras.layers.LayerNormalization(name=f"{name}_norm_1")(tokens + _parts.drop(hidden, dropout))
