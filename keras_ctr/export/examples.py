"""Parses the `tf.Example`s of the `regress` signature, where features may be absent and lists ragged."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from keras_ctr.export.description import ServedColumn, parallel_histories
from keras_ctr.features.kinds.time import MISSING_TIME

_MISSING = {"string": "", "float32": float("nan"), "int64": MISSING_TIME}


def parse_examples(serialized: tf.Tensor, columns: Sequence[ServedColumn]) -> dict[str, tf.Tensor]:
    """Returns the padded tensors, by column name, that `serving_default` would have been sent."""
    parsed = tf.io.parse_example(serialized, {column.input: _feature(column) for column in columns})
    raw = {
        column.name: tf.sparse.to_dense(parsed[column.input], _MISSING[column.dtype])
        if column.is_list
        else parsed[column.input]
        for column in columns
    }
    for first, *others in parallel_histories(columns):
        events = _lengths(parsed[first.input])
        for column in others:
            lengths = _lengths(parsed[column.input])
            wrong = tf.logical_and(lengths > 0, tf.not_equal(lengths, events))  # absent is allowed
            message = (
                f"Features {first.input} and {column.input} are parallel histories and must have one "
                "length, but they differ in the examples"
            )
            rows = tf.cast(tf.where(wrong)[:, 0], tf.int32)
            check = tf.debugging.Assert(tf.logical_not(tf.reduce_any(wrong)), [message, rows])
            with tf.control_dependencies([check]):
                shape = tf.identity(parsed[first.input].dense_shape)
            entries = parsed[column.input]
            entries = tf.SparseTensor(entries.indices, entries.values, shape)
            raw[column.name] = tf.sparse.to_dense(entries, _MISSING[column.dtype])
    return raw


def to_example(row: Mapping[str, Any]) -> Any:
    """A `tf.Example` of a row of text, floats and integers, and of lists of those."""
    example = tf.train.Example()
    for name, cell in row.items():
        values, feature = cell if isinstance(cell, list) else [cell], example.features.feature[name]
        if values and isinstance(values[0], str | bytes):
            feature.bytes_list.value.extend(map(tf.compat.as_bytes, values))
        elif values:
            (feature.float_list if isinstance(values[0], float) else feature.int64_list).value.extend(values)
    return example


def _feature(column: ServedColumn) -> tf.io.FixedLenFeature | tf.io.VarLenFeature:
    if column.is_list:
        return tf.io.VarLenFeature(column.dtype)
    return tf.io.FixedLenFeature([], column.dtype, _MISSING[column.dtype])


def _lengths(lists: tf.SparseTensor) -> tf.Tensor:
    rows = lists.indices[:, 0]
    return tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, lists.dense_shape[0])
