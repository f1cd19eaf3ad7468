"""Has Keras refuse two things that cannot work for a model on a schema. Other models are left alone.

Both fail before any layer runs, and a functional model has no class of ours, so Keras's own are wrapped.
"""

from functools import wraps
from typing import Any

import keras
import pandas as pd

from keras_ctr import _compat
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


def _refuse_frames(name: str) -> None:
    method = getattr(keras.Model, name)

    @wraps(method)
    def checked(self: keras.Model, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(x, pd.DataFrame) and not _columns_of(self).isdisjoint(x.columns):
            raise TypeError(
                f"model.{name} takes encoded batches, but got a DataFrame of raw columns. Call "
                f"keras_ctr.{name}(model, frame, ...), or encode the frame with keras_ctr.data.make_dataset."
            )
        return method(self, x, *args, **kwargs)

    setattr(keras.Model, name, checked)


_compat.before_saving_h5(_refuse_h5)
for _name in ("fit", "evaluate", "predict"):
    _refuse_frames(_name)
