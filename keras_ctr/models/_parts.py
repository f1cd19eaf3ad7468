"""The pieces that the models are put together from."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import keras

from keras_ctr import layers
from keras_ctr.features import Schema
from keras_ctr.layers.activations import activation_layer
from keras_ctr.layers.common import Tensor, dropout_rate, widths
from keras_ctr.layers.dropout import Dropout
from keras_ctr.models._loading import load_weights

Tensors = Mapping[str, Tensor]


def embed(
    schema: Schema, embedding_dim: int, l2: float, minibatch_l2: float, **options: Any
) -> tuple[Tensors, Tensors]:
    """A schema's inputs, and their embeddings by column."""
    embedding = layers.FeatureEmbedding(
        schema, embedding_dim, l2=l2, minibatch_l2=minibatch_l2, name="embedding", **options
    )
    inputs = schema.inputs()
    return inputs, embedding(inputs)


def embed_fields(
    schema: Schema,
    inputs: Tensors,
    embedded: Tensors,
    columns: Sequence[str] | None = None,
    name: str = "fields",
) -> Tensor:
    """Stack columns, by default all, into `(batch, fields, dim)`. A history is mean-pooled."""
    columns = list(schema) if columns is None else columns
    singles = set(schema.fields)
    pooled = {
        column: embedded[column]
        if column in singles
        else layers.MeanPooling()(embedded[column], mask=schema.mask(inputs, column))
        for column in columns
    }
    return layers.StackFields(columns, name=name)(pooled)


def flatten(fields: Tensor) -> Tensor:
    return keras.layers.Flatten()(fields)


def join(tensors: Sequence[Tensor]) -> Tensor:
    return keras.layers.Concatenate()(list(tensors)) if len(tensors) > 1 else tensors[0]


def drop(tensor: Tensor, dropout: float) -> Tensor:
    return Dropout(dropout)(tensor) if dropout_rate(dropout) else tensor


def tower(
    hidden: Tensor,
    hidden_units: Sequence[int],
    activation: str,
    batch_norm: bool,
    dropout: float,
    name: str = "tower",
) -> Tensor:
    """The logit of an MLP."""
    hidden_units = widths("hidden_units", hidden_units)
    if hidden_units and activation == "dice" and not batch_norm:
        return layers.DiceTower(hidden_units, dropout=dropout, name=name)(hidden)
    return to_logit(mlp(hidden, hidden_units, activation, batch_norm, dropout, name), f"{name}_logit")


def mlp(
    hidden: Tensor, hidden_units: Sequence[int], activation: str, batch_norm: bool, dropout: float, name: str
) -> Tensor:
    """Layers that are each dense, then normalised, activated and dropped."""
    for depth, units in enumerate(widths("hidden_units", hidden_units)):
        hidden = keras.layers.Dense(units, name=f"{name}_dense_{depth}")(hidden)
        if batch_norm:  # Keras's momentum of 0.99 leaves the averages unusable after a short run
            hidden = keras.layers.BatchNormalization(momentum=0.9, name=f"{name}_norm_{depth}")(hidden)
        hidden = drop(activation_layer(activation, name=f"{name}_activation_{depth}")(hidden), dropout)
    return hidden


def to_logit(hidden: Tensor, name: str) -> Tensor:
    return keras.layers.Dense(1, dtype="float32", name=name)(hidden)


def first_order(schema: Schema, inputs: Tensors, l2: float, minibatch_l2: float, **options: Any) -> Tensor:
    return layers.Linear(schema, l2=l2, minibatch_l2=minibatch_l2, dtype="float32", name="linear", **options)(
        inputs
    )


def second_order(fields: Tensor, dropout: float = 0.0) -> Tensor:
    """A factorisation machine's `sum_{i<j} e_i . e_j`."""
    products = drop(layers.BiInteraction(name="bi_interaction")(fields), dropout)
    return keras.ops.sum(keras.ops.cast(products, "float32"), axis=1, keepdims=True)


def finish(inputs: Tensors, logits: Sequence[Tensor], task: str, name: str) -> keras.Model:
    """Add up the logits in float32."""
    logit = keras.layers.Add(dtype="float32", name="logit")(list(logits)) if len(logits) > 1 else logits[0]
    return model_of(inputs, output_of(logit, task), name)


def output_of(logit: Tensor, task: str, suffix: str = "") -> Tensor:
    """The sigmoid comes last, so that Keras's loss can work on the logit."""
    if task not in ("binary", "regression"):
        raise ValueError(f"`task` must be 'binary' or 'regression', but got {task!r}.")
    activation, name = ("sigmoid", "probability") if task == "binary" else ("linear", "prediction")
    return keras.layers.Activation(activation, dtype="float32", name=name + suffix)(logit)


def normalised(features: Sequence[Tensor], schema: Schema) -> Tensor:
    """Products of small embeddings are tiny, so the usual epsilon would drown them.

    Signals are left as they are: many are constant in a batch, and so small an epsilon would blow them up.
    """
    if any(column.compared(name) for name, column in schema.items()):
        return join(features)
    return keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-8, name="input_norm")(join(features))


def model_of(inputs: Tensors, outputs: Tensor, name: str) -> keras.Model:
    model = keras.Model(inputs, outputs, name=name)
    model.load_weights = partial(load_weights, model)  # A subclass would put its name into every saved file.
    return model
