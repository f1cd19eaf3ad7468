"""Traced functions that are cheap enough to call at every request."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_ctr import _compat


def traced(function: Callable[..., Any], *specs: tf.TensorSpec) -> Callable[..., Any]:
    """Trace once, and return a function of NumPy arrays or scalars that must already fit `specs`."""
    concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    dtypes = [spec.dtype for spec in specs]

    def call(*arguments: Any) -> Any:
        # The public call matches each argument against its spec, which takes longer than a small graph.
        return _compat.call_unchecked(concrete, list(map(tf.constant, arguments, dtypes)))

    return call
