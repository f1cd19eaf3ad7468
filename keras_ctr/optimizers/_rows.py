"""The part of a variable that a dense gradient updates."""

from typing import Any

from keras import ops

from keras_ctr.layers.common import Tensor


class AllRows:
    def __init__(self, gradient: Tensor) -> None:
        self.gradient = gradient

    def read(self, variable: Any) -> Tensor:
        return ops.convert_to_tensor(variable)

    def written(self, variable: Any, values: Tensor) -> Any:
        """What to assign to `variable` so that these rows become `values`."""
        return values


class RowsWithGradient(AllRows):
    """For a table whose gradient comes dense, as on JAX: the rows where it is not zero."""

    def written(self, variable: Any, values: Tensor) -> Any:
        return ops.where(
            ops.any(ops.not_equal(self.gradient, 0), axis=1, keepdims=True), values, self.read(variable)
        )
