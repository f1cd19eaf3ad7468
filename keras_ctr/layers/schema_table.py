"""The base of the layers that hold a vector for every value of a schema."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import chain
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_ctr._cpu import switch
from keras_ctr._cpu.events import events_of
from keras_ctr.features import Schema
from keras_ctr.features.base import UNKNOWN_INDEX, digest
from keras_ctr.layers._replicas import replicas_reading
from keras_ctr.layers.common import Shape, Tensor, non_negative
from keras_ctr.layers.schema_layer import SchemaLayer
from keras_ctr.layers.table_rows import gather
from keras_ctr.layers.weight_options import Initializer, Regularizer, WeightOptions, l2_or

_FINGERPRINT = "schema_fingerprint"


def offsets_of(schema: Schema) -> dict[str, int]:
    """The first row of each column in a table. A history has its target's."""
    starts = np.cumsum([0] + [schema.outline(field).size for field in schema.fields]).tolist()
    of_field = dict(zip(schema.fields, starts, strict=False))
    return {column: of_field[kind.owner(column)] for column, kind in schema.items()}


def row_count(schema: Schema) -> int:
    return sum(schema.outline(name).size for name in schema.fields)


def ramps_of(schema: Schema) -> list[np.ndarray]:
    """The runs of a table's rows that stand for neighbouring amounts."""
    offsets = offsets_of(schema)
    return [offsets[c] + np.array(ramp, "int32") for c in schema.fields for ramp in schema.outline(c).ramps()]


class SchemaTable(WeightOptions, SchemaLayer):
    """One table for all columns, each at its own offset, so that one gather reads a batch's fields."""

    def __init__(
        self,
        schema: Schema,
        width: int,
        initializer: Initializer,
        regularizer: Regularizer,
        l2: float,
        minibatch_l2: float,
        bend_l2: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(schema, **kwargs)
        self.l2 = non_negative("l2", l2)
        self.minibatch_l2 = non_negative("minibatch_l2", minibatch_l2)
        self.bend_l2 = non_negative("bend_l2", bend_l2)
        self._width = width
        self._keep_options(embeddings_initializer=initializer, embeddings_regularizer=regularizer)
        self._input_names = tuple(schema.input_name(column) for column in schema)
        self._row_count = row_count(schema)

    def build(self, input_shape: Any = None) -> None:
        self.embeddings = self.add_weight(
            name="embeddings",
            shape=(self._row_count, self._width),
            initializer=self._initial_table,
            regularizer=l2_or(self.l2, self.embeddings_regularizer, "embeddings_regularizer"),
            autocast=False,
        )
        if self.minibatch_l2:
            self._inverse_counts = self.add_weight(
                name="inverse_counts",
                shape=(self._row_count,),
                initializer=self._initial_inverse_counts,
                trainable=False,
                autocast=False,
            )

    def _initial_table(self, shape: Shape, dtype: str) -> Tensor:
        """Missing and unknown start at zero, so that they add no noise if training never meets them."""
        keep = np.ones((self._row_count, 1), dtype="float32")
        for column, offset in offsets_of(self.schema).items():
            keep[[offset + row for row in self.schema.outline(column).zero_rows]] = 0
        ramps = ramps_of(self.schema)
        table = keras.initializers.get(self.embeddings_initializer)(shape, dtype=dtype) * ops.cast(
            keep, dtype
        )
        return _straightened(table, ramps, *self._ends(table, ramps)) if ramps else table

    def _ends(self, table: Tensor, ramps: list[np.ndarray]) -> tuple[Tensor, Tensor]:
        """The first vector of each run of rows, and the last."""
        return tuple(ops.take(table, np.array([ramp[end] for ramp in ramps]), axis=0) for end in (0, -1))

    def _initial_inverse_counts(self, shape: Shape, dtype: str) -> Tensor:
        inverses = [self.schema.outline(field).inverse_counts(field) for field in self.schema.fields]
        return ops.cast(np.concatenate(inverses, dtype="float32"), dtype)

    def _check_inputs(self, inputs: Any) -> None:
        given = list(inputs) if isinstance(inputs, Mapping) else []
        for column, name in zip(self.schema, self._input_names, strict=True):
            if name not in given:
                raise ValueError(
                    f"{type(self).__name__} takes the dict of encoded inputs, and column {column!r} is not "
                    f"in it as {name!r}. Pass `schema.inputs()`, or a batch encoded with this same schema."
                )

    def _look_up(
        self, inputs: Mapping[str, Tensor], training: bool | None = False, pool_histories: bool = False
    ) -> dict[str, Tensor]:
        """The vectors of those columns that are in `inputs`."""
        schema, offsets = self.schema, offsets_of(self.schema)
        encoded = {
            c: inputs[name] for c, name in zip(schema, self._input_names, strict=True) if name in inputs
        }
        singles = {column: encoded[column] for column in encoded if not schema[column].list_shape()}
        vectors, rows_read = self._read_singles(singles, bool(training)) if singles else ({}, [])

        by_mask: dict[str, list[str]] = {}
        for column in (column for column in encoded if column not in singles):
            sequence = schema[column].sequence
            first = schema.sequences[sequence][0] if sequence else column
            # In `rank`, the events' matches with a candidate come apart from the user's histories.
            by_mask.setdefault(first if first in encoded else column, []).append(column)
        for first, columns in by_mask.items():
            events = events_of(encoded[first], ops.not_equal(encoded[first], 0))
            rows = ops.stack([events.pack(ops.cast(encoded[c], "int32")) + offsets[c] for c in columns], -1)
            read = self._read(rows)
            if pool_histories or not schema[first].sequence:
                parts = [events.mean(part) for part in ops.unstack(read, axis=-2)]
            else:
                parts = events.unpack_columns(read)
            vectors.update(zip(columns, parts, strict=True))
            rows_read.append(rows)

        if training and self.trainable and encoded:
            self._add_penalties(rows_read, ops.shape(next(iter(encoded.values())))[0])
        return {column: vectors[column] for column in encoded}

    def _read_singles(
        self, encoded: Mapping[str, Tensor], training: bool
    ) -> tuple[dict[str, Tensor], list[Tensor]]:
        """Single-valued columns' vectors, and the rows read. Columns that embed alike share their ops."""
        offsets, alike = offsets_of(self.schema), defaultdict(list)
        totals: dict[tuple[str, ...], Tensor] = {}  # by group of columns
        listed = {}
        for column in encoded:
            encoding = self.schema.outline(column)
            if encoding.dense:
                table = self._read(offsets[column] + np.arange(encoding.size, dtype="int32"))
                totals[column,] = ops.expand_dims(
                    ops.matmul(ops.cast(encoded[column], table.dtype), table), 0
                )
            else:
                alike[encoding.rows, encoding.dtype, encoding.fractional].append(column)
        for (rows_of, dtype, fractional), columns in alike.items():
            rows, weights = rows_of(ops.stack([ops.cast(encoded[c], dtype) for c in columns]), training)
            starts = np.array([[offsets[column]] for column in columns], dtype="int32")
            if fractional:
                sizes = [self.schema.outline(column).size for column in columns]
                totals[tuple(columns)] = self._interpolate(rows, starts, sizes)
            else:
                listed[tuple(columns)] = ops.cast(rows, "int32") + starts, weights
        rows_read = [ops.concatenate([rows for rows, _ in listed.values()])] if listed else []
        for read in map(self._read, rows_read):  # (columns, batch, dim)
            ends = np.cumsum(list(map(len, listed))).tolist()
            parts = ops.split(read, ends[:-1]) if len(listed) > 1 else [read]
            for (names, (_, weights)), part in zip(listed.items(), parts, strict=True):
                totals[names] = (
                    part if weights is None else part * ops.cast(ops.expand_dims(weights, -1), part.dtype)
                )
        vectors = (zip(names, ops.unstack(total), strict=True) for names, total in totals.items())
        return dict(chain.from_iterable(vectors)), rows_read

    def _interpolate(self, positions: Tensor, starts: np.ndarray, sizes: list[int]) -> Tensor:
        """Weighs all of a column's few rows, which is faster than reading two for each row of the batch."""
        if len(positions.shape) == 2:
            positions = ops.expand_dims(positions, 1)  # (columns, terms, batch)
        knots = np.arange(max(sizes), dtype="int32")
        tables = self._read(starts + np.minimum(knots, np.array(sizes, "int32")[:, None] - 1))
        distances = ops.abs(ops.expand_dims(positions, 1) - knots[:, None, None].astype("float32"))
        shares = ops.sum(ops.relu(1 - distances), axis=2)  # (columns, knots, batch)
        return ops.einsum("ckb,ckd->cbd", ops.cast(shares, tables.dtype), tables)

    def _read(self, rows: Tensor) -> Tensor:
        return ops.cast(gather(self.embeddings, rows), self.compute_dtype)

    def _add_penalties(self, rows_read: list[Tensor], batch_size: Tensor) -> None:
        if self.minibatch_l2 and rows_read:
            self.add_loss(
                self.minibatch_l2 * self._minibatch_penalty(rows_read) / ops.cast(batch_size, "float32")
            )
        if self.bend_l2 and (ramps := [ramp for ramp in ramps_of(self.schema) if len(ramp) > 2]):
            self.add_loss(self.bend_l2 * self._bends(ramps) / ops.cast(batch_size, "float32"))

    def _bends(self, ramps: list[np.ndarray]) -> Tensor:
        """The integral of each curve's squared second derivative, with its knots spread from 0 to 1."""
        knots = gather(self.embeddings, np.concatenate(ramps))
        bends = ops.square(knots[:-2] - 2 * knots[1:-1] + knots[2:])
        # The zeros are for the bends that would span two curves.
        scales = [np.pad(np.full(len(ramp) - 2, (len(ramp) - 1) ** 3), (0, 2)) for ramp in ramps]
        return ops.sum(bends * np.concatenate(scales, dtype="float32")[:-2, None])

    def _minibatch_penalty(self, rows_read: list[Tensor]) -> Tensor:
        """`sum_j |w_j|^2 / n_j` over the distinct rows j."""
        rows = ops.concatenate([ops.reshape(rows, (-1,)) for rows in rows_read])
        if switch.use_cpu_path():
            import tensorflow as tf

            rows, is_first = tf.unique(rows).y, 1.0
        else:
            rows = ops.sort(rows)
            is_first = ops.cast(
                ops.not_equal(rows, ops.pad(rows[:-1], [[1, 0]], constant_values=-1)), "float32"
            )
        squares = ops.sum(ops.square(gather(self.embeddings, rows)), axis=1)
        return ops.sum(is_first * gather(self._inverse_counts, rows) * squares / replicas_reading(rows))

    def copy_rows(self, old: "SchemaTable", new_as_unknown: bool = False) -> list[str]:
        """Copy the rows of the columns that both have. Returns those whose rows could not be matched."""
        table, old_table = np.array(self.embeddings.numpy()), old.embeddings.numpy()
        offsets, old_offsets = offsets_of(self.schema), offsets_of(old.schema)
        unmatched = []
        for column in (field for field in self.schema.fields if field in old.schema.fields):
            rows = self.schema.encoding(column).matching_rows(old.schema.encoding(column))
            if rows is None or self.schema[column].sources != old.schema[column].sources:
                unmatched.append(column)
            else:
                if new_as_unknown and UNKNOWN_INDEX in (encoding := self.schema.encoding(column)).zero_rows:
                    table[offsets[column] :][: encoding.size] = old_table[old_offsets[column] + UNKNOWN_INDEX]
                table[offsets[column] + rows[:, 0]] = old_table[old_offsets[column] + rows[:, 1]]
        self.embeddings.assign(table)
        return unmatched

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "l2": self.l2,
            "minibatch_l2": self.minibatch_l2,
            "bend_l2": self.bend_l2,
        }

    def save_own_variables(self, store: Any) -> None:
        # `load_weights` reads no assets, so the weights themselves must say which schema they are for.
        super().save_own_variables(store)
        store[_FINGERPRINT] = self._fingerprint()

    def load_own_variables(self, store: Any) -> None:
        variables = {key: store[key] for key in store.keys()}  # noqa: SIM118 - Keras's store is no dict
        if not np.array_equal(variables.pop(_FINGERPRINT, self._fingerprint()), self._fingerprint()):
            raise ValueError(
                "These weights were trained with another schema, so their rows stand for other values. "
                "Load the file with keras.models.load_model, and copy its weights with keras_ctr.warm_start."
            )
        # The counts come last and follow from the schema, so a file fits with and without the penalty.
        if self.minibatch_l2:
            variables.setdefault(str(len(self.weights) - 1), self._inverse_counts.numpy())
        else:
            variables.pop(str(len(self.weights)), None)
        super().load_own_variables(variables)

    def _fingerprint(self) -> np.ndarray:
        return np.frombuffer(digest(self._input_names).encode(), "uint8")


def _straightened(table: Tensor, ramps: list[np.ndarray], firsts: Tensor, lasts: Tensor) -> Tensor:
    """Puts each run of rows on the line between its first vector and its last."""
    runs = np.repeat(np.arange(len(ramps)), list(map(len, ramps)))
    share = ops.cast(np.concatenate([np.linspace(0, 1, len(ramp)) for ramp in ramps])[:, None], table.dtype)
    line = (1 - share) * ops.take(firsts, runs, axis=0) + share * ops.take(lasts, runs, axis=0)
    return ops.scatter_update(table, np.concatenate(ramps)[:, None], line)
