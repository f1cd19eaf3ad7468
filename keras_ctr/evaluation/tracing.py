"""Runs a model node by node, and reads its attention with the names of what was attended to.

Layers say what they mean through the attributes that docs/explaining.md describes.
"""

import inspect
import itertools
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_ctr.evaluation.shares import ShareTracker, to_numpy
from keras_ctr.evaluation.terms import Slot, Terms
from keras_ctr.features import Schema
from keras_ctr.features.kinds.event_times import EventTimes
from keras_ctr.layers import EnsembleTower, HistorySearch
from keras_ctr.layers.graph import replay

# Keras's operations that leave axis 1 in order. After any other, positions are numbered and not named.
_KEEP_ORDER = {
    *("Activation", "Add", "Average", "BatchNormalization", "Cast", "Concatenate", "Dense", "Divide"),
    *("Dropout", "GRU", "Identity", "LSTM", "LayerNormalization", "Multiply", "PReLU", "RNN", "ReLU"),
    *("Relu", "SimpleRNN", "SpatialDropout1D", "Subtract", "Tanh", "TrueDivide"),
}

_SUMS = {"linear", "bias", "model"}  # They only complete the shares of another layer.

# What stands at each position of axis 1: a slot, or for a pair two of them.
Axis = list[tuple[Slot, ...]]


def trace(model: keras.Model, schema: Schema, encoded: Mapping[str, np.ndarray]) -> list[Terms]:
    """Returns the terms of each attention layer in order, then any other shares of the logit."""
    if not isinstance(model, keras.Function):
        raise ValueError(
            f"Model {model.name!r} is not a functional model, so its attention layers cannot be followed. "
            "Build it with keras.Model(inputs, outputs), or call them with return_attention_scores=True."
        )
    tracer = _Tracer(schema, encoded)
    output = replay(model, encoded, tracer.call)
    if (
        not (terms := [*tracer.terms, *tracer.shares.settle(output)])
        or {each.kind for each in terms} <= _SUMS
    ):
        raise ValueError(
            f"Model {model.name!r} has no attention to explain. Use TabM, AFM, AutoInt, DIN or DIEN, or a "
            "model whose graph has an attention layer of keras_ctr.layers, or your own with `attends_over`."
        )
    return terms


def has_attention(model: keras.Model) -> bool:
    return any(hasattr(layer, "attends_over") for layer in model.layers)


def event_counts(schema: Schema, encoded: Mapping[str, np.ndarray], column: str) -> np.ndarray:
    """How many real events each row has in a history."""
    return to_numpy(schema.mask(encoded, column)).sum(axis=1).astype(int)


class _Tracer:
    def __init__(self, schema: Schema, encoded: Mapping[str, np.ndarray]) -> None:
        self.terms: list[Terms] = []
        self.shares = ShareTracker()
        self._schema, self._encoded = schema, encoded
        self._searched: list[Any] = []
        self._axes: dict[int, tuple[Any, Axis]] = {}  # Holding the tensor keeps its id from being reused.

    def call(self, operation: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(operation, keras.Sequential):
            result = args[0]
            for layer in operation.layers:
                result = self.call(layer, result)
            return result
        if isinstance(operation, keras.Function):
            names = [symbol.name for symbol in operation.inputs]
            return replay(operation, dict(zip(names, keras.tree.flatten(args[0]), strict=True)), self.call)
        inputs = keras.tree.flatten([args, kwargs])
        if hasattr(operation, "attends_over"):
            result = self._attend(operation, args, kwargs)
        elif isinstance(operation, EnsembleTower):
            result = operation(*args, **kwargs)
            slots = [position[0] for position in self._axis(args[0])]
            self.shares.split(operation, slots, inputs, result)
        else:
            result = operation(*args, **kwargs)
            self.shares.follow(operation, args, result)
        if isinstance(operation, HistorySearch) and kwargs.get("candidate") is not None:
            self._searched += result  # Which event is at a position then differs from row to row.
        self._name_axes(operation, inputs, result)
        return result

    def _attend(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = dict(zip(inspect.signature(layer.call).parameters, args, strict=False)) | kwargs
        result, scores = layer(*args, **{**kwargs, "return_attention_scores": True})
        values, weights = arguments[layer.attends_over], to_numpy(scores)
        if hasattr(layer, "pairing"):  # AFM's attention in a file of version 0.1 forms its own pairs.
            values = self.call(layer.pairing, values)
        axis = self._axis(values)
        if hasattr(layer, "task"):
            experts = [Slot(f"expert {number}") for number in range(weights.shape[1])]
            self.terms.append(Terms("gate", layer.name, experts, weight=weights, task=layer.task))
        elif weights.ndim == 4:
            self._add_self_attention(layer, axis, weights)
        elif all(len(position) == 2 for position in axis):
            firsts, seconds = [pair[0] for pair in axis], [pair[1] for pair in axis]
            self.terms.append(Terms("pair", layer.name, firsts, seconds, weight=weights))
            self.shares.pool(self.terms[-1], weights[:, :, None] * to_numpy(values), result)
        else:
            self._add_pooling(layer, axis, weights)
        return (result, scores) if kwargs.get("return_attention_scores") else result

    def _add_pooling(self, layer: Any, axis: Axis, weights: np.ndarray) -> None:
        slots = [slot for (slot,) in axis]
        if not _is_history(axis):
            self.terms.append(Terms("pooled", layer.name, slots, weight=weights))
            return
        column, for_candidate = slots[0].column, getattr(layer, "attends_for_candidate", False)
        candidates = [Slot(self._schema[column].owner(column))] * len(slots) if for_candidate else None
        weights = np.take_along_axis(weights, self._latest_first(column, len(slots)), axis=1)
        self.terms.append(Terms("history", layer.name, slots, candidates, weight=weights))

    def _add_self_attention(self, layer: Any, axis: Axis, weights: np.ndarray) -> None:
        slots = [slot for (slot,) in (axis if len(axis[0]) == 1 else _numbered(len(axis)))]
        if _is_history(axis):
            order = self._latest_first(slots[0].column, len(slots))
            weights = np.take_along_axis(weights, order[:, None, :, None], axis=2)
            weights = np.take_along_axis(weights, order[:, None, None, :], axis=3)
        kind = "event" if _is_history(axis) else "field"
        attending, attended = map(list, zip(*itertools.product(slots, slots), strict=True))
        for head in range(weights.shape[1]):
            flat = weights[:, head].reshape(len(weights), -1)
            self.terms.append(Terms(kind, layer.name, attending, attended, head, weight=flat))

    def _latest_first(self, column: str, width: int) -> np.ndarray:
        """For each row, the positions of its latest `width` events from the latest back, then padding."""
        counts = event_counts(self._schema, self._encoded, column).clip(max=width)
        return (counts[:, None] - 1 - np.arange(width)) % width

    def _axis(self, tensor: Any) -> Axis:
        return self._axes[id(tensor)][1] if id(tensor) in self._axes else _numbered(tensor.shape[1])

    def _name_axes(self, operation: Any, inputs: list[Any], result: Any) -> None:
        if hasattr(operation, "schema") and isinstance(result, Mapping):
            searched = any(tensor is found for tensor in inputs for found in self._searched)
            for column, tensor in result.items():
                if len(tensor.shape) == 3 and not searched:
                    events: Axis = [
                        (Slot(_named(self._schema, column), ago + 1),) for ago in range(tensor.shape[1])
                    ]
                    self._axes[id(tensor)] = (tensor, events)
            return
        output = keras.tree.flatten(result)[0]
        if len(output.shape) == 3 and (axis := self._output_axis(operation, inputs, output.shape[1])):
            self._axes[id(output)] = (output, axis)

    def _output_axis(self, operation: Any, inputs: list[Any], length: int) -> Axis | None:
        axes = [self._axes[id(tensor)][1] for tensor in inputs if id(tensor) in self._axes]
        of_fields = all(not _is_history(axis) and len(axis[0]) == 1 for axis in axes)
        if hasattr(operation, "name_positions"):
            fields = (axes[0] if of_fields else _numbered(len(axes[0]))) if axes else []
            named = operation.name_positions([slot.column for (slot,) in fields])
            return [tuple(map(Slot, names)) for names in named] if len(named) == length else None
        if not axes or getattr(operation, "go_backwards", False):
            return None
        if type(operation).__name__ == "Concatenate" and of_fields and sum(map(len, axes)) == length:
            return [position for axis in axes for position in axis]
        keeps_order = getattr(operation, "keeps_positions", type(operation).__name__ in _KEEP_ORDER)
        return axes[0] if keeps_order and len(axes[0]) == length else None


def _named(schema: Schema, column: str) -> str:
    """A sequence of behavior starts with its times, but its items say more."""
    sequence = schema.sequences.get(schema[column].sequence or "", []) if column in schema else []
    return sequence[1] if len(sequence) > 1 and isinstance(schema[column], EventTimes) else column


def _numbered(length: int) -> Axis:
    return [(Slot(f"#{position}"),) for position in range(length)]


def _is_history(axis: Axis) -> bool:
    return bool(axis) and axis[0][0].events_ago is not None
