"""Builds a trained model again on a schema that knows other values."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_ctr import _compat
from keras_ctr.features import Schema
from keras_ctr.layers.schema_table import SchemaTable


def rebuilt_on(model: keras.Model, schema: Schema) -> keras.Model:
    """A copy of any functional model, in which a value that is new to `schema` starts as the unknown one."""
    old = Schema.from_model(model)
    names = {old.input_name(column): schema.input_name(column) for column in old}
    copies: dict[int, Any] = {}

    def renamed(value: Any) -> Any:
        return (
            {names.get(key, key): each for key, each in value.items()}
            if isinstance(value, Mapping)
            else value
        )

    def call(operation: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(operation, keras.Function):
            symbols = [symbol.name for symbol in operation.inputs]
            given = (
                args[0]
                if isinstance(args[0], Mapping)
                else dict(zip(symbols, keras.tree.flatten(args[0]), strict=True))
            )
            return _compat.run_through_graph(operation, [given[name] for name in symbols], call)
        if not isinstance(operation, keras.Layer):
            return operation(*args, **kwargs)
        if id(operation) not in copies:
            copies[id(operation)] = operation, _copy(operation, schema)
        return copies[id(operation)][1](*map(renamed, args), **kwargs)

    if not isinstance(model, keras.Function):
        raise ValueError(f"Model {model.name!r} is not a functional model, so it cannot gain values.")
    inputs = schema.inputs()
    outputs = _compat.run_through_graph(model, [inputs[names[symbol.name]] for symbol in model.inputs], call)
    for layer, copy in copies.values():
        if isinstance(layer, SchemaTable):
            copy.copy_rows(layer, new_as_unknown=True)
            for weight, trained in zip(copy.trainable_weights[1:], layer.trainable_weights[1:], strict=True):
                weight.assign(np.array(trained.numpy()))
        else:
            copy.set_weights(layer.get_weights())
    return keras.Model(inputs, outputs, name=model.name)


def _copy(layer: keras.Layer, schema: Schema) -> keras.Layer:
    if not isinstance(layer, SchemaTable):
        return type(layer).from_config(layer.get_config())
    return type(layer)(**{**layer.get_config(), "schema": schema.only(layer.schema)})
