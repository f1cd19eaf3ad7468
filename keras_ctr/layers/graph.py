"""Reads a functional model's graph, for the tools that are handed a model."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import keras

from keras_ctr import _compat
from keras_ctr.layers.calibration import logit
from keras_ctr.layers.common import Tensor
from keras_ctr.layers.funnel import Funnel

# Operations that give probabilities when they are given nothing else.
_KEEP_PROBABILITIES = {
    *("Average", "Cast", "Clip", "Concatenate", "ExpandDims", "Flatten", "GetItem", "Identity", "Max"),
    *("Maximum", "Mean", "Min", "Minimum", "Multiply", "Reshape", "Squeeze", "Stack"),
}
_LOSSES = {
    **dict.fromkeys(["bce", "binarycrossentropy", "binaryfocalcrossentropy"], "binary"),
    **dict.fromkeys(
        ["mse", "mae", "meansquarederror", "meanabsoluteerror", "huber", "logcosh"], "regression"
    ),
}


def task_of(
    model: keras.Model, task: str | None = None, *, unclear: str | None = None, output: str | None = None
) -> str:
    """What a model's output means: "binary" (a probability), "logit", "q_value" or "regression".

    The caller's `task` decides. Without one the graph does, and where that leaves room, the compiled loss.
    """
    if task is not None:
        if task not in ("binary", "regression"):
            raise ValueError(f"`task` must be 'binary' or 'regression', but got {task!r}.")
        return "logit" if task == "binary" and _task_of_loss(model, output) == "logit" else task
    shown = None
    if isinstance(model, keras.Function | keras.Sequential):
        shown = _meaning(model.outputs[0] if output is None else model.output[output])
    if shown in ("binary", "q_value"):
        return shown
    if (stated := _task_of_loss(model, output) or shown or unclear) is None:
        raise ValueError(
            f"It is not clear whether model {model.name!r} gives a probability or any number. "
            "Pass task='binary' or task='regression', or compile the model with its loss."
        )
    return stated


def named_outputs(model: keras.Model) -> dict[str, Tensor]:
    """The outputs of a model of several tasks, by label. A model with one output has none."""
    outputs = model.output if isinstance(model, keras.Function) else None
    return dict(outputs) if isinstance(outputs, Mapping) and len(outputs) > 1 else {}


def tasks_of(
    model: keras.Model, stated: Mapping[str, str | None], *, unclear: str | None = None
) -> dict[str, str]:
    """`task_of` for each label, with the caller's task if there is one."""
    outputs = named_outputs(model)
    if not outputs and len(stated) > 1:
        raise ValueError(
            f"Got the labels {list(stated)}, but model {model.name!r} has no output for each. Use a model "
            "such as ctr.models.MMoE, or give yours a dict of outputs by label."
        )
    if unknown := [label for label in stated if outputs and label not in outputs]:
        raise ValueError(
            f"Model {model.name!r} has no output {unknown[0]!r}. Its outputs are {list(outputs)}."
        )
    return {
        label: task_of(model, task, unclear=unclear, output=label if outputs else None)
        for label, task in stated.items()
    }


def funnels_of(model: keras.Model) -> list[Any]:
    return [layer for layer in model.layers if isinstance(layer, Funnel)]


def layers_before(tensors: Iterable[Tensor], stop_at: tuple[type, ...] = ()) -> list[keras.Layer]:
    """The layers that symbolic tensors are computed from, up to and with those of the classes `stop_at`."""
    waiting, seen, found = list(tensors), set(), []
    while waiting:
        if id(tensor := waiting.pop()) in seen:
            continue
        seen.add(id(tensor))
        operation, inputs = _compat.source_of(tensor)
        if isinstance(operation, keras.Function):
            waiting += operation.outputs
        elif isinstance(operation, keras.Layer):
            found.append(operation)
        if not isinstance(operation, stop_at):
            waiting += inputs
    return found


def output_bias(model: keras.Model, label: str) -> keras.Variable | None:
    """The last bias of one number on the way to a label's output."""
    layers = layers_before([named_outputs(model).get(label, model.outputs[0])])
    on_the_way = {id(weight) for layer in layers for weight in layer.trainable_weights}
    biases = [weight for weight in model.trainable_weights if (weight.name, weight.shape) == ("bias", (1,))]
    return next((bias for bias in reversed(biases) if id(bias) in on_the_way), None)


def declares_a_number(model: keras.Model) -> bool:
    """Whether it has `Activation("linear")` where a click model has its sigmoid, as built-in ones do."""
    activations = (layer.activation for layer in model.layers if isinstance(layer, keras.layers.Activation))
    return keras.activations.linear in activations


def logit_of(probability: Tensor) -> Tensor:
    """The symbolic logit behind an output: exact if the output is a sigmoid of its own."""
    operation, inputs = _compat.source_of(probability)
    is_sigmoid = (
        type(operation).__name__ == "Activation" and operation.activation is keras.activations.sigmoid
    )
    exact = is_sigmoid or type(operation).__name__ == "Sigmoid"
    return keras.ops.cast(inputs[0], "float32") if exact else logit(keras.ops.cast(probability, "float32"))


def _task_of_loss(model: keras.Model, output: str | None) -> str | None:
    loss: Any = getattr(model, "loss", None)
    loss = loss.get(output) if isinstance(loss, Mapping) else loss
    name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
    task = _LOSSES.get(name.lower().replace("_", ""))
    return "logit" if task == "binary" and getattr(loss, "from_logits", False) else task


def _meaning(tensor: Tensor) -> str | None:
    """Follows an output back to the layers with weights. None if it is arithmetic on probabilities."""
    operation, inputs = _compat.source_of(tensor)
    kind, activation = type(operation).__name__, getattr(operation, "activation", None)
    if isinstance(operation, keras.Function | keras.Sequential):
        return _meaning(operation.outputs[0])
    if operation.name == "q_value":
        return "q_value"
    if kind == "Calibration":
        return operation.task
    if kind in ("Funnel", "Sigmoid", "Softmax") or activation in (
        keras.activations.sigmoid,
        keras.activations.softmax,
    ):
        return "binary"
    if getattr(operation, "weights", None) or not inputs:
        return "regression"
    sources = set(map(_meaning, inputs))
    if sources <= {"regression", "q_value"}:
        return None if kind == "Lambda" else "regression"
    has_constant = kind == "Multiply" and len(inputs) == 1
    keeps = kind in _KEEP_PROBABILITIES or activation is keras.activations.linear
    return "binary" if sources == {"binary"} and keeps and not has_constant else None


def candidate_columns_of(model: keras.Model) -> tuple[str, ...]:
    """The columns that a DRN or two-tower model names as its candidates'. Other models name none."""
    named = (layer for layer in model.layers if layer.name == "candidate_fields")
    return getattr(next(named, None), "columns", ())


def replay(model: keras.Model, inputs: Mapping[str, Tensor], call: Callable[..., Any]) -> Any:
    """Run a functional model on encoded tensors, each node as `call(operation, *args, **kwargs)`."""
    tensors = [keras.ops.convert_to_tensor(inputs[symbol.name]) for symbol in model.inputs]
    return _compat.run_through_graph(model, tensors, call)
