"""The models that `--model` names, and the defaults that `train` gives them."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from keras_ctr.cli.settings import FitSettings


class Entry(NamedTuple):
    function: str
    learning_rate: float


# Models with no dense layers to speak of take larger steps well, and need them.
MODELS = {
    "afm": Entry("AFM", 1e-2),
    "autoint": Entry("AutoInt", 5e-3),
    "din": Entry("DIN", 3e-3),
    "dien": Entry("DIEN", 3e-3),
    "fm": Entry("FM", 1e-2),
    "nfm": Entry("NFM", 5e-3),
    "deepfm": Entry("DeepFM", 3e-3),
    "widedeep": Entry("WideDeep", 3e-3),
    "dnn": Entry("DNN", 3e-3),
}
NEED_HISTORY = ("din", "dien")


def model_names(given: list[str]) -> list[str]:
    names = [name.lower().replace("_", "").replace("-", "") for name in given]
    if not names or len(set(names)) < len(names) or not set(names) <= set(MODELS):
        raise ValueError(
            f"--model got {','.join(given)!r}. Pass one of {', '.join(MODELS)}, or several different ones "
            "with commas between them."
        )
    return names


def builder(name: str) -> Callable[..., Any]:
    from keras_ctr import models

    return getattr(models, MODELS[name].function)


def arguments_for(name: str, fit: FitSettings) -> dict[str, Any]:
    """Those of the user's arguments that this model takes. One that no chosen model takes is refused."""
    known = sorted({argument for model in fit.models for argument in _defaults(model)})
    if unknown := [argument for argument in fit.model_arguments if argument not in known]:
        raise ValueError(
            f"--set got {unknown[0]!r}, but the arguments of {', '.join(fit.models)} are {', '.join(known)}."
        )
    defaults = _defaults(name)
    arguments = {argument: value for argument, value in fit.model_arguments.items() if argument in defaults}
    for argument, value in arguments.items():
        default = defaults[argument]
        if isinstance(default, tuple) and isinstance(value, int):
            arguments[argument] = (value,)
        elif any(isinstance(value, kind) != isinstance(default, kind) for kind in (bool, str, tuple | list)):
            raise ValueError(f"--set got {argument}={value!r}. Pass a value like its default, {default!r}.")
    return arguments


def _defaults(name: str) -> dict[str, Any]:
    parameters = inspect.signature(builder(name)).parameters.values()
    return {each.name: each.default for each in parameters if each.name not in ("schema", "task")}


def default_learning_rate(name: str, columns: int) -> float:
    """FM and AFM add up every pair, so with more columns one step moves their score further."""
    return MODELS[name].learning_rate * (min(1, 12 / columns) if name in ("fm", "afm") else 1)


def default_batch_size(rows: int) -> int:
    """A power of two from 32 to 1,024 that gives an epoch about 100 steps, and 4,096 for 10 million rows."""
    if rows >= 10_000_000:
        return 4096
    return min(max(1 << (rows // 100).bit_length() >> 1, 32), 1024)
