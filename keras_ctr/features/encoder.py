"""The one encoder from raw values to model inputs, for tables and inside an export alike."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import tensorflow as tf

from keras_ctr.features.base import Columns, Encode, with_time_columns
from keras_ctr.features.keys import Cells, combine, hashes, id_keys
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
        own, theirs = _Side(self, self._schema, raw), _Side(self, self._schema, users or {})
        inputs = {name: own.input(name) for name in raw if not self._schema[name].compared(name)}

        @cache
        def hashed(name: str) -> tf.Tensor:
            return (
                hashes(own.spelled[name]) if name in raw else tf.gather(hashes(theirs.spelled[name]), owners)
            )

        def compared(name: str) -> tf.Tensor:
            if name not in raw:
                return theirs.compared(name)
            rows = tf.shape(next(iter((users or raw).values())))[0]
            return (
                own.compared(name)
                if self._schema[name].is_list
                else tf.reshape(own.compared(name), [rows, -1])
            )

        for name, column in self._schema.items():
            sources = column.compared(name) or column.sources
            if not (raw.keys() & sources and {*raw, *(users or ())}.issuperset(sources)):
                continue
            if column.compared(name):
                inputs[name] = column.compute(*map(compared, sources))
            else:
                inputs[name] = self.each(name, combine(map(hashed, sources)))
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


class _Side:
    """Some raw columns of a request, each encoded when it is first asked for."""

    def __init__(self, encoder: Encoder, schema: Schema, raw: Mapping[str, tf.Tensor]) -> None:
        self._encoder, self._schema = encoder, schema
        self.spelled = {name: _spelled(values) for name, values in raw.items()}
        self._encoded: dict[str, tf.Tensor] = {}
        self._inputs: dict[str, tf.Tensor] = {}
        self._keys: dict[str, tf.Tensor] = {}

    def input(self, name: str) -> tf.Tensor:
        schema = self._schema
        if name not in self._inputs:
            for other in filter(self.spelled.__contains__, _read_with(schema, name)):
                self._encoded[other] = self._encoder.each(other, schema[other].prepare(self.spelled, other))
            self._inputs |= schema[name].arrange(self._encoded, name, schema)
        return self._inputs[name]

    def compared(self, name: str) -> tf.Tensor:
        """The column as the functions of `signals.py` take it."""
        column, values = self._schema[name], self.spelled[name]
        if _is_compared_encoded(self._schema, name):
            return self.input(name)
        if name not in self._keys:
            values = id_keys(values) if values.dtype == tf.string else values
            if column.sequence:
                self.input(name)
                values = column.arrange(self._encoded | {name: values}, name, self._schema)[name]
            elif column.is_list:  # An empty list gets one place of padding.
                values = tf.pad(values, [[0, 0], [0, tf.maximum(0, 1 - tf.shape(values)[1])]])
            self._keys[name] = values if column.is_list else values[:, None]
        return self._keys[name]


def _read_with(schema: Schema, name: str) -> list[str]:
    sequence = schema[name].sequence
    return (
        [other for other in schema.sequences[sequence] if not schema[other].sources] if sequence else [name]
    )


def _is_compared_encoded(columns: Columns, name: str) -> bool:
    """Events' times and actions are. Ids and numbers are compared raw."""
    return bool(columns[name].sequence) and not columns[columns[name].owner(name)].is_id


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
    raw = [each for name in names for each in schema[name].compared(name) or schema[name].sources or [name]]
    raw = [other for name in raw for other in _read_with(schema, name)]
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
    measured = [name for name in names if schema[name].compared(name)]
    compared = list(dict.fromkeys(other for name in measured for other in schema[name].compared(name)))
    raw = [name for name in names if not schema[name].sources and name not in measured]
    raw += [name for name in compared if _is_compared_encoded(schema, name) and name not in raw]
    derived = [name for name in names if schema[name].sources and name not in measured]
    needed = dict.fromkeys(other for name in derived for other in schema[name].needs(name, schema))
    measure = _measurer(schema, measured, compared)

    def encode_values(*values: tf.Tensor) -> list[tf.Tensor]:
        return [encoder.each(name, column) for name, column in zip(raw, values, strict=True)]

    run = traced(
        encode_values,
        *(tf.TensorSpec([None, *schema[name].value_shape], schema[name].raw_dtype) for name in raw),
    )

    def encode_batch(batch: Batch) -> Encoded:
        cells = read_cells(
            batch, schema, [*raw, *compared, *(name for name in needed if name in batch.cells)]
        )
        with tf.device("CPU"):
            results = zip(raw, run(*(schema[name].distinct(cells[name]) for name in raw)), strict=True)
            encoded = {name: schema[name].spread(cells[name], result.numpy()) for name, result in results}
            encoded |= measure(cells, encoded)
            for name in derived:
                keys = tf.constant(cells.key(schema[name].sources))
                folds = schema[name].folds(cells, batch, schema.encoding(name))
                encoded[name] = encoder.each(name, keys, folds).numpy()
        return {input_name: encoded[name] for name, input_name in input_names.items()}

    return encode_batch


def _measurer(schema: Schema, names: list[str], compared: list[str]) -> Callable[[Cells, Encoded], Encoded]:
    """Computes the signals of a table's batch, in which each row is a user with one candidate."""
    if not names:
        return lambda cells, encoded: {}

    def values(name: str, cells: Cells, encoded: Encoded) -> np.ndarray:
        column = schema[name]
        if _is_compared_encoded(schema, name):
            return encoded[name]
        if column.raw_dtype == "string":
            keys = id_keys(tf.constant(column.distinct(cells[name]), tf.string)).numpy()
            array = column.spread(cells[name], keys)
        else:
            array = column.request(cells[name])
        return array.reshape(len(array), -1)

    def dtype(name: str) -> str:
        if _is_compared_encoded(schema, name):
            return "int32"
        return "int64" if schema[name].raw_dtype == "string" else "float32"

    def compute(*tensors: tf.Tensor) -> list[tf.Tensor]:
        given = dict(zip(compared, tensors, strict=True))
        return [schema[name].compute(*map(given.get, schema[name].compared(name))) for name in names]

    run = traced(compute, *(tf.TensorSpec([None, None], dtype(name)) for name in compared))

    def measure(cells: Cells, encoded: Encoded) -> Encoded:
        results = run(*(values(name, cells, encoded) for name in compared))
        return {name: result.numpy() for name, result in zip(names, results, strict=True)}

    return measure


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
