"""Imports TensorFlow Recommenders, or says what stands in the way."""

import importlib
import importlib.util
import os
from typing import Any


def import_tfrs() -> Any:
    if importlib.util.find_spec("tensorflow_recommenders") is None:
        raise ImportError(
            "Retrieval needs TensorFlow Recommenders, which is not installed. "
            "Run: pip install tensorflow-recommenders"
        )
    try:
        return importlib.import_module("tensorflow_recommenders")
    except ImportError as error:
        if "TF_USE_LEGACY_KERAS" not in str(error):
            raise
        too_late = os.environ.get("TF_USE_LEGACY_KERAS") == "1"
        raise ImportError(
            "TensorFlow Recommenders needs the environment variable TF_USE_LEGACY_KERAS=1, "
            + ("and it was set too late. " if too_late else "which is not set. ")
            + "Start Python as `TF_USE_LEGACY_KERAS=1 python ...`. In a notebook, restart it and run "
            '`import os; os.environ["TF_USE_LEGACY_KERAS"] = "1"` before TensorFlow or Keras is imported. '
            "`import keras` still gives Keras 3."
        ) from None
