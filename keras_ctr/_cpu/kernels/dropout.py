"""Dropout's factors from NumPy, whose generator is many times as fast as TensorFlow's on a CPU."""

import numpy as np
import tensorflow as tf

from keras_ctr._cpu.common import Tensor

_LEVELS = 2**16


def dropout(inputs: Tensor, rate: float, seed: Tensor) -> Tensor:
    """The rate is rounded down to a multiple of 1 / 65,536, and the scale follows it."""
    dropped = int(rate * _LEVELS)

    def factors(shape: np.ndarray, seed: np.ndarray) -> np.ndarray:
        count = int(shape.prod())
        draws = np.random.SFC64(seed.astype(np.uint32)).random_raw(-(-count // 4)).view(np.uint16)
        return (draws[:count].reshape(shape) >= dropped) * np.float32(_LEVELS / (_LEVELS - dropped))

    drawn = tf.numpy_function(factors, [tf.shape(inputs), seed], tf.float32, stateful=False)
    return inputs * tf.cast(tf.ensure_shape(drawn, inputs.shape), inputs.dtype)
