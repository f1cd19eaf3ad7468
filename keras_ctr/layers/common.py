"""Small pieces that several layers share."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_ctr._common.checks import whole_number
from keras_ctr._cpu.common import Shape, Tensor
from keras_ctr._cpu.padded_events import masked_softmax as masked_softmax

register = keras.saving.register_keras_serializable(package="keras_ctr")


def non_negative(name: str, value: float) -> float:
    if not value >= 0:
        raise ValueError(f"`{name}` must be 0 or more, but got {value!r}.")
    return float(value)


def widths(name: str, value: Sequence[int]) -> tuple[int, ...]:
    if not isinstance(value, Sequence):
        raise ValueError(f"`{name}` lists the hidden widths, such as (80, 40), but got {value!r}.")
    return tuple(whole_number(name, width) for width in value)


def dropout_rate(value: float) -> float:
    if not 0 <= value < 1:
        raise ValueError(f"`dropout` must be at least 0 and below 1, but got {value!r}.")
    return float(value)


def check_shape(layer: keras.Layer, argument: str, shape: Any, axes: tuple[str, ...]) -> None:
    is_one_tensor = all(size is None or isinstance(size, int) for size in shape)
    if not is_one_tensor or len(shape) != len(axes):
        raise ValueError(
            f"{type(layer).__name__} takes `{argument}` as one tensor of shape ({', '.join(axes)}), "
            f"but got {shape}."
        )


def output_spec(layer: keras.Layer, output: Shape, scores: Shape, with_scores: bool) -> Any:
    """The symbolic result of an attention layer, which returns its scores only on request."""
    specs = tuple(keras.KerasTensor(shape, dtype=layer.compute_dtype) for shape in (output, scores))
    return specs if with_scores else specs[0]


def events_ago(mask: Tensor) -> tuple[Tensor, Tensor]:
    """For rows whose real events come first: how many each has, and how many follow each position."""
    events = ops.sum(ops.cast(mask, "float32"), axis=1)
    return events, ops.relu(ops.expand_dims(events, 1) - 1 - ops.arange(ops.shape(mask)[1], dtype="float32"))


def is_table(variable: keras.Variable) -> bool:
    # The name that our layers and keras.layers.Embedding give their tables.
    return bool(variable.name == "embeddings" and len(variable.shape) == 2)
