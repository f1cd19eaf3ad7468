"""Dice's training step as two XLA functions. Op by op, a CPU makes some thirty passes over its input."""

import tensorflow as tf

from keras_ctr.layers._blocks import spare_rows
from keras_ctr.layers._common import Tensor

_compiled = tf.function(jit_compile=True, autograph=False, reduce_retracing=True)


def _average(values: Tensor, real: Tensor) -> Tensor:
    return tf.reduce_sum(values, axis=0) / tf.maximum(tf.reduce_sum(tf.cast(real, values.dtype)), 1.0)


@_compiled
def _forward(signal: Tensor, real: Tensor, alpha: Tensor, epsilon: float) -> tuple[Tensor, ...]:
    mean = _average(tf.where(real, signal, 0.0), real)
    variance = _average(tf.where(real, tf.square(signal - mean), 0.0), real)
    gate = tf.sigmoid((signal - mean) * tf.math.rsqrt(variance + epsilon))
    return signal * (alpha + gate * (1 - alpha)), mean, variance


@_compiled
def _backward(
    upstream: Tensor, signal: Tensor, real: Tensor, alpha: Tensor, mean: Tensor, scale: Tensor
) -> tuple[Tensor, Tensor]:
    standard = (signal - mean) * scale
    gate = tf.sigmoid(standard)
    of_alpha = upstream * signal * (1 - gate)
    of_standard = of_alpha * gate * (1 - alpha)
    # Every real row also moves the batch's statistics, as in batch normalisation.
    of_statistics = _average(of_standard, real) + standard * _average(of_standard * standard, real)
    through_gate = scale * (of_standard - tf.where(real, of_statistics, 0.0))
    return upstream * (alpha + gate * (1 - alpha)) + through_gate, tf.reduce_sum(of_alpha, axis=0)


def dice_in_training(signal: Tensor, real: Tensor, alpha: Tensor, epsilon: float) -> tuple[Tensor, ...]:
    """Dice on `(rows, units)`, by the `real` rows' statistics. Returns it, the mean and the variance."""
    count = tf.shape(signal)[0]
    padding = ((0, spare_rows(count)), (0, 0))
    real = tf.pad(real, padding)

    @tf.custom_gradient
    def run(signal: Tensor, alpha: Tensor) -> tuple[tuple[Tensor, ...], object]:
        padded = tf.pad(signal, padding)
        result, mean, variance = _forward(padded, real, alpha, epsilon)

        def gradients(upstream: Tensor, *_of_statistics: Tensor) -> tuple[Tensor, Tensor]:
            scale = tf.math.rsqrt(variance + epsilon)
            of_signal, of_alpha = _backward(tf.pad(upstream, padding), padded, real, alpha, mean, scale)
            return tf.ensure_shape(of_signal[:count], signal.shape), tf.ensure_shape(of_alpha, alpha.shape)

        return (tf.ensure_shape(result[:count], signal.shape), mean, variance), gradients

    return run(signal, tf.convert_to_tensor(alpha))
