"""DeepFM."""

from collections.abc import Sequence

import keras

from keras_ctr.features import Schema
from keras_ctr.models import _parts
from keras_ctr.models.regularisation import regularised_where_it_applies


@regularised_where_it_applies
def DeepFM(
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
    """An FM and a tower on the same embeddings (Guo et al., IJCAI 2017, https://arxiv.org/abs/1703.04247).

        y = w0 + sum_i w_i x_i + sum_{i<j} e_i . e_j + MLP(concat_i e_i)

    It gives `(batch, 1)`. `keras_ctr.models` describes the arguments that the models share.

    Examples:
        >>> DeepFM(Schema.infer({"user": ["ann", "bo"], "item": ["tea", "jam"]})).output_shape
        (None, 1)
    """
    inputs, embedded = _parts.embed(schema, embedding_dim, embedding_l2, minibatch_l2)
    fields = _parts.embed_fields(schema, inputs, embedded)  # (B, F, D)
    linear = _parts.first_order(schema, inputs, embedding_l2, minibatch_l2)
    logit = _parts.tower(_parts.flatten(fields), hidden_units, activation, batch_norm, dropout)
    return _parts.finish(inputs, [linear, _parts.second_order(fields), logit], task, "deepfm")
