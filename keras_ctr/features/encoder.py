"""The one encoder from raw values to model inputs, for tables and inside an export alike."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import tensorflow as tf

from keras_ctr.features.base import Encode, with_time_columns
from keras_ctr.features.keys import combine, hashes
from keras_ctr.features.reading import read_cells, rows_per_batch
from keras_ctr.features.schema import Schema
from keras_ctr.features.tracing import traced
from keras_ctr.tables import Batch, Table, open_table
from keras_ctr.tables.ahead import map_ahead
from keras_ctr.tables.categories import SPELLING_RULES

Encoded = dict[str, np.ndarray]


def canonical_text(text: tf.Tensor) -> tf.Tensor:
    """Gives a string tensor of any shape the spelling that tables give their categories."""
    distinct, codes = tf.unique(tf.reshape(text, [-1]))
    for pattern, replacement in SPELLING_RULES:
        distinct = tf.strings.regex_replace(distinct, pattern, replacement)
    return tf.ensure_shape(tf.reshape(tf.gather(distinct, codes), tf.shape(text)), text.shape)


def _spelled(values: Any) -> tf.Tensor:
    values = tf.convert_to_tensor(values)
    return canonical_text(values) if values.dtype == tf.string else values


class Encoder(tf.Module):
    """Encodes raw tensors, with long-established TensorFlow ops only. It holds the lookup tables."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(name="encoder")
        self._schema = schema
        # A list, because the keys of a tracked dict become part of a SavedModel's own names.
        self.tables: list[tf.lookup.StaticHashTable] = []
        encoders = {name: schema.encoding(name).encoder(self._lookup) for name in schema.fields}
        self._encoder_of = encoders.__getitem__

    def __call__(
        self, raw: Mapping[str, tf.Tensor], users: Mapping[str, tf.Tensor] | None = None, owners: Any = None
    ) -> dict[str, tf.Tensor]:
        """Encodes any of the raw columns, with each sequence whole or absent, and those derived from them.

        Args:
            raw: By column: `(B,)` of its raw type, or `(B, L)` if it holds lists.
            users: Raw columns with a row a user, for columns that are derived from both these and `raw`.
            owners: For each row of `raw`, its row of `users`.

        Returns:
            The model's inputs, by input name.
        """
        spelled = {name: _spelled(values) for name, values in raw.items()}
        encoded = {name: self.each(name, self._schema[name].prepare(spelled, name)) for name in raw}
        inputs: dict[str, tf.Tensor] = {}
        for name in raw:
            if name not in inputs:
                inputs.update(self._schema[name].arrange(encoded, name, self._schema))

        @cache
        def hashed(name: str) -> tf.Tensor:
            return (
                tf.gather(hashes(_spelled(users[name])), owners)
                if users and name in users
                else hashes(spelled[name])
            )

        for name, column in self._schema.items():
            if raw.keys() & column.sources and {*raw, *(users or ())}.issuperset(column.sources):
                inputs[name] = self.each(name, combine(map(hashed, column.sources)))
        return {self._schema.input_name(name): values for name, values in inputs.items()}

    def each(self, name: str, *values: Any) -> tf.Tensor:
        """Encodes each float32 number, canonically spelled string or key of a column by itself."""
        column = self._schema[name]
        return column.encoder(self._encoder_of(column.owner(name)))(*values)

    def _lookup(self, keys: Any, indices: np.ndarray, default: int) -> Encode:
        with tf.init_scope():
            entries = tf.lookup.KeyValueTensorInitializer(tf.constant(keys), tf.constant(indices, tf.int32))
            self.tables.append(tf.lookup.StaticHashTable(entries, default_value=default))
        return self.tables[-1].lookup


def encoded_batches(
    table: Table, schema: Schema, extra_columns: Iterable[str] = (), *, columns: Iterable[str] | None = None
) -> Iterator[tuple[Batch, Encoded]]:
    """Streams a table as raw batches, each with its model inputs by input name.

    Args:
        table: The rows.
        schema: An adapted schema.
        extra_columns: Columns to have in the raw batches too, such as the label.
        columns: The schema's columns to read and encode, with sequences whole. All by default.
    """
    if not isinstance(schema, Schema):
        raise TypeError(f"Expected the table and then a Schema, but the second is {type(schema).__name__}.")
    names = tuple(schema if columns is None else columns)
    encode_batch = batch_encoder(schema, names)
    raw = [source for name in names for source in schema[name].sources or [name]]
    batches = open_table(table).batches(
        [*with_time_columns(raw, schema), *extra_columns], rows_per_batch(schema)
    )
    yield from map_ahead(lambda batch: (batch, encode_batch(batch)), batches)


shared_encoder = lru_cache(maxsize=4)(Encoder)


@lru_cache(maxsize=8)
def batch_encoder(schema: Schema, names: tuple[str, ...]) -> Callable[[Batch], Encoded]:
    """Sends each distinct value through the encoder once, and all columns in one traced call."""
    encoder = shared_encoder(schema)
    input_names = {name: schema.input_name(name) for name in names}
    raw = [name for name in names if not schema[name].sources]
    derived = [name for name in names if schema[name].sources]
    needed = dict.fromkeys(other for name in derived for other in schema[name].needs(name, schema))

    def encode_values(*values: tf.Tensor) -> list[tf.Tensor]:
        return [encoder.each(name, column) for name, column in zip(raw, values, strict=True)]

    run = traced(
        encode_values,
        *(tf.TensorSpec([None, *schema[name].value_shape], schema[name].raw_dtype) for name in raw),
    )

    def encode_batch(batch: Batch) -> Encoded:
        cells = read_cells(batch, schema, [*raw, *(name for name in needed if name in batch.cells)])
        with tf.device("CPU"):
            results = zip(raw, run(*(schema[name].distinct(cells[name]) for name in raw)), strict=True)
            encoded = {name: schema[name].spread(cells[name], result.numpy()) for name, result in results}
            for name in derived:
                keys = tf.constant(cells.key(schema[name].sources))
                folds = schema[name].folds(cells, batch, schema.encoding(name))
                encoded[name] = encoder.each(name, keys, folds).numpy()
        return {input_name: encoded[name] for name, input_name in input_names.items()}

    return encode_batch


def encode(table: Table, schema: Schema) -> dict[str, np.ndarray]:
    """Encodes a whole table in memory, as the arrays that a model takes.

    Use it to call a model or a layer directly, or to train on another Keras backend.

    Args:
        table: Rows with the schema's columns.
        schema: An adapted schema.

    Returns:
        An array for each column, in row order, under the name of its model input.

    Examples:
        >>> from keras_ctr import Categorical
        >>> schema = Schema({"item": Categorical()}).adapt({"item": ["a", "a", "b"]})
        >>> encode({"item": ["b", None, "new"]}, schema)[schema.input_name("item")].tolist()
        [3, 0, 1]
    """
    source = open_table(table)
    times = filter(source.has, getattr(schema, "training_times", ()))
    batches = [encoded for _, encoded in encoded_batches(source, schema, times)]
    return {name: stack([batch[name] for batch in batches]) for name in batches[0]}


def stack(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Joins encoded rows, padding matrices whose widths differ because their multi-valued cells do."""
    if len({part.shape[1:] for part in parts}) > 1:
        width = max(part.shape[1] for part in parts)
        parts = [p if p.shape[1] == width else np.pad(p, [(0, 0), (0, width - p.shape[1])]) for p in parts]
    return np.concatenate(parts)
