"""Activation layers by name, our own included."""

from typing import Any

import keras

from keras_ctr.layers.dice import Dice


def activation_layer(activation: str, **kwargs: Any) -> keras.Layer:
    """A layer for "dice", "prelu" or the name of any Keras activation, to follow a `(..., units)` tensor."""
    if activation == "dice":
        return Dice(**kwargs)
    if activation == "prelu":
        return keras.layers.PReLU(**kwargs)
    if not isinstance(activation, str) or not hasattr(keras.activations, activation):
        raise ValueError(
            f"`activation` must be 'dice', 'prelu' or a Keras activation's name, but got {activation!r}."
        )
    return keras.layers.Activation(activation, **kwargs)
