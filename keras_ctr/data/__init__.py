"""From tables to encoded batches, and from event logs to training rows."""

import importlib
from typing import TYPE_CHECKING, Any

from keras_ctr.events.histories import add_history, latest_history
from keras_ctr.events.negatives import sample_negatives
from keras_ctr.events.splits import split_by_time, split_last

if TYPE_CHECKING:
    from keras_ctr.data.pipeline import make_dataset
    from keras_ctr.features.encoder import encode

__all__ = [
    "add_history",
    "encode",
    "latest_history",
    "make_dataset",
    "sample_negatives",
    "split_by_time",
    "split_last",
]

# Loaded on first use, so that the event-log tools work without importing TensorFlow.
_HOMES = {"encode": "features.encoder", "make_dataset": "data.pipeline"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"keras_ctr.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
