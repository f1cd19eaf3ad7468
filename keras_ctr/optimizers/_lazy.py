"""What the lazy optimizers share: applying an update rule to some rows of a table."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_ctr import _compat
from keras_ctr._cpu import switch
from keras_ctr.layers.common import Tensor, is_table
from keras_ctr.optimizers._rows import AllRows, RowsWithGradient

if switch.on_tensorflow():
    import tensorflow as tf

    from keras_ctr.optimizers._sparse import DivisibleSlices, ListedRows, sum_repeats


def is_sparse(gradient: Any) -> bool:
    return switch.on_tensorflow() and isinstance(gradient, tf.IndexedSlices)


class LazyOptimizer(_compat.OptimizerOverrides, keras.optimizers.Optimizer):
    """A subclass gives its slots' initial values and the update rule."""

    sums_repeated_rows = True  # so `layers.keras_hooks` leaves its gradients sparse

    def _initial_slots(self) -> dict[str, float]:
        raise NotImplementedError

    def _rule(self, gradient: Tensor, slots: list[Tensor], step: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The direction to descend in, to be multiplied by the learning rate, and the slots' new values."""
        raise NotImplementedError

    def _update_in_one_operation(self, gradient: Tensor, variable: Any, slots: list[Any], rate: Any) -> bool:
        """Applies the rule to a whole variable on a CPU, if TensorFlow has an operation for it."""
        return False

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
        # "int" is int64 on TensorFlow, which keeps int32 variables on the host, out of XLA's reach.
        self._last_steps = [
            self.add_variable((variable.shape[0], 1), dtype="int", name="last_step")
            if self.weight_decay and is_table(variable)
            else None
            for variable in variables
        ]

    def apply(self, grads: list[Any], trainable_variables: Any = None) -> None:
        clips = self.clipnorm or self.clipvalue or self.global_clipnorm
        # Keras's accumulation, and its own clipping, do not sum a row that is listed twice.
        if self.gradient_accumulation_steps or (clips and not _compat.can_override_clipping(self)):
            grads = [tf.convert_to_tensor(g) if is_sparse(g) else g for g in grads]
        elif self.loss_scale_factor:
            grads = [
                DivisibleSlices(g.values, g.indices, g.dense_shape) if is_sparse(g) else g for g in grads
            ]
        super().apply(grads, trainable_variables)

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        index = _compat.index_of(self, variable)
        if is_sparse(gradient):
            rows: AllRows = ListedRows(gradient)
        else:
            rows = (RowsWithGradient if is_table(_compat.variables_of(self)[index]) else AllRows)(gradient)
        step = self.iterations + 1
        learning_rate = ops.cast(learning_rate, variable.dtype)

        slots, decayed = self._slots[index], _compat.is_decayed(self, variable)
        is_simple = (
            type(rows) is AllRows
            and not decayed
            and switch.use_cpu_path()
            and not tf.distribute.has_strategy()
        )
        if is_simple and self._update_in_one_operation(gradient, variable, slots, learning_rate):
            return
        direction, new_slots = self._rule(
            ops.cast(rows.gradient, variable.dtype),
            [rows.read(slot) for slot in slots],
            ops.cast(step, variable.dtype),
        )
        for slot, value in zip(slots, new_slots, strict=True):
            self.assign(slot, rows.written(slot, value))

        weights = rows.read(variable)
        if decayed:
            kept = ops.maximum(1 - learning_rate * self.weight_decay, 0.0)
            if (last_step := self._last_steps[index]) is not None:
                waited = step - rows.read(last_step)
                kept = ops.power(kept, ops.cast(waited, variable.dtype))
                self.assign(last_step, rows.written(last_step, ops.zeros_like(waited) + step))
            weights = weights * kept
        self.assign(variable, rows.written(variable, weights - learning_rate * direction))

    def _clip(self, grads: list[Any], keras_clip: Callable[..., list[Any]]) -> list[Any]:
        if not any(map(is_sparse, grads)) or not (self.clipnorm or self.clipvalue or self.global_clipnorm):
            return keras_clip(grads)
        # A row that is listed twice must be clipped as its sum. Keras's global norm would make it dense.
        grads = [sum_repeats(g) if is_sparse(g) else g for g in grads]
        if self.global_clipnorm:
            return tf.clip_by_global_norm(grads, self.global_clipnorm)[0]
        return keras_clip(grads)
