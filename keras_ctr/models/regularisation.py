"""The cases in which a model leaves out the regularisation that its signature states."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, TypeVar, cast

import keras

from keras_ctr.features import Schema
from keras_ctr.features.vocabulary import Vocabulary

Build = TypeVar("Build", bound=Callable[..., keras.Model])

_NO_PENALTY = {"minibatch_l2": 0.0}
_NO_REGULARISATION = {"batch_norm": False, "dropout": 0.0, "bend_l2": 0.0, **_NO_PENALTY}


def regularised_where_it_applies(build: Build) -> Build:
    """Turns off the default regularisers that do not suit a call. An argument that is passed always holds."""
    parameters = inspect.signature(build).parameters

    @wraps(build)
    def build_model(schema: Schema, **arguments: Any) -> keras.Model:
        off = turned_off(arguments) | (_NO_PENALTY if _lacks_counts(schema) else {})
        return build(schema, **{name: off[name] for name in off if name in parameters} | arguments)

    return cast(Build, build_model)


def turned_off(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The regularisers that these arguments of a model rule out, each with the value that turns it off."""
    tasks = arguments.get("tasks")
    kinds = tasks.values() if isinstance(tasks, Mapping) else [arguments.get("task", "binary")]
    if "binary" not in kinds:  # They are set against the log loss, and a squared error has the label's units.
        return dict(_NO_REGULARISATION)
    return dict(_NO_PENALTY) if "embedding_l2" in arguments else {}


def _lacks_counts(schema: Schema) -> bool:
    """Whether a hashed column was never adapted. Anything that is no schema is left for a layer to refuse."""
    encodings = map(schema.outline, schema.fields) if isinstance(schema, Schema) else ()
    return any(isinstance(encoding, Vocabulary) and encoding.counts is None for encoding in encodings)
