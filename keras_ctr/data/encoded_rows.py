"""Rows that are read and encoded once, and then serve any number of models and epochs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain
from operator import itemgetter
from typing import NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from keras_ctr.data.spool import Spool
from keras_ctr.events.event_log import run_starts
from keras_ctr.events.event_rows import LIST
from keras_ctr.features import Schema
from keras_ctr.features.encoder import Encoded, encoded_batches
from keras_ctr.tables import Batch, Source
from keras_ctr.tables.labels import LabelReader

NO_GROUP = 0


class EncodedBatch(NamedTuple):
    """Arrays with an entry for each row.

    Attributes:
        inputs: By input name.
        labels: By label. An empty cell of one of several labels is NaN.
        weights: The row weights, if there are any.
        groups: The `group_keys`, if there are groups.
        lists: The same for the lists that rows were shown in. A list's rows are consecutive.
    """

    inputs: Encoded
    labels: dict[str, np.ndarray]
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    lists: np.ndarray | None = None

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "EncodedBatch":
        return tf.nest.map_structure(lambda array: None if array is None else function(array), self)

    def arrays(self) -> list[np.ndarray]:
        """In the order in which `map` visits them."""
        return [array for array in tf.nest.flatten(self) if array is not None]


class EncodedRows:
    """Holds encoded batches in a `Spool`: in memory, or in a temporary file if they are many.

    Attributes:
        example: A batch of one row of zeros, with the names, types and widths of every batch.
    """

    def __init__(self, batches: Iterable[EncodedBatch]) -> None:
        batches = iter(batches)
        first = next(batches)
        self.example = first.map(lambda array: array[:1].copy())
        lists: list[np.ndarray] = []

        def arrays(batch: EncodedBatch) -> list[np.ndarray]:
            lists.extend([] if batch.lists is None else [batch.lists.copy()])
            return batch.arrays()

        self.spool = Spool(map(arrays, chain([first], batches)))
        self.example = self._unpacked([np.zeros((1, width), np.int32) for width in self.spool.widths])
        if lists:
            self.spool.keep_together(np.unique(run_starts(np.concatenate(lists))))

    def __len__(self) -> int:
        return self.spool.rows

    def __iter__(self) -> Iterator[EncodedBatch]:
        """The rows in their order."""
        return map(self.pool, range(self.spool.pools))

    def pool(self, number: int) -> EncodedBatch:
        return self._unpacked(self.spool.pool(number))

    def shuffled_pool(self, number: int, seed: int, epoch: int) -> EncodedBatch:
        return self._unpacked(self.spool.shuffled_pool(number, seed, epoch))

    @cached_property
    def targets(self) -> EncodedBatch:
        """The labels, weights and groups of all the rows, in memory."""
        # A view would keep its whole pool alive.
        parts = [batch._replace(inputs={}).map(np.copy) for batch in self]
        return tf.nest.map_structure(lambda *each: None if each[0] is None else np.concatenate(each), *parts)

    def with_label(self, label: str) -> "EncodedRows":
        """The rows in which one of several labels is not empty, with that label alone."""

        def batches() -> Iterator[EncodedBatch]:
            for batch in self:
                known = np.flatnonzero(~np.isnan(batch.labels[label]))
                if len(known):
                    yield batch._replace(labels={label: batch.labels[label]}).map(itemgetter(known))

        return EncodedRows(batches())

    def _unpacked(self, pool: list[np.ndarray]) -> EncodedBatch:
        """In NumPy, since TensorFlow optimises a graph of slices and casts anew for every epoch."""
        words = iter(pool)

        def typed(like: np.ndarray) -> np.ndarray:
            matrix = next(words).view(like.dtype)
            return matrix.reshape(matrix.shape[: like.ndim])

        return self.example.map(typed)


class ExtraInputs(Protocol):
    """Inputs that a model has in training only."""

    columns: list[str]

    def read(self, batch: Batch) -> Encoded: ...


def encode_rows(
    source: Source,
    schema: Schema,
    tasks: Mapping[str, str | None],
    weight: str | None = None,
    *,
    group: str | None = None,
    extra: ExtraInputs | None = None,
    adapted: bool = False,
    watch: Callable[[Batch, Encoded], None] | None = None,
) -> EncodedRows:
    """Reads, checks and encodes a table in one pass.

    Args:
        source: The rows. If it has the column `LIST`, each list's rows stay together.
        schema: An adapted schema.
        tasks: The task of each label, or None to tell it from the labels.
        weight: A column of row weights.
        group: A column whose rows are alike, such as the user.
        extra: Reads more inputs than the schema's.
        adapted: Whether `adapt` saw these rows. The times that keep later labels out of their rates are then
            read too.
        watch: Is shown each raw batch with its inputs.
    """
    _check_labels_are_no_inputs(source, schema, tasks)
    readers = {label: LabelReader(label, task, len(tasks) > 1) for label, task in tasks.items()}
    request = LIST if source.has(LIST) else None
    columns = [*tasks, *filter(None, (weight, group, request)), *(extra.columns if extra else ())]
    if adapted:
        columns += getattr(schema, "training_times", [])

    def batches() -> Iterator[EncodedBatch]:
        for batch, inputs in encoded_batches(source, schema, columns):
            if watch:
                watch(batch, inputs)
            yield EncodedBatch(
                inputs | extra.read(batch) if extra else inputs,
                {label: reader.read(batch)[:, 0] for label, reader in readers.items()},
                batch.weights(weight) if weight else None,
                group_keys(batch, group) if group else None,
                group_keys(batch, request) if request else None,
            )

    rows = EncodedRows(batches())
    for reader in readers.values():
        reader.check_classes(source.name)
    return rows


def group_keys(batch: Batch, column: str) -> np.ndarray:
    """Hashes group names to 64 bits, so that batches agree without a shared dictionary."""
    categories = batch.users(column)
    return np.where(categories.present(), categories.hashes(), np.uint64(NO_GROUP))


def _check_labels_are_no_inputs(source: Source, schema: Schema, labels: Iterable[str]) -> None:
    for label in labels if isinstance(schema, Schema) else ():
        if (column := found.column if (found := source.comparison(label)) else label) in schema:
            raise ValueError(
                f"Column {column!r} is both the label and a column of the schema, so the model would be "
                "shown the answer. Leave it out of the schema, as with Schema.infer(table, "
                f"exclude=[{column!r}])."
            )
