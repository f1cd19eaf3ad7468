"""What the lazy optimizers share: applying an update rule to some rows of a table."""

from typing import Any

import keras
from keras import ops

from keras_ctr._cpu import switch
from keras_ctr.layers.common import Tensor
from keras_ctr.optimizers._rows import AllRows, RowsWithGradient


def _is_table(variable: keras.Variable) -> bool:
    # The name that our layers and keras.layers.Embedding give their tables.
    return bool(variable.name == "embeddings" and len(variable.shape) == 2)


class LazyOptimizer(keras.optimizers.Optimizer):
    """A subclass gives its slots' initial values and the update rule."""

    def _initial_slots(self) -> dict[str, float]:
        raise NotImplementedError

    def _rule(self, gradient: Tensor, slots: list[Tensor], step: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The direction to descend in, to be multiplied by the learning rate, and the slots' new values."""
        raise NotImplementedError

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._slots = [
            [
                self.add_variable_from_reference(variable, name, keras.initializers.Constant(value))
                for name, value in self._initial_slots().items()
            ]
            for variable in variables
        ]
        self._last_steps = [
            self.add_variable((variable.shape[0], 1), dtype="int32", name="last_step")
            if self.weight_decay and _is_table(variable)
            else None
            for variable in variables
        ]

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        index = self._get_variable_index(variable)
        rows = self._rows_of(gradient, _is_table(self._trainable_variables[index]))
        step = ops.cast(self.iterations + 1, "int32")
        learning_rate = ops.cast(learning_rate, variable.dtype)

        slots = self._slots[index]
        direction, new_slots = self._rule(
            ops.cast(rows.gradient, variable.dtype),
            [rows.read(slot) for slot in slots],
            ops.cast(step, variable.dtype),
        )
        for slot, value in zip(slots, new_slots, strict=True):
            self.assign(slot, rows.written(slot, value))

        weights = rows.read(variable)
        if self.weight_decay and self._use_weight_decay(variable):
            kept = ops.maximum(1 - learning_rate * self.weight_decay, 0.0)
            if (last_step := self._last_steps[index]) is not None:
                waited = step - rows.read(last_step)
                kept = ops.power(kept, ops.cast(waited, variable.dtype))
                self.assign(last_step, rows.written(last_step, ops.zeros_like(waited) + step))
            weights = weights * kept
        self.assign(variable, rows.written(variable, weights - learning_rate * direction))

    @staticmethod
    def _rows_of(gradient: Any, is_table: bool) -> AllRows:
        if switch.on_tensorflow():
            from keras_ctr.optimizers._sparse import ListedRows, is_sparse

            if is_sparse(gradient):
                return ListedRows(gradient)
        return RowsWithGradient(gradient) if is_table else AllRows(gradient)

    def _apply_weight_decay(self, variables: Any) -> None:
        """Keras would decay whole tables here; `update_step` decays the rows that it updates."""

    def _clip_gradients(self, grads: list[Any]) -> list[Any]:
        if not switch.on_tensorflow() or not (self.clipnorm or self.clipvalue or self.global_clipnorm):
            return super()._clip_gradients(grads)
        import tensorflow as tf

        from keras_ctr.optimizers._sparse import is_sparse, sum_repeats

        # A row that is listed twice must be clipped as its sum. Keras's global norm would make it dense.
        grads = [sum_repeats(gradient) if is_sparse(gradient) else gradient for gradient in grads]
        if self.global_clipnorm:
            return tf.clip_by_global_norm(grads, self.global_clipnorm)[0]
        return super()._clip_gradients(grads)
