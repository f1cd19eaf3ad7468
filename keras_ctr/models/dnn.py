"""Embeddings and a tower."""

from collections.abc import Sequence

import keras

from keras_ctr.features import Schema
from keras_ctr.models import _parts
from keras_ctr.models.regularisation import regularised_where_it_applies


@regularised_where_it_applies
def DNN(
    schema: Schema,
    *,
    embedding_dim: int = 16,
    task: str = "binary",
    hidden_units: Sequence[int] = (200, 80),
    activation: str = "relu",
    batch_norm: bool = True,
    dropout: float = 0.1,
    embedding_l2: float = 0.0,
    minibatch_l2: float = 200.0,
) -> keras.Model:
    """A tower on the joined embeddings: DIN's base model (Zhou et al., https://arxiv.org/abs/1706.06978).

        y = MLP(concat_i e_i)

    It gives `(batch, 1)`. `keras_ctr.models` describes the arguments that the models share.

    Examples:
        >>> DNN(Schema.infer({"user": ["ann", "bo"], "item": ["tea", "jam"]})).output_shape
        (None, 1)
    """
    inputs, embedded = _parts.embed(schema, embedding_dim, embedding_l2, minibatch_l2)
    fields = _parts.embed_fields(schema, inputs, embedded)  # (B, F, D)
    logit = _parts.tower(_parts.flatten(fields), hidden_units, activation, batch_norm, dropout)
    return _parts.finish(inputs, [logit], task, "dnn")
