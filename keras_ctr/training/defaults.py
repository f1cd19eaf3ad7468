"""The models that `train` knows by name, and the rates and batches that `fit` gives a model."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from keras_ctr._common.messages import on_command_line, option

_FUNCTIONS = "AFM AutoInt DIN DIEN BST SIM FM NFM DeepFM WideDeep DNN DCN FinalMLP MaskNet"
_FUNCTIONS += " SharedBottom MMoE PLE ESMM"
MODELS = {name.lower(): name for name in _FUNCTIONS.split()}
AUTO = "auto"
NEED_HISTORY = ("din", "dien", "bst", "sim")
SEVERAL_TASKS = ("sharedbottom", "mmoe", "ple", "esmm")
# Models with no dense layers to speak of take larger steps well, and need them.
_RATES = {"afm": 1e-2, "fm": 1e-2, "autoint": 5e-3, "nfm": 5e-3}

# What `train` passes to a model unless told otherwise. The functions' own defaults follow the papers.
_PENALTY = {"minibatch_l2": 200.0}
_TOWER = {"batch_norm": True, "dropout": 0.1, **_PENALTY}
_REPEATS = {"use_repeats": True, "recent_events": 50}
ARGUMENTS: dict[str, dict[str, Any]] = {
    "fm": {"minibatch_l2": 10.0},
    "afm": {"minibatch_l2": 10.0},
    **dict.fromkeys(("nfm", "deepfm", "widedeep", "dnn", "finalmlp"), _TOWER),
    "autoint": {"embedding_dim": 32, "num_layers": 2, "use_scale": True, "use_layer_norm": True, **_PENALTY},
    "dcn": {"rank": 32, **_TOWER},
    "masknet": _PENALTY,
    "din": {"use_softmax": True, "use_product": True, "use_recency": True, **_REPEATS, **_TOWER},
    "dien": {
        "use_mean_history": True,
        "history_scale": 10.0,
        "auxiliary_loss_weight": 0.1,
        "use_recency": True,
        **_REPEATS,
        **_TOWER,
    },
    **{name: {"use_repeats": True, **_TOWER} for name in ("bst", "sim")},
    **{name: {"dropout": 0.1, **_REPEATS, **_PENALTY} for name in SEVERAL_TASKS},
}
# The candidates of "auto" differ in how far they trust ids, since that is what makes their errors differ.
CANDIDATES: dict[str, dict[str, Any]] = {
    "dnn": {"hidden_units": (128, 64), **_PENALTY},
    "afm": ARGUMENTS["afm"],
    "din": ARGUMENTS["din"],
    "dcn": {"hidden_units": (128, 64), "num_layers": 2, "rank": 32, "minibatch_l2": 10.0},
    "widedeep": {"hidden_units": (128, 64), "embedding_dim": 8, "dropout": 0.3, "minibatch_l2": 50.0},
}

Builder = Callable[..., Any]


def is_auto(model: Any) -> bool:
    names = [model] if isinstance(model, str) else model if isinstance(model, Sequence) else []
    return [str(name).strip().lower() for name in names] == [AUTO]


def builders(model: Any, tasks: Mapping[str, str], arguments: Mapping[str, Any]) -> dict[str, Builder]:
    """For each model that the user chose, its name and a function from a schema to it."""
    from keras_ctr import models

    given = model.split(",") if isinstance(model, str) else model if isinstance(model, Sequence) else [model]
    given, presets = (list(CANDIDATES), CANDIDATES) if is_auto(model) else (given, ARGUMENTS)
    if is_auto(model) and len(tasks) > 1:
        given, presets = ["mmoe"], ARGUMENTS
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
            if (name in SEVERAL_TASKS) != (len(tasks) > 1):
                raise ValueError(
                    f"{option('label')} names {len(tasks)} label(s), which {name} cannot learn. The models "
                    f"of several labels are {', '.join(SEVERAL_TASKS)}, and the others take one."
                )
            known |= set(defaults := _defaults(build))
            taken = {
                key: _like(key, value, defaults[key]) for key, value in arguments.items() if key in defaults
            }
            # Regularisers are set against the log loss, and a squared error comes in the label's units.
            unset = _TOWER if "binary" not in tasks.values() else _PENALTY if "embedding_l2" in taken else {}
            wanted = {"tasks": dict(tasks)} if len(tasks) > 1 else {"task": next(iter(tasks.values()))}
            preset = {key: value for key, value in presets[name].items() if key not in unset}
            chosen[name] = partial(build, **wanted | preset | taken)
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


def default_learning_rate(name: str, columns: int) -> float:
    """FM and AFM add up every pair, so with more columns one step moves their score further."""
    return _RATES.get(name, 3e-3) * (min(1, 12 / columns) if name in ("fm", "afm") else 1)


def candidate_learning_rate(name: str, columns: int, batch_size: int) -> float:
    """Small batches are noisy, and a small table's epochs are cheap enough to take smaller steps."""
    return default_learning_rate(name, columns) * min(batch_size / 512, 1) ** 0.5


def default_budget(rows: int) -> float:
    """Seconds. It is meant as a bound: where time cuts no candidate short, a seed fixes the result."""
    return 300 + rows / 250


def default_batch_size(rows: int) -> int:
    """A power of two from 32 to 1,024 that gives an epoch about 100 steps, and 4,096 for 10 million rows."""
    if rows >= 10_000_000:
        return 4096
    return min(max(1 << (rows // 100).bit_length() >> 1, 32), 1024)


def repays_kernels(rows: int, columns: int, has_histories: bool) -> bool:
    """Whether they save more than loading them costs. Going by the work alone lets a seed fix the result."""
    return has_histories or rows * columns**2 > 5_000_000


def counts_repeats(models: Mapping[str, Builder]) -> bool:
    return any(getattr(build, "keywords", {}).get("use_repeats") for build in models.values())
