"""Reads a functional model's graph, for the tools that are handed a model."""

from collections.abc import Callable, Mapping
from typing import Any

import keras

from keras_ctr import _compat
from keras_ctr.layers.common import Tensor


def task_of(model: keras.Model) -> str:
    """What a model's output means: "binary" (a probability), "q_value" or "regression"."""
    last, _ = _compat.source_of(model.outputs[0])
    if isinstance(last, keras.Model):
        return task_of(last)
    if last.name == "q_value":
        return "q_value"
    is_sigmoid = getattr(last, "activation", None) is keras.activations.sigmoid
    return "binary" if is_sigmoid or type(last).__name__ == "Sigmoid" else "regression"


def candidate_columns_of(model: keras.Model) -> tuple[str, ...]:
    """The columns that a DRN or two-tower model names as its candidates'. Other models name none."""
    named = (layer for layer in model.layers if layer.name == "candidate_fields")
    return getattr(next(named, None), "columns", ())


def replay(model: keras.Model, inputs: Mapping[str, Tensor], call: Callable[..., Any]) -> Any:
    """Run a functional model on encoded tensors, each node as `call(operation, *args, **kwargs)`."""
    tensors = [keras.ops.convert_to_tensor(inputs[symbol.name]) for symbol in model.inputs]
    return _compat.run_through_graph(model, tensors, call)
