"""Decides, while a layer is traced, whether its TensorFlow fast path applies.

A CPU gains from doing less work on shapes that vary. XLA and GPUs want static shapes, so they get the plain
`keras.ops` form.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

import keras

from keras_ctr._compat import under_xla

_kernels_in_inference = ContextVar("kernels_in_inference", default=False)
_plain = ContextVar("plain", default=False)


@contextmanager
def _switched_on(switch: ContextVar[bool]) -> Iterator[None]:
    token = switch.set(True)
    try:
        yield
    finally:
        switch.reset(token)


def kernels_in_inference() -> AbstractContextManager[None]:
    """Allow our kernels outside training. Never around an export: the server cannot run them."""
    return _switched_on(_kernels_in_inference)


def plain() -> AbstractContextManager[None]:
    """Turn the fast paths off, to compare them with the plain form."""
    return _switched_on(_plain)


def on_tensorflow() -> bool:
    return bool(keras.backend.backend() == "tensorflow")


def use_cpu_path() -> bool:
    if not on_tensorflow() or _plain.get() or under_xla():
        return False
    import tensorflow as tf

    return not tf.config.get_visible_devices("GPU")


def use_kernels(training: bool | None) -> bool:
    return (bool(training) or _kernels_in_inference.get()) and use_cpu_path()
