"""Reads rows of an embedding table, with a gradient that lists only those rows."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

import keras
from keras import ops

from keras_ctr._cpu import switch
from keras_ctr.layers.common import Tensor

Readers = Mapping[int, Callable[[Tensor], Tensor]]  # by the `id` of a table
_readers: ContextVar[Readers | None] = ContextVar("readers", default=None)


@contextmanager
def reading_from(readers: Readers) -> Iterator[None]:
    """Inside the block, these functions give the rows of their tables."""
    token = _readers.set(readers)
    try:
        yield
    finally:
        _readers.reset(token)


def gather(variable: keras.Variable, rows: Tensor) -> Tensor:
    """Read rows of a table. On TensorFlow `ops.take` would copy all of it, once it is updated sparsely."""
    if read := (_readers.get() or {}).get(id(variable)):
        return read(rows)
    if switch.on_tensorflow():
        import tensorflow as tf

        variable._ctr_gathered = True
        return tf.gather(variable.value, rows)
    return ops.take(variable, rows, axis=0)


def was_gathered(variable: keras.Variable) -> bool:
    """Whether a variable's gradient may be sparse because of `gather`."""
    return hasattr(variable, "_ctr_gathered")
