"""Decides, while a layer is traced, whether its TensorFlow fast path applies.

A CPU gains from doing less work on shapes that vary. XLA and GPUs want static shapes, so they get the plain
`keras.ops` form.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

import keras

_inner_xla = ContextVar("inner_xla", default=False)
_plain = ContextVar("plain", default=False)


@contextmanager
def _switched_on(switch: ContextVar[bool]) -> Iterator[None]:
    token = switch.set(True)
    try:
        yield
    finally:
        switch.reset(token)


def inner_xla() -> AbstractContextManager[None]:
    """Allow XLA blocks outside training. Never around an export: the server cannot run them."""
    return _switched_on(_inner_xla)


def plain() -> AbstractContextManager[None]:
    """Turn the fast paths off, to compare them with the plain form."""
    return _switched_on(_plain)


def on_tensorflow() -> bool:
    return bool(keras.backend.backend() == "tensorflow")


def onednn_is_on() -> bool:
    # No public call tells. TensorFlow goes by the processor unless TF_ENABLE_ONEDNN_OPTS is set.
    from tensorflow.python.util import _pywrap_util_port

    return bool(_pywrap_util_port.IsMklEnabled())


def under_xla() -> bool:
    import tensorflow as tf

    return tf.__internal__.get_enclosing_xla_context() is not None


def use_cpu_path() -> bool:
    if not on_tensorflow() or _plain.get() or under_xla():
        return False
    import tensorflow as tf

    return not tf.config.get_visible_devices("GPU")


def use_xla_blocks(training: bool | None) -> bool:
    return (bool(training) or _inner_xla.get()) and use_cpu_path()
