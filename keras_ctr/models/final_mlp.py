"""FinalMLP."""

from collections.abc import Sequence

import keras

from keras_ctr import layers
from keras_ctr.features import Schema
from keras_ctr.models import _parts
from keras_ctr.models.regularisation import regularised_where_it_applies


@regularised_where_it_applies
def FinalMLP(
    schema: Schema,
    *,
    embedding_dim: int = 16,
    task: str = "binary",
    first_context: Sequence[str] = (),
    second_context: Sequence[str] = (),
    gate_units: int = 64,
    num_heads: int = 1,
    hidden_units: Sequence[int] = (200, 80),
    second_hidden_units: Sequence[int] = (80,),
    activation: str = "relu",
    batch_norm: bool = True,
    dropout: float = 0.1,
    embedding_l2: float = 0.0,
    minibatch_l2: float = 200.0,
) -> keras.Model:
    """Two gated towers and their bilinear fusion (Mao et al., AAAI 2023, https://arxiv.org/abs/2304.00902).

        o_s = MLP_s(x * 2 sigmoid(Gate_s(c_s)))   for s = 1, 2 and x = concat_i e_i
        y   = b + w_1 . o_1 + w_2 . o_2 + sum_j o_1j W_j o_2j

    It gives `(batch, 1)`. `keras_ctr.models` describes the arguments that the models share.

    Args:
        first_context: The columns whose embeddings are `c_1`, such as the user's. With none it is learned.
        second_context: The same for `c_2`, such as the item's.
        gate_units: The hidden width of each gate.
        num_heads: The heads of the fusion. It must divide the last width of both towers.
        hidden_units: The widths of the first tower.
        second_hidden_units: The widths of the second.

    Examples:
        >>> schema = Schema.infer({"user": ["ann", "bo"], "item": ["tea", "jam"]})
        >>> FinalMLP(schema, first_context=["user"]).output_shape
        (None, 1)
    """
    inputs, embedded = _parts.embed(schema, embedding_dim, embedding_l2, minibatch_l2)
    joined = _parts.flatten(_parts.embed_fields(schema, inputs, embedded))  # (B, F * D)
    streams = []
    for name, columns, units in (
        ("first", first_context, hidden_units),
        ("second", second_context, second_hidden_units),
    ):
        if unknown := [column for column in columns if column not in schema]:
            raise ValueError(f"`{name}_context` lists columns of {list(schema)}, but got {unknown[0]!r}.")
        context = (
            [_parts.flatten(_parts.embed_fields(schema, inputs, embedded, columns, f"{name}_context"))]
            if columns
            else []
        )
        gated = layers.FeatureGate(gate_units, name=f"{name}_gate")(joined, *context)
        streams.append(_parts.mlp(gated, units, activation, batch_norm, dropout, name))
    logit = layers.BilinearFusion(num_heads, dtype="float32", name="fusion")(*streams)
    return _parts.finish(inputs, [logit], task, "finalmlp")
