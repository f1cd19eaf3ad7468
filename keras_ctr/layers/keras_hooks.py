"""The methods of Keras that are wrapped once the first of our layers is made.

A user's `keras.Model` and a stock optimizer have no class of ours, and Keras does not tell a layer what holds
it. Each wrapper leaves alone a model without our layers, and docs/layers.md lists them for users.
"""

from functools import cache, wraps
from typing import Any

import keras
import pandas as pd

from keras_ctr import _compat
from keras_ctr._cpu import known_gradients, switch
from keras_ctr.features import Schema
from keras_ctr.layers.table_rows import was_gathered


@cache
def install() -> None:
    _compat.before_saving_h5(_refuse_h5)
    _wrap_entry_point("fit", forward_step=None)
    _wrap_entry_point("evaluate", forward_step="test_step")
    _wrap_entry_point("predict", forward_step="predict_step")
    if switch.on_tensorflow():  # the only backend with the fast path and with sparse gradients
        _open_training_to_the_fast_path()
        _sum_repeated_rows()
        _check_every_repeated_row()


def _columns_of(model: keras.Model) -> set[str]:
    held = (getattr(layer, "schema", None) for layer in _compat.all_layers(model))
    return {column for schema in held if isinstance(schema, Schema) for column in schema}


def _refuse_h5(model: keras.Model) -> None:
    if _columns_of(model):
        raise ValueError(
            "An .h5 file cannot hold a model's schema, so it could not be loaded. Save the model as a "
            ".keras file, or only its weights with model.save_weights('model.weights.h5')."
        )


def _wrap_entry_point(name: str, forward_step: str | None) -> None:
    """Refuses raw frames, and opens the step of a method that takes no gradient to the fast path."""
    method = getattr(keras.Model, name)

    @wraps(method)
    def checked(self: keras.Model, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(x, pd.DataFrame) and not _columns_of(self).isdisjoint(x.columns):
            raise TypeError(
                f"model.{name} takes encoded batches, but got a DataFrame of raw columns. Call "
                f"keras_ctr.{name}(model, frame, ...), or encode the frame with keras_ctr.data.make_dataset."
            )
        if not (forward_step and switch.on_tensorflow() and known_gradients.holds_our_layers(self)):
            return method(self, x, *args, **kwargs)
        from keras_ctr._cpu import train_step

        with train_step.forward_step(self, forward_step):
            return method(self, x, *args, **kwargs)

    setattr(keras.Model, name, checked)


def _open_training_to_the_fast_path() -> None:
    from keras_ctr._cpu import train_step

    method = keras.Model.make_train_function

    @wraps(method)
    def make_train_function(self: keras.Model, force: bool = False) -> Any:
        before, result = self.train_function, method(self, force)
        if self.train_function is not before and known_gradients.holds_our_layers(self):
            self.train_function = train_step.TrainFunction(self, method)
        return result and self.train_function

    keras.Model.make_train_function = make_train_function


def _sum_repeated_rows() -> None:
    """Gives a stock optimizer the dense gradient of our tables, since it does not sum a row's repeats.

    A layer cannot list each row once by itself: the tape joins the gradients of all its calls afterwards.
    """
    import tensorflow as tf

    method = keras.optimizers.Optimizer.apply

    @wraps(method)
    def apply(self: Any, grads: list[Any], trainable_variables: Any = None) -> Any:
        sparse = {index for index, gradient in enumerate(grads) if isinstance(gradient, tf.IndexedSlices)}
        if sparse and not getattr(self, "sums_repeated_rows", False):
            variables = _compat.variables_of(self) if trainable_variables is None else trainable_variables
            tables = sparse & {index for index, variable in enumerate(variables) if was_gathered(variable)}
            grads = [tf.convert_to_tensor(g) if index in tables else g for index, g in enumerate(grads)]
        return method(self, grads, trainable_variables)

    keras.optimizers.Optimizer.apply = apply


def _check_every_repeated_row() -> None:
    """Keras would fill a whole table with the rows, where a row's last listing hides an earlier overflow."""
    import tensorflow as tf

    method = keras.optimizers.LossScaleOptimizer.check_finite

    @wraps(method)
    def check_finite(self: Any, grads: list[Any]) -> Any:
        return method(self, [g.values if isinstance(g, tf.IndexedSlices) else g for g in grads])

    keras.optimizers.LossScaleOptimizer.check_finite = check_finite
