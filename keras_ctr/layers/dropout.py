"""The dropout of the built-in models."""

import keras

from keras_ctr._cpu import fusing
from keras_ctr.layers.common import Tensor, register


@register
class Dropout(keras.layers.Dropout):
    """Keras's layer, with quicker draws on a CPU. It has the same name, which weight files go by."""

    def call(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        dropped = fusing.dropout(self, inputs) if training else None
        return super().call(inputs, training=training) if dropped is None else dropped
