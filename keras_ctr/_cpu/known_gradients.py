"""Opens the fast path to the traces whose gradients are known: Keras's training step, and scoring.

Kernels have only a first derivative, and a tensor that is skipped between two layers gets no gradient. Any
code of a user's, such as a layer or a loss, may ask for more. So a model that holds some is first traced in
its plain form, and stays plain if that trace takes a gradient.
"""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

import keras

from keras_ctr import _compat
from keras_ctr._cpu import switch

Result = TypeVar("Result")

_KNOWN_PACKAGES = ("keras", "keras_ctr")
_HOLD_CODE = (keras.Operation, keras.Variable, keras.Loss, keras.Metric)


def run_forward(model: keras.Model, forward: Callable[[], Result]) -> Result:
    """Runs `forward`, which calls `model`, in a trace that the caller will not differentiate."""
    if not _takes_no_gradient(model, forward):
        return forward()
    with switch.fast_path():
        return forward()


def run_train_step(model: keras.Model, step: Callable[[Any], Result], data: Any) -> Result:
    """Runs `step`, the model's `train_step`, on a batch."""
    with ExitStack() as stack:
        if _trains_as_keras_does(model, step) and _takes_no_gradient(model, partial(_measure, model, data)):
            stack.enter_context(switch.fast_path())
            stack.enter_context(switch.kernels_in_training())
        return step(data)


def holds_our_layers(model: keras.Model) -> bool:
    classes = {cls for layer in _compat.all_layers(model) for cls in type(layer).__mro__}
    return "keras_ctr" in map(_package_of, classes)


def _trains_as_keras_does(model: keras.Model, step: Callable[[Any], Any]) -> bool:
    """An optimizer counts too, since one of a user's may differentiate the gradients again."""
    optimizers = model.optimizer, getattr(model.optimizer, "inner_optimizer", model.optimizer)
    return all(_package_of(part) in _KNOWN_PACKAGES for part in (step, model.compute_loss, *optimizers))


def _measure(model: keras.Model, data: Any) -> None:
    """Keras's training step without its gradient and its update."""
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    y_pred = model(x, training=True) if "training" in inspect.signature(model.call).parameters else model(x)
    model.compute_loss(x, y, y_pred, sample_weight)
    model.compute_metrics(x, y, y_pred, sample_weight)


def _takes_no_gradient(model: keras.Model, forward: Callable[[], Any]) -> bool:
    """False where it cannot be told, as in an eager call, which may do something else the next time."""
    if not switch.cpu_path_possible():
        return False
    import tensorflow as tf

    if tf.executing_eagerly():
        return False
    if not _holds_users_code(model):
        return True

    def trial() -> None:
        with switch.plain():
            forward()

    try:
        graph = tf.function(trial, autograph=False).get_concrete_function().graph
    except Exception:  # Some code cannot be traced apart. A real fault is raised again by the real trace.
        return False
    return not _compat.holds_gradients(graph)


def _holds_users_code(model: keras.Model) -> bool:
    """Whether a layer, activation, regularizer, loss or metric is from outside Keras and this package."""
    waiting: list[Any] = [model]
    seen: dict[int, Any] = {}
    while waiting:
        if id(part := waiting.pop()) in seen:
            continue
        seen[id(part)] = part
        if isinstance(part, partial):
            waiting += [part.func, part.args, part.keywords]
        elif callable(part) and not isinstance(part, type) and _package_of(part) not in _KNOWN_PACKAGES:
            return True
        elif isinstance(part, _HOLD_CODE):
            waiting += vars(part).values()
        elif isinstance(part, dict):
            waiting += part.values()
        elif isinstance(part, list | tuple):
            waiting += part
    return False


def _package_of(code: Any) -> str:
    """A function's globals tell where it was written, even if `functools.wraps` gave it another's module."""
    module = getattr(code, "__globals__", {}).get("__name__") or getattr(code, "__module__", "")
    return str(module).partition(".")[0]
