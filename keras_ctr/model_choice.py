"""From the `model` that a user gives `train` to functions that build models. It imports no Keras at first."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from keras_ctr._common.messages import on_command_line, option

MODELS = {
    name.lower(): name
    for name in (
        *("AFM", "AutoInt", "DIN", "DIEN", "BST", "SIM", "FM", "NFM", "DeepFM", "WideDeep", "DNN", "DCN"),
        *("FinalMLP", "MaskNet", "TabM", "SharedBottom", "MMoE", "PLE", "ESMM"),
    )
}
AUTO = "auto"
NEED_HISTORY = ("din", "dien", "bst", "sim")
SEVERAL_TASKS = ("sharedbottom", "mmoe", "ple", "esmm")

# The candidates of "auto", as differences from the models' signatures.
CANDIDATES: dict[str, dict[str, Any]] = {"tabm": {}, "din": {}}
_SMALL_TOWER = {"hidden_units": (128, 64), "batch_norm": False, "dropout": 0.0}
# With a log of behavior they are pooling, DIN and DIEN. An event joins several columns, so each is narrow.
# The signals hold the counts and ages already, and leave ids little to say.
_NARROW = _SMALL_TOWER | {"embedding_dim": 8, "activation": "relu", "minibatch_l2": 2000.0}
_ATTENDING = _NARROW | {"use_repeats": False, "use_recency": False}
BEHAVIOR_CANDIDATES: dict[str, dict[str, Any]] = {
    "dnn": _NARROW,
    "din": _ATTENDING | {"attention_units": (32, 16), "use_softmax": False, "use_product": False},
    "dien": _ATTENDING | {"use_mean_history": False, "auxiliary_loss_weight": 0.0, "history_scale": 1.0},
}

Builder = Callable[..., Any]


def is_auto(model: Any) -> bool:
    names = [model] if isinstance(model, str) else model if isinstance(model, Sequence) else []
    return [str(name).strip().lower() for name in names] == [AUTO]


def builders(
    model: Any, tasks: Mapping[str, str], arguments: Mapping[str, Any], behavior: bool = False
) -> dict[str, Builder]:
    """For each model that the user chose, its name and a function from a schema to it."""
    from keras_ctr import models

    candidates = BEHAVIOR_CANDIDATES if behavior else CANDIDATES
    given = _listed(model, tasks, list(candidates))
    chosen: dict[str, Builder] = {}
    known: set[str] = set()
    for each in given:
        name = _name_of(each, len(chosen))
        built_in = getattr(models, MODELS[name]) if name in MODELS else None
        if callable(each) and each is not built_in:
            chosen[name] = each
        elif built_in:
            _check_tasks(name, tasks)
            preset = candidates.get(name, {}) if is_auto(model) else {}
            chosen[name] = _configured(built_in, tasks, preset, arguments)
            known.update(_defaults(built_in))
    if not chosen or len(chosen) < len(given):
        raise ValueError(
            f"{option('model')} got {model!r}. Pass one of {', '.join(MODELS)}, or several different "
            f"ones, or {AUTO} alone."
        )
    if unknown := [key for key in arguments if key not in known]:
        raise ValueError(
            f"{_model_options()} got {unknown[0]!r}, but the arguments of {', '.join(chosen)} are "
            f"{', '.join(sorted(known)) or 'set in its own function'}."
        )
    return chosen


def counts_repeats(models: Mapping[str, Builder]) -> bool:
    """Whether a model counts the candidate in the whole history, and so gains from long ones."""
    return any(_defaults(build).get("use_repeats") is True for build in models.values())


def _listed(model: Any, tasks: Mapping[str, str], candidates: list[str]) -> Sequence[Any]:
    if is_auto(model):
        return ["mmoe"] if len(tasks) > 1 else candidates
    if isinstance(model, str):
        return model.split(",")
    return model if isinstance(model, Sequence) else [model]


def _name_of(model: Any, position: int) -> str:
    if hasattr(model, "compile"):
        raise TypeError(
            "`train` infers the schema, so it takes a function from a schema to a model, and not a "
            "model. To train a model that is already built, call ctr.fit."
        )
    if isinstance(model, str):
        return model.strip().lower().replace("_", "").replace("-", "")
    name = getattr(model, "__name__", "").lower()
    return name if name.isidentifier() else f"custom{position or ''}"


def _check_tasks(name: str, tasks: Mapping[str, str]) -> None:
    if (name in SEVERAL_TASKS) != (len(tasks) > 1):
        raise ValueError(
            f"{option('label')} names {len(tasks)} label(s), which {name} cannot learn. The models "
            f"of several labels are {', '.join(SEVERAL_TASKS)}, and the others take one."
        )


def _configured(
    build: Builder, tasks: Mapping[str, str], preset: Mapping[str, Any], arguments: Mapping[str, Any]
) -> Builder:
    """A built-in model with those of the user's arguments that it takes. A preset counts as a default."""
    from keras_ctr.models.regularisation import turned_off

    defaults = _defaults(build)
    passed = {key: _like(key, value, defaults[key]) for key, value in arguments.items() if key in defaults}
    passed |= {"tasks": dict(tasks)} if len(tasks) > 1 else {"task": next(iter(tasks.values()))}
    preset = {key: value for key, value in preset.items() if key not in turned_off(passed)}
    return partial(build, **preset | passed)


def _defaults(build: Builder) -> dict[str, Any]:
    parameters = inspect.signature(build).parameters.values()
    return {each.name: each.default for each in parameters if each.name not in ("schema", "task", "tasks")}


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
