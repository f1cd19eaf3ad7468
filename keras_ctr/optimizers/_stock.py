"""Mends two methods of Keras's own optimizers, which mishandle a sparse gradient that lists a row twice.

They are replaced on Keras's classes, because `compile` makes the loss-scaling optimizer by itself.
"""

from functools import wraps
from typing import Any

import keras
import tensorflow as tf

from keras_ctr import _compat
from keras_ctr.layers.table_rows import was_gathered
from keras_ctr.optimizers._lazy import LazyOptimizer, is_sparse

_keras_apply = keras.optimizers.Optimizer.apply
_keras_check_finite = keras.optimizers.LossScaleOptimizer.check_finite


@wraps(_keras_apply)
def _apply(self: Any, grads: list[Any], trainable_variables: Any = None) -> Any:
    """Gives a stock optimizer the dense gradient of our tables. Other variables' gradients are left alone."""
    if not isinstance(self, LazyOptimizer) and any(map(is_sparse, grads)):
        variables = _compat.variables_of(self) if trainable_variables is None else trainable_variables
        tables = {index for index, variable in enumerate(variables) if was_gathered(variable)}
        grads = [tf.convert_to_tensor(g) if i in tables and is_sparse(g) else g for i, g in enumerate(grads)]
    return _keras_apply(self, grads, trainable_variables)


@wraps(_keras_check_finite)
def _check_finite(self: Any, grads: list[Any]) -> Any:
    """Keras would fill a whole table with the rows, where a row's last listing hides its earlier ones."""
    return _keras_check_finite(self, [g.values if is_sparse(g) else g for g in grads])


keras.optimizers.Optimizer.apply = _apply
keras.optimizers.LossScaleOptimizer.check_finite = _check_finite
