"""The hash of hashed columns. Stored models depend on it, so it can never change."""

from typing import Any

from keras_ctr.features.encodings import FIRST_VALUE_INDEX, MISSING_INDEX


def hashed_indices(text: Any, bins: int) -> Any:
    """The int32 tensor `2 + FarmHash Fingerprint64(text) % bins`, with 0 for an empty string."""
    import tensorflow as tf  # Only a hashed column makes `adapt` load TensorFlow.

    indices = FIRST_VALUE_INDEX + tf.cast(tf.strings.to_hash_bucket_fast(text, bins), tf.int32)
    return tf.where(tf.equal(text, ""), MISSING_INDEX, indices)
