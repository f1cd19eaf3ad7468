"""Encoded columns packed into one int32 matrix for the states and one for the candidates.

A remembered request is then a few small arrays whatever the schema, and a traced call takes few arguments.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from keras_ctr.features import Schema
from keras_ctr.features.encoder import batch_encoder
from keras_ctr.features.roles import split_state_and_candidates
from keras_ctr.tables import Batch


class Layout:
    """Where each column of a schema lies in the packed states and candidates."""

    def __init__(self, schema: Schema, candidate_columns: Iterable[str]) -> None:
        self.schema = schema
        self.state_columns, self.candidate_columns = (
            [column for column in side if not schema[column].sources]
            for side in split_state_and_candidates(schema, candidate_columns)
        )
        # Even a rate of the state alone goes with the candidates, because a row's fold depends on both.
        self._derived = [column for column in schema if schema[column].sources]
        self._state = _Side(schema, self.state_columns)
        self._candidates = _Side(schema, self.candidate_columns + self._derived)
        # For each of the candidates' columns that holds one index, its place and its number of values.
        self.categories = {
            place: schema.outline(column).size
            for column, place in zip(self.candidate_columns, self._candidates.firsts, strict=False)
            if schema.input_spec(column) == ((), "int32")
        }

    def pack(self, states: Batch, candidates: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Encode raw rows, with the encoder that training and serving use. One state may serve them all."""
        packed_states = self._state.pack(states)
        if self._derived and states is not candidates:
            repeated = states.take(np.arange(len(candidates)) % len(states))
            candidates = replace(candidates, cells={**repeated.cells, **candidates.cells})
        return packed_states, self._candidates.pack(candidates)

    def unpack(self, states: tf.Tensor, candidates: tf.Tensor, owners: tf.Tensor) -> dict[str, tf.Tensor]:
        """The network's inputs, a row a candidate. `owners` gives each candidate's row of `states`."""
        return {**self._state.unpack(tf.gather(states, owners)), **self._candidates.unpack(candidates)}

    def codes(self, state: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """A row a candidate, with each column's first encoded number, rounded. The state's come first."""
        of_state = self._state.codes(state).repeat(len(candidates), axis=0)
        return np.hstack([of_state, self._candidates.codes(candidates)])


class _Side:
    """Fixed-width columns come first. Multi-valued ones then take turns, so trailing zeros pad them all."""

    def __init__(self, schema: Schema, columns: Sequence[str]) -> None:
        self._encode = batch_encoder(schema, tuple(columns))
        self._places: dict[str, slice] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._floats, self._lists, self._fixed_width = set(), [], 0
        for column in columns:
            (shape, dtype), name = schema.input_spec(column), schema.input_name(column)
            if None in shape:
                self._lists.append(name)
            else:
                self._shapes[name], start = tuple(filter(None, shape)), self._fixed_width
                self._fixed_width += math.prod(self._shapes[name])
                self._places[name] = slice(start, self._fixed_width)
            if dtype == "float32":
                self._floats.add(name)
        for turn, name in enumerate(self._lists):
            self._places[name] = slice(self._fixed_width + turn, None, len(self._lists))
        self.firsts = [self._places[schema.input_name(column)].start for column in columns]
        self._is_float = [schema.input_name(column) in self._floats for column in columns]

    def codes(self, packed: np.ndarray) -> np.ndarray:
        codes = packed[:, self.firsts]
        codes[:, self._is_float] = codes[:, self._is_float].view(np.float32).clip(-1e6, 1e6).round()
        return codes

    def pack(self, batch: Batch) -> np.ndarray:
        encoded = self._encode(batch)
        longest = max([1, *(encoded[name].shape[1] for name in self._lists)])
        packed = np.zeros((len(batch), self._fixed_width + longest * len(self._lists)), np.int32)
        for name, place in self._places.items():
            if name in self._lists:
                packed[:, place][:, : encoded[name].shape[1]] = encoded[name]
            else:  # A float keeps its bits.
                packed[:, place] = encoded[name].reshape(len(batch), -1).view(np.int32)
        return packed

    def unpack(self, packed: tf.Tensor) -> dict[str, tf.Tensor]:
        inputs = {}
        for name, place in self._places.items():
            values = packed[:, place]
            values = tf.reshape(values, (-1, *self._shapes[name])) if name in self._shapes else values
            inputs[name] = tf.bitcast(values, tf.float32) if name in self._floats else values
        return inputs
