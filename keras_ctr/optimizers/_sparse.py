"""The part of a variable that one of TensorFlow's sparse gradients updates."""

from typing import Any

import keras
import tensorflow as tf

from keras_ctr import _compat
from keras_ctr._cpu import switch
from keras_ctr.layers.common import Tensor
from keras_ctr.optimizers._rows import AllRows


class DivisibleSlices(tf.IndexedSlices):
    """Keras takes `loss_scale_factor` out of a gradient with `/`, which TensorFlow's class lacks."""

    def __truediv__(self, divisor: float) -> tf.IndexedSlices:
        return tf.IndexedSlices(self.values / divisor, self.indices, self.dense_shape)


def sum_repeats(gradient: tf.IndexedSlices) -> tf.IndexedSlices:
    """The same gradient with each row listed once."""
    if not _compat.under_xla(if_unknown=False):
        rows, groups = tf.unique(gradient.indices)
        return tf.IndexedSlices(_sums(gradient.values, groups, tf.size(rows)), rows, gradient.dense_shape)
    # XLA needs a fixed length. The spare entries point past the table's end, where XLA drops a write.
    order = tf.argsort(gradient.indices)
    listed = tf.gather(gradient.indices, order)
    groups = tf.cumsum(tf.pad(tf.cast(listed[1:] != listed[:-1], tf.int32), [(1, 0)]))
    sums = tf.math.unsorted_segment_sum(tf.gather(gradient.values, order), groups, tf.size(listed))
    rows = tf.math.unsorted_segment_min(listed, groups, tf.size(listed))
    return tf.IndexedSlices(
        sums, tf.minimum(rows, tf.cast(gradient.dense_shape[0], rows.dtype)), gradient.dense_shape
    )


def _sums(values: Tensor, groups: Tensor, count: Tensor) -> Tensor:
    if values.shape.rank != 2 or not switch.use_cpu_path():
        return tf.math.unsorted_segment_sum(values, groups, count)
    # The same as a product with a sparse matrix of ones, which a CPU computes twice as fast.
    pairs = tf.cast(groups, tf.int64) + 2**32 * tf.range(tf.size(groups, tf.int64))
    return tf.raw_ops.SparseTensorDenseMatMul(
        a_indices=tf.bitcast(pairs, tf.int32),  # (group, position), at a tenth of the cost of `tf.stack`
        a_values=tf.ones_like(groups, values.dtype),
        a_shape=tf.cast([count, tf.size(groups)], tf.int64),
        b=values,
    )


class ListedRows(AllRows):
    def __init__(self, gradient: tf.IndexedSlices) -> None:
        summed = sum_repeats(gradient)
        self.gradient, self._indices = summed.values, summed.indices

    def read(self, variable: Any) -> Tensor:
        return tf.gather(variable.value if isinstance(variable, keras.Variable) else variable, self._indices)

    def written(self, variable: Any, values: Tensor) -> Any:
        return tf.IndexedSlices(values, self._indices)
