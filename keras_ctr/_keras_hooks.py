"""What Keras does differently for a model with our layers: two refusals and quicker steps.

A functional model has no class of ours, so Keras's own methods are wrapped. Other models are left alone.
"""

from functools import wraps
from typing import Any

import keras
import pandas as pd

from keras_ctr import _compat
from keras_ctr._cpu import known_gradients, switch
from keras_ctr.features import Schema


def _columns_of(model: keras.Model) -> set[str]:
    held = (getattr(layer, "schema", None) for layer in _compat.all_layers(model))
    return {column for schema in held if isinstance(schema, Schema) for column in schema}


def _refuse_h5(model: keras.Model) -> None:
    if _columns_of(model):
        raise ValueError(
            "An .h5 file cannot hold a model's schema, so it could not be loaded. Save the model as a "
            ".keras file, or only its weights with model.save_weights('model.weights.h5')."
        )


def _wrap(name: str, forward_step: str | None) -> None:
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


def _quicken_steps() -> None:
    from keras_ctr._cpu import train_step

    method = keras.Model.make_train_function

    @wraps(method)
    def make(self: keras.Model, force: bool = False) -> Any:
        before, result = self.train_function, method(self, force)
        if self.train_function is not before and known_gradients.holds_our_layers(self):
            self.train_function = train_step.TrainFunction(self, method)
        return result and self.train_function

    keras.Model.make_train_function = make


if switch.on_tensorflow():
    _quicken_steps()
_compat.before_saving_h5(_refuse_h5)
for _name, _step in {"fit": None, "evaluate": "test_step", "predict": "predict_step"}.items():
    _wrap(_name, _step)
