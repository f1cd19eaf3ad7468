"""MaskNet."""

from collections.abc import Sequence

import keras

from keras_ctr import layers
from keras_ctr.features import Schema
from keras_ctr.layers.common import widths
from keras_ctr.models import _parts
from keras_ctr.models.regularisation import regularised_where_it_applies


@regularised_where_it_applies
def MaskNet(
    schema: Schema,
    *,
    embedding_dim: int = 16,
    task: str = "binary",
    block_units: Sequence[int] = (64, 64, 64),
    ratio: float = 1.0,
    structure: str = "serial",
    hidden_units: Sequence[int] = (),
    activation: str = "relu",
    batch_norm: bool = False,
    dropout: float = 0.0,
    embedding_l2: float = 0.0,
    minibatch_l2: float = 200.0,
) -> keras.Model:
    """MaskNet, whose masks depend on the row (Wang et al., 2021, https://arxiv.org/abs/2102.07619).

        x = concat_i e_i,   v_0 = concat_i LayerNorm_i(e_i)
        serial:   v_{l+1} = MaskBlock_l(x, v_l),   y = MLP(v_L)
        parallel: y = MLP(concat_l MaskBlock_l(x, v_0))

    It gives `(batch, 1)`. `keras_ctr.models` describes the arguments that the models share.

    Args:
        block_units: The width of each block. `dropout` acts on their outputs too.
        ratio: See `layers.MaskBlock`.
        structure: "serial" or "parallel".
        hidden_units: The widths of the tower. The paper has none after serial blocks.

    Examples:
        >>> MaskNet(Schema.infer({"user": ["ann", "bo"], "item": ["tea", "jam"]})).output_shape
        (None, 1)
    """
    inputs, embedded = _parts.embed(schema, embedding_dim, embedding_l2, minibatch_l2)
    joined = _parts.flatten(_parts.embed_fields(schema, inputs, embedded))  # (B, F * D)
    if structure not in ("serial", "parallel"):
        raise ValueError(f"`structure` must be 'serial' or 'parallel', but got {structure!r}.")
    # A group for each field is a layer normalisation of each, with gains of its own.
    hidden = first = keras.layers.GroupNormalization(len(schema), epsilon=1e-5, name="field_norm")(joined)
    blocks = []
    for depth, units in enumerate(widths("block_units", block_units)):
        block = layers.MaskBlock(units, ratio=ratio, name=f"mask_block_{depth}")
        blocks.append(
            hidden := _parts.drop(block(joined, hidden if structure == "serial" else first), dropout)
        )
    if structure == "parallel" and blocks:
        hidden = _parts.join(blocks)
    logit = _parts.tower(hidden, hidden_units, activation, batch_norm, dropout)
    return _parts.finish(inputs, [logit], task, "masknet")
