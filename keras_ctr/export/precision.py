"""Runs a model that was trained in mixed precision in float32."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import keras

from keras_ctr import _compat

_lock = threading.RLock()


@contextmanager
def in_float32(*models: keras.Model) -> Iterator[None]:
    """Switches mixed policies off for the length of the block. The weights are float32 already.

    The server cannot write 16-bit numbers as JSON, and most CPUs compute them slowly.
    """
    with _lock:  # a second export of the same model would take the switched policies for its own
        mixed = {
            layer: layer.dtype_policy
            for model in models
            for layer in _compat.all_layers(model)
            if layer.dtype_policy.name.startswith("mixed_")
        }
        try:
            for layer in mixed:
                layer.dtype_policy = "float32"
            yield
        finally:
            for layer, policy in mixed.items():
                layer.dtype_policy = policy
