"""Click-through-rate models for Keras 3.

Importing this package is cheap: each part loads on first use, so the command line and the REST client
start without TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

import wrapt

from keras_ctr._common import __version__ as __version__
from keras_ctr._registration import register_classes
from keras_ctr.features import (
    Categorical,
    Cross,
    History,
    MultiValued,
    Numeric,
    Rate,
    Schema,
    Text,
    Time,
    Trend,
    Vector,
)
from keras_ctr.options import Columns, Events, Fitting

if TYPE_CHECKING:
    from keras_ctr import agents, data, datasets, evaluation, export, layers, models, optimizers
    from keras_ctr._cpu.switch import use_kernels
    from keras_ctr.clicks.calibrating import calibrate
    from keras_ctr.estimators import CTRClassifier, CTRRegressor
    from keras_ctr.evaluation import evaluate, explain, predict
    from keras_ctr.models.warm_starting import warm_start
    from keras_ctr.runs.run import Run
    from keras_ctr.runs.train import train
    from keras_ctr.tables import Files, Join
    from keras_ctr.training import callbacks
    from keras_ctr.training.fitting import fit
    from keras_ctr.training.hardware import choose_precision

__all__ = [
    "CTRClassifier",
    "CTRRegressor",
    "Categorical",
    "Columns",
    "Cross",
    "Events",
    "Files",
    "Fitting",
    "History",
    "Join",
    "MultiValued",
    "Numeric",
    "Rate",
    "Run",
    "Schema",
    "Text",
    "Time",
    "Trend",
    "Vector",
    "agents",
    "calibrate",
    "callbacks",
    "choose_precision",
    "data",
    "datasets",
    "evaluate",
    "evaluation",
    "explain",
    "export",
    "fit",
    "layers",
    "models",
    "optimizers",
    "predict",
    "train",
    "use_kernels",
    "warm_start",
]

_HOMES = {
    "CTRClassifier": "estimators",
    "CTRRegressor": "estimators",
    "Files": "tables",
    "Join": "tables",
    "Run": "runs.run",
    "calibrate": "clicks.calibrating",
    "choose_precision": "training.hardware",
    "fit": "training.fitting",
    "train": "runs.train",
    "evaluate": "evaluation",
    "explain": "evaluation",
    "predict": "evaluation",
    "use_kernels": "_cpu.switch",
    "warm_start": "models.warm_starting",
}
# Not in `__all__`, because `from keras_ctr import *` must work without their extra requirements.
_OPTIONAL_PARTS = ("distribute", "retrieval")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name == "callbacks":
        return importlib.import_module(f"{__name__}.training.callbacks")
    if name in __all__ or name in _OPTIONAL_PARTS:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_OPTIONAL_PARTS]


wrapt.register_post_import_hook(register_classes, "keras")
