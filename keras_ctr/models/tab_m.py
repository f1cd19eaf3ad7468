"""An ensemble of towers on the embeddings."""

from collections.abc import Sequence

import keras

from keras_ctr import layers
from keras_ctr.features import Schema
from keras_ctr.models import _parts
from keras_ctr.models.regularisation import regularised_where_it_applies


@regularised_where_it_applies
def TabM(
    schema: Schema,
    *,
    embedding_dim: int = 8,
    task: str = "binary",
    members: int = 4,
    hidden_units: Sequence[int] = (64, 64),
    dropout: float = 0.0,
    amount_scale: float = 0.8,
    bend_l2: float = 1e-5,
    embedding_l2: float = 0.0,
    minibatch_l2: float = 200.0,
) -> keras.Model:
    """TabM, the default for a table (Gorishniy et al., ICLR 2025, https://arxiv.org/abs/2410.24210).

        y = w0 + sum_i w_i x_i + mean_m MLP_m(concat_i e_i)

    It gives `(batch, 1)`. `keras_ctr.models` describes the arguments that the models share.

    Args:
        members: The number of towers, which share their kernels; see `layers.EnsembleTower`.
        amount_scale: As for `layers.FeatureEmbedding`.
        bend_l2: Likewise, and for the linear term too.

    Examples:
        >>> TabM(Schema.infer({"user": ["ann", "bo"], "item": ["tea", "jam"]})).output_shape
        (None, 1)
    """
    inputs, embedded = _parts.embed(
        schema, embedding_dim, embedding_l2, minibatch_l2, amount_scale=amount_scale, bend_l2=bend_l2
    )
    towers = layers.EnsembleTower(hidden_units, members, task=task, dropout=dropout, name="towers")
    linear = _parts.first_order(schema, inputs, 0.0, 0.0, bend_l2=bend_l2)
    logit = towers(_parts.embed_fields(schema, inputs, embedded), linear)
    return _parts.finish(inputs, [logit], task, "tabm")
