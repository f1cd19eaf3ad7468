"""From a table to a `tf.data.Dataset` of encoded batches."""

import itertools
import os
import random
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from keras_ctr._common.checks import whole_number
from keras_ctr.data.spool import Spool
from keras_ctr.features import Schema
from keras_ctr.features.encoder import encoded_batches
from keras_ctr.tables import Batch, Source, Table, open_table
from keras_ctr.tables.labels import Targets, by_label

# AutoGraph would spend a second rewriting functions that have no control flow on tensors.
_as_written = tf.autograph.experimental.do_not_convert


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

    Example:
        >>> table = {"item": ["a", "b", "a"], "clicked": ["yes", "no", "no"]}
        >>> schema = Schema.infer(table, exclude=["clicked"])
        >>> dataset = make_dataset(table, schema, label="clicked", batch_size=2)
        >>> [labels.numpy().tolist() for _, labels in dataset]
        [[[1.0], [0.0]], [[0.0]]]
    """
    whole_number("batch_size", batch_size)
    if weight is not None and label is None:
        raise ValueError(f"Got weight={weight!r} without a label. Pass label= too.")
    targets = None if label is None else Targets(by_label(label, task), weight)
    return encoded_dataset(open_table(table), schema, targets, batch_size, shuffle, seed)


class ExtraInputs(Protocol):
    """Inputs that a model has in training only."""

    columns: list[str]

    def read(self, batch: Batch) -> dict[str, np.ndarray]: ...


def encoded_dataset(
    source: Source,
    schema: Schema,
    targets: Targets | None,
    batch_size: int,
    shuffle: bool = False,
    seed: int | None = None,
    extra: ExtraInputs | None = None,
    for_training: bool = True,
) -> tf.data.Dataset:
    for label in targets.labels if targets and isinstance(schema, Schema) else ():
        if (column := found.column if (found := source.comparison(label)) else label) in schema:
            raise ValueError(
                f"Column {column!r} is both the label and a column of the schema, so the model would be "
                "shown the answer. Leave it out of the schema, as with Schema.infer(table, "
                f"exclude=[{column!r}])."
            )
    first_row: list[Any] = []

    def elements() -> Iterator[list[np.ndarray]]:
        columns = [name for reader in (targets, extra) if reader for name in reader.columns]
        columns += getattr(schema, "training_times", []) if targets and for_training else []
        for batch, inputs in encoded_batches(source, schema, columns):
            inputs |= extra.read(batch) if extra else {}
            element: Any = (inputs, *targets.read(batch)) if targets else inputs
            if not first_row:
                first_row.append(tf.nest.map_structure(lambda array: array[:1].copy(), element))
            yield tf.nest.flatten(element)

    spool = Spool(elements())
    if targets:
        targets.check_classes(source.name)

    # TensorFlow 2.21 never frees a Python callback, so the dataset owns the spool and callbacks do not.
    borrowed, example = weakref.proxy(spool), first_row[0]
    pools = _shuffled_pools(borrowed, example, seed) if shuffle else _ordered_pools(borrowed, example)
    pools._spool = spool
    dataset = pools.prefetch(1).rebatch(int(batch_size))
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(-(-spool.rows // batch_size)))
    options = tf.data.Options()
    options.autotune.enabled = False  # It can hold up the end of an epoch for seconds.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return dataset.prefetch(2).with_options(options)


def _ordered_pools(spool: Spool, example: Any) -> tf.data.Dataset:
    if spool.pools == 1:  # An epoch then starts at once, which is felt when it has few steps.
        return tf.data.Dataset.from_tensors(tf.nest.pack_sequence_as(example, _typed(spool.pool(0), example)))
    return _pools(spool, example, lambda number: spool.pool(number))


def _shuffled_pools(spool: Spool, example: Any, seed: int | None) -> tf.data.Dataset:
    if seed is None:
        # Workers split each batch among them, so they must shuffle alike.
        seed = 0 if "TF_CONFIG" in os.environ else random.getrandbits(32)
    entropy, epochs = int(seed) % 2**64, itertools.count()

    def pools_of_next_epoch(_: tf.Tensor) -> tf.data.Dataset:
        epoch = tf.numpy_function(lambda: np.int64(next(epochs)), [], tf.int64)
        return _pools(spool, example, lambda number, at: spool.shuffled_pool(number, entropy, at), epoch)

    return tf.data.Dataset.range(1).flat_map(_as_written(pools_of_next_epoch))


def _pools(
    spool: Spool, example: Any, read: Callable[..., list[np.ndarray]], *others: tf.Tensor
) -> tf.data.Dataset:
    """Each `read(number, *others)`, as tensors with the structure, types and ranks of `example`."""
    likes = tf.nest.flatten(example)
    dtypes = [like.dtype for like in likes]
    shapes = [(None, width)[: like.ndim] for like, width in zip(likes, spool.widths, strict=True)]

    def columns(*numbers: np.ndarray) -> list[np.ndarray]:
        return _typed(read(*map(int, numbers)), example)

    def pool(number: tf.Tensor) -> Any:
        tensors = tf.nest.flatten(tf.numpy_function(columns, [number, *others], dtypes))
        for tensor, shape in zip(tensors, shapes, strict=True):
            tensor.set_shape(shape)
        return tf.nest.pack_sequence_as(example, tensors)

    return tf.data.Dataset.range(spool.pools).map(_as_written(pool))


def _typed(pool: list[np.ndarray], example: Any) -> list[np.ndarray]:
    """In NumPy, since TensorFlow optimises a graph of slices and casts anew for every epoch."""
    return [
        part.view(like.dtype).reshape(part.shape[: like.ndim])
        for part, like in zip(pool, tf.nest.flatten(example), strict=True)
    ]
