"""Decides, while a layer is traced, whether its TensorFlow fast path applies.

A CPU gains from doing less work on shapes that vary. XLA and GPUs want static shapes, so they get the plain
`keras.ops` form.
"""

import gc
import os
from contextlib import AbstractContextManager
from contextvars import ContextVar

import keras

from keras_ctr._common.contexts import switched_on
from keras_ctr._compat import under_xla
from keras_ctr._cpu.kernels import buffers

if (_setting := os.environ.get("KERAS_CTR_KERNELS") or "1") not in ("0", "1"):
    raise ValueError(f"KERAS_CTR_KERNELS is {_setting!r}. Set it to 0 to turn the kernels off, or to 1.")
_enabled = _setting == "1"
_kernels_in_inference = ContextVar("kernels_in_inference", default=False)
_too_little_work = ContextVar("too_little_work", default=False)
_plain = ContextVar("plain", default=False)

release_buffers = buffers.release


def use_kernels(enabled: bool) -> None:
    """Turns the CPU kernels on or off for the whole process. `KERAS_CTR_KERNELS=0` starts with them off.

    While they are off, every layer runs on TensorFlow's own operations, and the kernels' memory is released.
    Models that have already trained or scored follow the change. A `tf.function` of your own does not.
    """
    global _enabled
    if not isinstance(enabled, bool):
        raise ValueError(f"use_kernels takes True or False, but got {enabled!r}.")
    if enabled != _enabled and on_tensorflow():
        for model in gc.get_objects():  # Keras keeps each traced step, and has no list of its models.
            if issubclass(type(model), keras.Model) and getattr(model, "train_function", None):
                model.make_train_function(force=True)
    _enabled = enabled
    release_buffers()


def kernels_enabled() -> bool:
    """The switch's position. A cache of traced functions must have it in its key."""
    return _enabled and not _too_little_work.get()


def kernels_in_inference() -> AbstractContextManager[None]:
    """Allow our kernels outside training. Never around an export: the server cannot run them."""
    return switched_on(_kernels_in_inference)


def without_kernels() -> AbstractContextManager[None]:
    """For a run that would be over before compiling them had paid."""
    return switched_on(_too_little_work)


def plain() -> AbstractContextManager[None]:
    """Turn the fast paths off, the packing of events included."""
    return switched_on(_plain)


def on_tensorflow() -> bool:
    return bool(keras.backend.backend() == "tensorflow")


def use_cpu_path() -> bool:
    if not on_tensorflow() or _plain.get() or under_xla():
        return False
    import tensorflow as tf

    return not tf.config.get_visible_devices("GPU")


def kernels_apply(training: bool | None) -> bool:
    return kernels_enabled() and (bool(training) or _kernels_in_inference.get()) and use_cpu_path()
