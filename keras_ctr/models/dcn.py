"""The deep and cross network."""

from collections.abc import Sequence

import keras

from keras_ctr import layers
from keras_ctr._common.checks import whole_number
from keras_ctr.features import Schema
from keras_ctr.models import _parts
from keras_ctr.models.regularisation import regularised_where_it_applies


@regularised_where_it_applies
def DCN(
    schema: Schema,
    *,
    embedding_dim: int = 16,
    task: str = "binary",
    num_layers: int = 3,
    rank: int | None = 32,
    structure: str = "parallel",
    hidden_units: Sequence[int] = (200, 80),
    activation: str = "relu",
    batch_norm: bool = True,
    dropout: float = 0.1,
    embedding_l2: float = 0.0,
    minibatch_l2: float = 200.0,
) -> keras.Model:
    """DCN-V2, with a cross network and a tower (Wang et al., WWW 2021, https://arxiv.org/abs/2008.13535).

        x_0 = concat_i e_i,   x_{l+1} = x_0 * (x_l W_l + b_l) + x_l
        parallel: y = w . x_L + MLP(x_0)
        stacked:  y = MLP(x_L)

    It gives `(batch, 1)`. `keras_ctr.models` describes the arguments that the models share.

    Args:
        num_layers: The number of cross layers, L.
        rank: The rank of each `W_l`. With None they are full, as in the paper.
        structure: "parallel" or "stacked".

    Examples:
        >>> DCN(Schema.infer({"user": ["ann", "bo"], "item": ["tea", "jam"]}), rank=4).output_shape
        (None, 1)
    """
    inputs, embedded = _parts.embed(schema, embedding_dim, embedding_l2, minibatch_l2)
    joined = _parts.flatten(_parts.embed_fields(schema, inputs, embedded))  # (B, F * D)
    if structure not in ("parallel", "stacked"):
        raise ValueError(f"`structure` must be 'parallel' or 'stacked', but got {structure!r}.")
    crossed = joined
    for depth in range(whole_number("num_layers", num_layers)):
        crossed = layers.CrossLayer(rank, name=f"cross_{depth}")(joined, crossed)
    stacked = structure == "stacked"
    logit = _parts.tower(crossed if stacked else joined, hidden_units, activation, batch_norm, dropout)
    return _parts.finish(
        inputs, [logit] if stacked else [_parts.to_logit(crossed, "cross_logit"), logit], task, "dcn"
    )
