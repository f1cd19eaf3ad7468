"""Stacks named embeddings into one tensor of fields."""

from collections.abc import Mapping, Sequence
from typing import Any

from keras import ops

from keras_ctr._cpu import switch
from keras_ctr.layers.base import Layer
from keras_ctr.layers.common import Shape, Tensor, register


@register
class StackFields(Layer):
    """Stacks columns of a dict of `(batch, dim)` embeddings into `(batch, fields, dim)`.

    `out[:, i] = embedded[columns[i]]`. The layer keeps the columns' names, which `explain` shows.

    Args:
        columns: The columns to take, in order.

    Examples:
        >>> embedded = {"user": ops.ones((2, 8)), "item": ops.ones((2, 8)), "price": ops.ones((2, 8))}
        >>> tuple(StackFields(["user", "item"])(embedded).shape)
        (2, 2, 8)
    """

    def __init__(self, columns: Sequence[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if isinstance(columns, str) or not len(columns):
            raise ValueError(f"StackFields takes a list of at least one column name, but got {columns!r}.")
        self.columns = tuple(columns)

    def __call__(self, inputs: Mapping[str, Tensor] | Sequence[Tensor], **kwargs: Any) -> Tensor:
        # Choosing before Keras records the call makes the graph depend on these columns alone.
        if isinstance(inputs, Mapping):
            if absent := [column for column in self.columns if column not in inputs]:
                raise ValueError(f"StackFields cannot find {absent} among the columns {list(inputs)}.")
            inputs = [inputs[column] for column in self.columns]
        return super().__call__(inputs, **kwargs)

    def build(self, input_shape: Sequence[Shape]) -> None:
        if len(input_shape) != len(self.columns):
            raise ValueError(
                f"StackFields has {len(self.columns)} columns, but got {len(input_shape)} tensors."
            )
        for column, shape in zip(self.columns, input_shape, strict=True):
            if len(shape) != 2 or shape[-1] != input_shape[0][-1]:
                raise ValueError(
                    f"StackFields takes fields of shape (batch, {input_shape[0][-1]}), but {column!r} has "
                    f"shape {shape}. Pool a history first, with MeanPooling or TargetAttention."
                )

    def call(self, inputs: Sequence[Tensor], training: bool | None = None) -> Tensor:
        if switch.kernels_apply(training):  # Whole blocks are copied, and the gradient's parts are views.
            return ops.transpose(ops.stack(list(inputs)), (1, 0, 2))
        return ops.stack(list(inputs), axis=1)

    def name_positions(self, fields: list[str]) -> list[tuple[str, ...]]:
        """For `explain`: the field that each position of the result stands for."""
        return [(column,) for column in self.columns]

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return (input_shape[0][0], len(self.columns), input_shape[0][-1])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "columns": list(self.columns)}
