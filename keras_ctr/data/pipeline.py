"""From a table to a `tf.data.Dataset` of encoded batches."""

import itertools
import os
import random
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from keras_ctr._common.checks import whole_number
from keras_ctr.data.encoded_rows import EncodedBatch, EncodedRows, encode_rows
from keras_ctr.features import Schema
from keras_ctr.tables import Table, open_table
from keras_ctr.tables.labels import by_label

# AutoGraph would spend a second rewriting functions that have no control flow on tensors.
_as_written = tf.autograph.experimental.do_not_convert

Arrange = Callable[[EncodedBatch], Any]  # from a batch to what Keras takes


def make_dataset(
    table: Table,
    schema: Schema,
    *,
    label: str | Sequence[str] | None = None,
    weight: str | None = None,
    task: str | Mapping[str, str] | None = None,
    batch_size: int = 1024,
    shuffle: bool = False,
    seed: int | None = None,
) -> tf.data.Dataset:
    """Encodes a table as a dataset for `fit`, `evaluate` and `predict`.

    The table is read and checked once, here, so a bad cell is refused before training starts and the
    dataset knows its length. Beyond 64 MB the encoded rows go to a temporary file, so the table may be
    larger than memory.

    Args:
        table: A DataFrame, a dict of arrays, CSV or Parquet files, or a `tf.data.Dataset` of raw columns.
        schema: The adapted schema that the model was built with.
        label: The column to predict, or a comparison such as `"rating>=4"`, or a list of those.
        weight: A column of sample weights.
        task: `"binary"` reads 0/1, -1/1, true/false or yes/no as 0 and 1. `"regression"` keeps numbers as
            they are. The default is binary, unless the labels are plainly something else, such as ratings.
            For several labels, it may be a dict by label.
        batch_size: Rows in each batch but the last. Under a distribution strategy, the global batch.
        shuffle: Whether to mix the whole table anew for each epoch. Otherwise rows keep their order.
        seed: Fixes the shuffles. By default they follow `keras.utils.set_random_seed`.

    Returns:
        Batches of `inputs`, `(inputs, labels)` or `(inputs, labels, weights)`. Labels are float32
        `(batch, 1)`, and weights `(batch,)`. With several labels, both are dicts by label, and an
        empty label has the weight 0.

    Raises:
        ValueError: A column is absent, a cell cannot be read, the table is empty, the labels are all of
            one class, or the schema is not adapted.

    Examples:
        >>> table = {"item": ["a", "b", "a"], "clicked": ["yes", "no", "no"]}
        >>> schema = Schema.infer(table, exclude=["clicked"])
        >>> dataset = make_dataset(table, schema, label="clicked", batch_size=2)
        >>> [labels.numpy().tolist() for _, labels in dataset]
        [[[1.0], [0.0]], [[0.0]]]
    """
    whole_number("batch_size", batch_size)
    if weight is not None and label is None:
        raise ValueError(f"Got weight={weight!r} without a label. Pass label= too.")
    tasks = {} if label is None else by_label(label, task)
    rows = encode_rows(open_table(table), schema, tasks, weight, adapted=bool(tasks))
    return dataset_of(rows, list(rows.example.inputs), batch_size, shuffle, seed)


def dataset_of(
    rows: EncodedRows,
    inputs: Collection[str],
    batch_size: int,
    shuffle: bool = False,
    seed: int | None = None,
    with_lists: bool = False,
) -> tf.data.Dataset:
    """Batches as `make_dataset` describes them, with only the named `inputs`.

    `with_lists` gives the one label a second column, as `ListLoss` takes it.
    """
    arrange = partial(_for_keras, names=inputs, with_lists=with_lists)
    # TensorFlow 2.21 never frees a Python callback, so the dataset owns the rows and callbacks do not.
    borrowed = weakref.proxy(rows)
    pools = _shuffled_pools(borrowed, arrange, seed) if shuffle else _ordered_pools(borrowed, arrange)
    pools._rows = rows
    dataset = pools.prefetch(1).rebatch(int(batch_size))
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(-(-len(rows) // batch_size)))
    options = tf.data.Options()
    options.autotune.enabled = False  # It can hold up the end of an epoch for seconds.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return dataset.prefetch(2).with_options(options)


def in_one_shape(dataset: tf.data.Dataset, batch_size: int) -> tf.data.Dataset:
    """Fills a short batch with copies of its rows that weigh nothing, so that XLA compiles one step.

    Rows of zeros would distort the statistics of Dice and of batch normalisation.
    """

    def filled(inputs: Any, labels: Any, weights: Any = None) -> tuple[Any, Any, Any]:
        rows, places = tf.shape(tf.nest.flatten(labels)[0])[0], tf.range(batch_size)
        weights = tf.ones([rows]) if weights is None else weights
        inputs, labels, weights = tf.nest.map_structure(
            lambda tensor: tf.gather(tensor, places % rows), (inputs, labels, weights)
        )
        is_real = tf.cast(places < rows, tf.float32)
        return inputs, labels, tf.nest.map_structure(lambda each: each * is_real, weights)

    return dataset.map(_as_written(filled)).prefetch(2)


def _for_keras(batch: EncodedBatch, names: Collection[str], with_lists: bool) -> Any:
    inputs = {name: batch.inputs[name] for name in names}
    labels = {label: values[:, None] for label, values in batch.labels.items()}
    if not labels:
        return inputs
    if len(labels) == 1:
        (values,) = labels.values()
        if with_lists and batch.lists is not None:  # A float32 holds 24 bits of a key.
            values = np.column_stack([values, (batch.lists >> 40).astype(np.float32)])
        return (inputs, values) if batch.weights is None else (inputs, values, batch.weights)
    scale = np.float32(1) if batch.weights is None else batch.weights
    weights = {label: ~np.isnan(values) * scale for label, values in batch.labels.items()}
    return inputs, {label: np.nan_to_num(values) for label, values in labels.items()}, weights


def _ordered_pools(rows: EncodedRows, arrange: Arrange) -> tf.data.Dataset:
    if rows.spool.pools == 1:  # An epoch then starts at once, which is felt when it has few steps.
        return tf.data.Dataset.from_tensors(arrange(rows.pool(0)))
    return _pools(rows, arrange, lambda number: rows.pool(number))


def _shuffled_pools(rows: EncodedRows, arrange: Arrange, seed: int | None) -> tf.data.Dataset:
    if seed is None:
        # Workers split each batch among them, so they must shuffle alike.
        seed = 0 if "TF_CONFIG" in os.environ else random.getrandbits(32)
    entropy, epochs = int(seed) % 2**64, itertools.count()

    def pools_of_next_epoch(_: tf.Tensor) -> tf.data.Dataset:
        epoch = tf.numpy_function(lambda: np.int64(next(epochs)), [], tf.int64)
        return _pools(rows, arrange, lambda number, at: rows.shuffled_pool(number, entropy, at), epoch)

    return tf.data.Dataset.range(1).flat_map(_as_written(pools_of_next_epoch))


def _pools(
    rows: EncodedRows, arrange: Arrange, read: Callable[..., EncodedBatch], *others: tf.Tensor
) -> tf.data.Dataset:
    """Each `read(number, *others)`, as tensors."""
    example = arrange(rows.example)
    likes = tf.nest.flatten(example)

    def arrays(*numbers: np.ndarray) -> list[np.ndarray]:
        return tf.nest.flatten(arrange(read(*map(int, numbers))))

    def pool(number: tf.Tensor) -> Any:
        dtypes = [like.dtype for like in likes]
        tensors = tf.nest.flatten(tf.numpy_function(arrays, [number, *others], dtypes))
        for tensor, like in zip(tensors, likes, strict=True):
            tensor.set_shape((None, *like.shape[1:]))
        return tf.nest.pack_sequence_as(example, tensors)

    return tf.data.Dataset.range(rows.spool.pools).map(_as_written(pool))
