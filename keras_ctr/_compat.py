"""Every use of a private name of Keras or TensorFlow."""

from collections.abc import Callable
from typing import Any


def all_layers(model: Any) -> list[Any]:
    """The model, and every layer inside it at any depth."""
    return list(model._flatten_layers())


def source_of(tensor: Any) -> tuple[Any, list[Any]]:
    """The operation that made a symbolic tensor, and the symbolic tensors that it was given."""
    operation, node, _ = tensor._keras_history
    return operation, list(operation._inbound_nodes[node].input_tensors)


def run_through_graph(model: Any, tensors: list[Any], call: Callable[..., Any]) -> Any:
    """Runs a functional model, each node as `call(operation, *args, **kwargs)`."""
    return model._run_through_graph(tensors, operation_fn=lambda operation: operation, call_fn=call)


def call_unchecked(concrete: Any, tensors: list[Any]) -> Any:
    """Calls a concrete function without matching each argument against its spec."""
    return concrete._call_flat(tensors, concrete.captured_inputs)


def under_xla() -> bool:
    import tensorflow as tf

    return tf.__internal__.get_enclosing_xla_context() is not None


def mask_of(tensor: Any) -> Any:
    return getattr(tensor, "_keras_mask", None)


def set_mask(tensor: Any, mask: Any) -> None:
    tensor._keras_mask = mask
