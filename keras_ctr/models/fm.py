"""The factorisation machine."""

import keras

from keras_ctr.features import Schema
from keras_ctr.models import _parts
from keras_ctr.models.regularisation import regularised_where_it_applies


@regularised_where_it_applies
def FM(
    schema: Schema,
    *,
    embedding_dim: int = 16,
    task: str = "binary",
    dropout: float = 0.0,
    embedding_l2: float = 0.0,
    minibatch_l2: float = 10.0,
) -> keras.Model:
    """A factorisation machine (Rendle, ICDM 2010, https://doi.org/10.1109/ICDM.2010.127).

        y = w0 + sum_i w_i x_i + sum_{i<j} e_i . e_j

    It gives `(batch, 1)`. `keras_ctr.models` describes the arguments that the models share.

    Args:
        dropout: The share of the summed pair products' dimensions dropped in training.

    Examples:
        >>> FM(Schema.infer({"user": ["ann", "bo"], "item": ["tea", "jam"]})).output_shape
        (None, 1)
    """
    inputs, embedded = _parts.embed(schema, embedding_dim, embedding_l2, minibatch_l2)
    fields = _parts.embed_fields(schema, inputs, embedded)  # (B, F, D)
    linear = _parts.first_order(schema, inputs, embedding_l2, minibatch_l2)
    return _parts.finish(inputs, [linear, _parts.second_order(fields, dropout)], task, "fm")
