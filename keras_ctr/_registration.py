"""Lets `keras.models.load_model` find our classes, whichever package was imported first."""

import importlib
from pkgutil import resolve_name
from typing import Any

# A recommender's layers need TensorFlow and scikit-learn, and their modules may be half imported when Keras
# is. Its file lists `RequestSchema` before its sources, and that class's module imports the other sources.
_ON_DEMAND = (
    "keras_ctr.recommend.ranker:RequestSchema",
    "keras_ctr.retrieval.source:TwoTowerSource",
)


class _StandIn:
    """Holds a class's place in Keras's registry until its module is imported and registers the class."""

    def __init__(self, path: str) -> None:
        self._path = path

    def from_config(self, config: dict[str, Any]) -> Any:
        return resolve_name(self._path).from_config(config)


def register_classes(keras: Any) -> None:
    """Runs as soon as both Keras and this package are imported, which may be inside any module of ours."""
    importlib.import_module("keras_ctr.layers")
    importlib.import_module("keras_ctr.optimizers")
    for path in _ON_DEMAND:
        keras.saving.get_custom_objects().setdefault(f"keras_ctr>{path.partition(':')[2]}", _StandIn(path))
