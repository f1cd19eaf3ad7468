"""Stores an export's embedding tables in fewer bits."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import get_args

import keras
import numpy as np
import tensorflow as tf

from keras_ctr import _compat
from keras_ctr._common.messages import option, say
from keras_ctr.export.samples import Sample
from keras_ctr.features import Schema
from keras_ctr.features.base import FIRST_VALUE_INDEX
from keras_ctr.features.encoder import encode
from keras_ctr.layers import FeatureEmbedding
from keras_ctr.layers.table_rows import reading_from
from keras_ctr.options import Tables

_MEASURED_ROWS = 1_000


class SmallTables:
    """Rounded copies of a model's tables. The model's own weights stay as they are."""

    def __init__(self, model: keras.Model, tables: str) -> None:
        if tables not in get_args(Tables):
            raise ValueError(f"{option('tables')} got {tables!r}. Pass one of {', '.join(get_args(Tables))}.")
        self._model, self._name = model, tables
        self._readers = {
            id(layer.embeddings): _ROUNDINGS[tables](layer.embeddings.numpy())
            for layer in _compat.all_layers(model)
            if isinstance(layer, FeatureEmbedding) and tables != "float32"
        }

    def in_use(self) -> AbstractContextManager[None]:
        return reading_from(self._readers)

    def record(self, sample: Sample, schema: Schema) -> dict[str, object]:
        """The type, and how far it moves the scores of rows whose ids are drawn from the vocabularies."""
        if not self._readers:
            return {}
        inputs = _with_random_ids(sample, schema)
        exact = np.array(keras.tree.flatten(self._model(inputs, training=False)), np.float32)
        with self.in_use():
            changes = np.abs(np.array(keras.tree.flatten(self._model(inputs, training=False))) - exact)
        mean, most = float(changes.mean()), float(changes.max())
        say(
            f"On {_MEASURED_ROWS:,} rows of random ids, {self._name} tables change a score by {mean:.1e} on "
            f"average and by {most:.1e} at most."
        )
        return {"tables": self._name, "score_change": {"mean": mean, "max": most}}


def _as_float16(table: np.ndarray) -> Callable[[tf.Tensor], tf.Tensor]:
    stored = tf.Variable(table.astype(np.float16), trainable=False)
    return lambda rows: tf.cast(tf.gather(stored, rows), tf.float32)


def _as_int8(table: np.ndarray) -> Callable[[tf.Tensor], tf.Tensor]:
    """Each row has its own scale, since rare ids have far smaller embeddings than common ones."""
    scale = np.abs(table).max(axis=1, keepdims=True) / 127
    steps = np.round(table / np.where(scale > 0, scale, 1)).astype(np.int8)
    stored, scales = (tf.Variable(each, trainable=False) for each in (steps, scale))
    return lambda rows: tf.cast(tf.gather(stored, rows), tf.float32) * tf.gather(scales, rows)


_ROUNDINGS = {"float16": _as_float16, "int8": _as_int8}


def _with_random_ids(sample: Sample, schema: Schema) -> dict[str, tf.Tensor]:
    random, encoded, inputs = np.random.default_rng(0), encode(sample.rows, schema), {}
    for column, kind in schema.items():
        name, size = schema.input_name(column), schema.outline(kind.owner(column)).size
        cells = encoded[name][np.arange(_MEASURED_ROWS) % len(sample.rows)]
        if cells.dtype.kind == "i" and size > FIRST_VALUE_INDEX:
            cells = np.where(cells > 0, random.integers(FIRST_VALUE_INDEX, size, cells.shape, cells.dtype), 0)
        inputs[name] = tf.constant(cells)
    return inputs
