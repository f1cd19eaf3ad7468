"""Decides, while a layer is traced, whether its TensorFlow fast path applies.

A CPU gains from doing less work on shapes that vary. XLA and GPUs want static shapes, so they get the plain
`keras.ops` form. So does every trace that `known_gradients.py` has not opened to the fast path.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import keras

from keras_ctr._common.contexts import switched_on
from keras_ctr._compat import under_xla
from keras_ctr._cpu.kernels import buffers

if (_setting := os.environ.get("KERAS_CTR_KERNELS") or "1") not in ("0", "1"):
    raise ValueError(f"KERAS_CTR_KERNELS is {_setting!r}. Set it to 0 to turn the kernels off, or to 1.")
_enabled = _setting == "1"
_kernels_in_inference = ContextVar("kernels_in_inference", default=False)
_kernels_in_training = ContextVar("kernels_in_training", default=False)
_too_little_work = ContextVar("too_little_work", default=False)
_plain = ContextVar("plain", default=False)
_fast_graph: ContextVar[Any] = ContextVar("fast_graph", default=None)

release_buffers = buffers.release


def use_kernels(enabled: bool) -> None:
    """Turns the CPU kernels on or off for the whole process. `KERAS_CTR_KERNELS=0` starts with them off.

    While they are off, every layer runs on TensorFlow's own operations, and the kernels' memory is released.
    Models that have already trained or scored follow the change.
    """
    global _enabled
    if not isinstance(enabled, bool):
        raise ValueError(f"use_kernels takes True or False, but got {enabled!r}.")
    _enabled = enabled
    release_buffers()


def kernels_enabled() -> bool:
    """The switch's position. A cache of traced functions must have it in its key."""
    return _enabled and not _too_little_work.get()


@contextmanager
def fast_path() -> Iterator[None]:
    """Opens the graph being traced to the fast path. A function that is traced inside it stays plain.

    The only gradient that may be taken of the block's results is the first, with respect to the weights.
    """
    token = _fast_graph.set(_current_graph())
    try:
        yield
    finally:
        _fast_graph.reset(token)


def kernels_in_training() -> AbstractContextManager[None]:
    """Lets the fast path use kernels in the layers that are called with `training=True`."""
    return switched_on(_kernels_in_training)


def kernels_in_inference() -> AbstractContextManager[None]:
    """Lets the fast path use kernels in every layer. Never around an export: the server cannot run them."""
    return switched_on(_kernels_in_inference)


def without_kernels() -> AbstractContextManager[None]:
    """For a run that would be over before compiling them had paid."""
    return switched_on(_too_little_work)


def plain() -> AbstractContextManager[None]:
    """Turn the fast paths off, the packing of events included."""
    return switched_on(_plain)


def on_tensorflow() -> bool:
    return bool(keras.backend.backend() == "tensorflow")


def cpu_path_possible() -> bool:
    if not on_tensorflow() or _plain.get() or under_xla():
        return False
    import tensorflow as tf

    return not tf.config.get_visible_devices("GPU")


def use_cpu_path() -> bool:
    return cpu_path_possible() and _fast_graph.get() is _current_graph()


def kernels_apply(training: bool | None) -> bool:
    allowed = _kernels_in_inference.get() or (bool(training) and _kernels_in_training.get())
    return allowed and kernels_enabled() and use_cpu_path()


def _current_graph() -> Any:
    import tensorflow as tf

    return tf.compat.v1.get_default_graph()
