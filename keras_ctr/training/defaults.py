"""The models that `train` knows by name, and the rates and batches that `fit` gives a model."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from keras_ctr._common.messages import on_command_line, option

MODELS = {
    name.lower(): name for name in ("AFM", "AutoInt", "DIN", "DIEN", "FM", "NFM", "DeepFM", "WideDeep", "DNN")
}
NEED_HISTORY = ("din", "dien")
# Models with no dense layers to speak of take larger steps well, and need them.
_RATES = {"afm": 1e-2, "fm": 1e-2, "autoint": 5e-3, "nfm": 5e-3}

Builder = Callable[..., Any]


def builders(model: Any, task: str, arguments: Mapping[str, Any]) -> dict[str, Builder]:
    """For each model that the user chose, its name and a function from a schema to it."""
    from keras_ctr import models

    given = model.split(",") if isinstance(model, str) else model if isinstance(model, Sequence) else [model]
    chosen: dict[str, Builder] = {}
    known: set[str] = set()
    for each in given:
        name = each.strip().lower().replace("_", "").replace("-", "") if isinstance(each, str) else None
        if hasattr(each, "compile"):
            raise TypeError(
                "`train` infers the schema, so it takes a function from a schema to a model, and not a "
                "model. To train a model that is already built, call ctr.fit."
            )
        if name is None and callable(each):
            name = getattr(each, "__name__", "").lower()
            name = name if name.isidentifier() else f"custom{len(chosen) or ''}"
            if each is not getattr(models, MODELS.get(name, ""), None):
                chosen[name] = each
                continue
        if name in MODELS:
            build = getattr(models, MODELS[name])
            known |= set(defaults := _defaults(build))
            taken = {
                key: _like(key, value, defaults[key]) for key, value in arguments.items() if key in defaults
            }
            chosen[name] = partial(build, task=task, **taken)
    if not chosen or len(chosen) < len(given):
        raise ValueError(
            f"{option('model')} got {model!r}. Pass one of {', '.join(MODELS)}, or several different ones."
        )
    if unknown := [key for key in arguments if key not in known]:
        raise ValueError(
            f"{_model_options()} got {unknown[0]!r}, but the arguments of {', '.join(chosen)} are "
            f"{', '.join(sorted(known)) or 'set in its own function'}."
        )
    return chosen


def _defaults(build: Builder) -> dict[str, Any]:
    parameters = inspect.signature(build).parameters.values()
    return {each.name: each.default for each in parameters if each.name not in ("schema", "task")}


def _like(name: str, value: Any, default: Any) -> Any:
    if isinstance(default, tuple) and isinstance(value, int):
        return (value,)
    if any(isinstance(value, kind) != isinstance(default, kind) for kind in (bool, str, tuple | list)):
        raise ValueError(
            f"{_model_options()} got {name}={value!r}. Pass a value like its default, {default!r}."
        )
    return value


def _model_options() -> str:
    return option("set" if on_command_line.get() else "model_options")


def default_learning_rate(name: str, columns: int) -> float:
    """FM and AFM add up every pair, so with more columns one step moves their score further."""
    return _RATES.get(name, 3e-3) * (min(1, 12 / columns) if name in ("fm", "afm") else 1)


def default_batch_size(rows: int) -> int:
    """A power of two from 32 to 1,024 that gives an epoch about 100 steps, and 4,096 for 10 million rows."""
    if rows >= 10_000_000:
        return 4096
    return min(max(1 << (rows // 100).bit_length() >> 1, 32), 1024)
