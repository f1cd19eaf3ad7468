"""What a layer has to know about the other replicas of a tf.distribute strategy."""

from keras_ctr._cpu import switch
from keras_ctr.layers.common import Tensor


def replicas_reading(rows: Tensor) -> Tensor:
    """For each of these table rows, how many replicas read it in this step."""
    if not switch.on_tensorflow():
        return 1.0
    import tensorflow as tf

    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return 1.0
    read = tf.sort(context.all_gather(tf.unique(rows).y, axis=0))
    return tf.cast(tf.searchsorted(read, rows, side="right") - tf.searchsorted(read, rows), tf.float32)
