"""The one encoder from raw values to model inputs, for tables and inside an export alike."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np
import tensorflow as tf

from keras_ctr.data.tracing import traced
from keras_ctr.features import History, MultiValued, Numeric, Schema
from keras_ctr.features.encodings import (
    FIRST_VALUE_INDEX,
    MISSING_INDEX,
    MISSING_NUMBER,
    UNKNOWN_INDEX,
    Bins,
    Scale,
    Vocabulary,
)
from keras_ctr.features.hashing import hashed_indices
from keras_ctr.features.quantiles import as_float32
from keras_ctr.features.reading import read_categories, rows_per_batch
from keras_ctr.tables import Batch, Lists, Table, open_table
from keras_ctr.tables.ahead import map_ahead
from keras_ctr.tables.categories import SPELLING_RULES
from keras_ctr.tables.times import EPOCH_SECONDS

Encoded = dict[str, np.ndarray]


def canonical_text(text: tf.Tensor) -> tf.Tensor:
    """Gives a string tensor of any shape the spelling that tables give their categories."""
    distinct, codes = tf.unique(tf.reshape(text, [-1]))
    for pattern, replacement in SPELLING_RULES:
        distinct = tf.strings.regex_replace(distinct, pattern, replacement)
    return tf.ensure_shape(tf.reshape(tf.gather(distinct, codes), tf.shape(text)), text.shape)


class Encoder(tf.Module):
    """Encodes raw tensors, with long-established TensorFlow ops only. It holds the lookup tables."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(name="encoder")
        self._schema = schema
        # A list, because the keys of a tracked dict become part of a SavedModel's own names.
        self.tables: list[tf.lookup.StaticHashTable] = []
        self._table_numbers: dict[str, int] = {}
        for name in schema.fields:
            encoding = schema.encoding(name)
            if isinstance(encoding, Vocabulary) and not encoding.hash_bins:
                self._table_numbers[name] = len(self.tables)
                self.tables.append(_lookup_table(encoding))

    def __call__(self, raw: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """Encodes any of the schema's columns, with each sequence whole or absent.

        Args:
            raw: By column: float32 `(B,)` if numeric, string `(B,)` if categorical, and otherwise
                string `(B, L)`, padded with `""`.

        Returns:
            The model's inputs, by input name.
        """
        encoded = {}
        for name, values in raw.items():
            column, values = self._schema[name], tf.convert_to_tensor(values)
            values = self.each(name, values if isinstance(column, Numeric) else canonical_text(values))
            if isinstance(column, MultiValued):
                values = tf.pad(values, [[0, 0], [0, tf.maximum(0, 1 - tf.shape(values)[1])]])
            encoded[name] = values
        for names in self._schema.sequences.values():
            if names[0] in raw:
                length = self._schema[names[0]].max_length  # type: ignore[union-attr]
                encoded.update(_latest_events({name: encoded[name] for name in names}, length))
        return {self._schema.input_name(name): values for name, values in encoded.items()}

    def each(self, name: str, values: tf.Tensor) -> tf.Tensor:
        """Encodes each float32 number or canonically spelled string of a column by itself."""
        encoding = self._schema.encoding(name)
        if not isinstance(encoding, Vocabulary):
            return _encode_numbers(values, encoding)
        if encoding.hash_bins:
            return hashed_indices(values, encoding.hash_bins)
        return self.tables[self._table_numbers[self._schema._owner(name)]].lookup(values)


def _lookup_table(vocabulary: Vocabulary) -> tf.lookup.StaticHashTable:
    with tf.init_scope():
        indices = np.concatenate([[MISSING_INDEX], np.arange(FIRST_VALUE_INDEX, vocabulary.size)])
        entries = tf.lookup.KeyValueTensorInitializer(
            tf.constant(["", *vocabulary.values]), tf.constant(indices, tf.int32)
        )
        return tf.lookup.StaticHashTable(entries, default_value=UNKNOWN_INDEX)


def _encode_numbers(numbers: tf.Tensor, encoding: Scale | Bins) -> tf.Tensor:
    present = tf.abs(numbers) < MISSING_NUMBER  # False for NaN too.
    numbers = _in_training_unit(numbers, encoding)
    if isinstance(encoding, Bins):
        bins = tf.raw_ops.Bucketize(input=numbers, boundaries=list(encoding.boundaries))
        return tf.where(present, FIRST_VALUE_INDEX + bins, MISSING_INDEX)
    # In float64, where no distance from the center overflows.
    z = (tf.cast(numbers, tf.float64) - encoding.center) / encoding.spread
    scaled = tf.cast(tf.sign(z) * tf.minimum(tf.math.log1p(tf.abs(z)), Scale.LIMIT), tf.float32)
    return tf.stack([tf.where(present, scaled, 0.0), tf.cast(~present, tf.float32)], axis=-1)


def _in_training_unit(numbers: tf.Tensor, encoding: Scale | Bins) -> tf.Tensor:
    """Lets a column that was adapted on epoch seconds take milliseconds, and the other way round."""
    if isinstance(encoding, Bins):
        typical = encoding.boundaries
    else:
        typical = (encoding.center - encoding.spread, encoding.center + encoding.spread)
    first, last = EPOCH_SECONDS
    for unit, other in ((1, 1000), (1000, 1)):
        # Amounts of this size range far more widely than times do.
        if typical and first * unit < typical[0] and typical[-1] < min(last * unit, 2 * typical[0]):
            in_other_unit = (numbers > first * other) & (numbers < last * other)
            return tf.where(in_other_unit, numbers * (unit / other), numbers)
    return numbers


def _latest_events(sequence: dict[str, tf.Tensor], max_length: int) -> dict[str, tf.Tensor]:
    """Moves the latest real events of each row to the front of `max_length` positions."""
    first, *others = sequence
    shape = tf.shape(sequence[first])
    checks = [
        tf.debugging.assert_equal(
            tf.shape(sequence[name]),
            shape,
            f"Columns {first!r} and {name!r} are parallel histories, so their lists must be equally long.",
        )
        for name in others
    ]
    with tf.control_dependencies(checks):
        real = tf.cast(tf.not_equal(sequence[first], MISSING_INDEX), tf.int32)
    dropped = tf.maximum(tf.reduce_sum(real, axis=1, keepdims=True) - max_length, 0)
    positions = tf.cumsum(real, axis=1, exclusive=True) - dropped
    sources = tf.cast(tf.where((real > 0) & (positions >= 0)), tf.int32)
    targets = tf.stack([sources[:, 0], tf.gather_nd(positions, sources)], axis=1)
    return {
        name: tf.ensure_shape(
            tf.scatter_nd(targets, tf.gather_nd(indices, sources), [shape[0], max_length]), [None, max_length]
        )
        for name, indices in sequence.items()
    }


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
    batches = open_table(table).batches([*names, *extra_columns], rows_per_batch(schema))
    yield from map_ahead(lambda batch: (batch, encode_batch(batch)), batches)


shared_encoder = lru_cache(maxsize=4)(Encoder)


@lru_cache(maxsize=8)
def batch_encoder(schema: Schema, names: tuple[str, ...]) -> Callable[[Batch], Encoded]:
    """Sends each distinct value through the encoder once, and all columns in one traced call."""
    encoder = shared_encoder(schema)
    input_names = [schema.input_name(name) for name in names]
    specs = [tf.TensorSpec([None], "float32" if isinstance(schema[n], Numeric) else "string") for n in names]

    def encode_values(*values: tf.Tensor) -> list[tf.Tensor]:
        return [encoder.each(name, column) for name, column in zip(names, values, strict=True)]

    run = traced(encode_values, *specs)

    def encode_batch(batch: Batch) -> Encoded:
        cells = read_categories(batch, schema, names)
        values = [cells[n].distinct_bytes() if n in cells else as_float32(batch.numbers(n)) for n in names]
        with tf.device("CPU"):
            results = run(*values)
        encoded = {}
        for name, input_name, result in zip(names, input_names, results, strict=True):
            column, indices = cells.get(name), result.numpy()
            if isinstance(column, Lists):
                width = kind.max_length if isinstance(kind := schema[name], History) else None
                indices = column.padded(indices, width)
            elif column is not None:
                indices = indices[column.codes]
            encoded[input_name] = indices
        return encoded

    return encode_batch


def encode(table: Table, schema: Schema) -> dict[str, np.ndarray]:
    """Encodes a whole table in memory, as the arrays that a model takes.

    Use it to call a model or a layer directly, or to train on another Keras backend.

    Args:
        table: Rows with the schema's columns.
        schema: An adapted schema.

    Returns:
        An array for each column, in row order, under the name of its model input.

    Example:
        >>> from keras_ctr import Categorical
        >>> schema = Schema({"item": Categorical()}).adapt({"item": ["a", "a", "b"]})
        >>> encode({"item": ["b", None, "new"]}, schema)[schema.input_name("item")].tolist()
        [3, 0, 1]
    """
    batches = [encoded for _, encoded in encoded_batches(table, schema)]
    return {name: stack([batch[name] for batch in batches]) for name in batches[0]}


def stack(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Joins encoded rows, padding matrices whose widths differ because their multi-valued cells do."""
    if len({part.shape[1:] for part in parts}) > 1:
        width = max(part.shape[1] for part in parts)
        parts = [p if p.shape[1] == width else np.pad(p, [(0, 0), (0, width - p.shape[1])]) for p in parts]
    return np.concatenate(parts)
