"""The base of the layers that hold a schema or have a fast path."""

from typing import Any

import keras

from keras_ctr.layers import keras_hooks


class Layer(keras.Layer):
    """Installs `keras_hooks`, so that a program that makes no such layer keeps Keras as it is."""

    def __init__(self, **kwargs: Any) -> None:
        keras_hooks.install()
        super().__init__(**kwargs)
