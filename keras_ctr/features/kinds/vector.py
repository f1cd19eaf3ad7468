"""A fixed number of floats a row, such as another model's embedding of a text or an image."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_ctr.features.base import Column, Columns, Encode, Encoding, Tensor, digest
from keras_ctr.features.quantiles import MISSING_NUMBER, as_float32

_USUAL_SIZE = 512
_LIMIT = 10.0  # keeps products of embeddings within float16


@dataclass(frozen=True)
class Centred(Encoding):
    """Encodes `x` as `(x - center) / spread`, and then whether it is missing. Lengths are then about 1."""

    center: tuple[float, ...]
    spread: float

    dtype, dense = "float32", True

    @property
    def size(self) -> int:
        return len(self.center) + 1

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return (self.size,)

    @property
    def zero_rows(self) -> tuple[int, ...]:  # type: ignore[override]
        return (self.size - 1,)

    @property
    def fingerprint(self) -> str:
        return digest(["vector", self.center, self.spread])

    def encoder(self, lookup: Callable[..., Encode]) -> Encode:
        import tensorflow as tf

        def encode(vectors: Tensor) -> Tensor:
            size, given = len(self.center), tf.shape(vectors)[1]
            rule = f"A vector must hold {size} numbers, as in training, but holds"
            check = tf.debugging.Assert(tf.equal(given, size) | tf.equal(given, 0), [rule, given])
            with tf.control_dependencies([check]):
                vectors = tf.pad(vectors, [[0, 0], [0, size - given]], constant_values=MISSING_NUMBER)
            present = tf.reduce_all(tf.abs(vectors) < MISSING_NUMBER, axis=1, keepdims=True)
            scaled = tf.clip_by_value((vectors - self.center) / self.spread, -_LIMIT, _LIMIT)
            encoded = tf.concat([tf.where(present, scaled, 0.0), tf.cast(~present, tf.float32)], axis=1)
            return tf.ensure_shape(encoded, [None, self.size])

        return encode


@dataclass(frozen=True)
class Vector(Column):
    """The same number of floats in each row. Its embedding is a learned projection of the centred vector.

    An item that training never saw is then still placed by its text or its picture. Cells are lists, arrays,
    or text such as `[0.25, -1]`. A vector with a missing element is missing, which has its own embedding.

    Examples:
        >>> from keras_ctr import Schema
        >>> Schema({"title": Vector()}).adapt({"title": [[0.5, 1], [0, 2]]}).summary().splitlines()[-1]
        'title   vector  2 numbers'
    """

    kind, raw_dtype = "vector", "float32"
    is_list, value_shape = True, (None,)

    def learner(self, name: str, columns: Columns, known: Encoding | None, label: str | None) -> Any:
        return None if known else _Moments(name)

    def load_encoding(self, record: dict[str, Any]) -> Encoding:
        return Centred(tuple(record["center"]), record["spread"])

    def describe(self, encoding: Encoding) -> str:
        return f"{encoding.size - 1} numbers"

    def cell_size(self) -> int:
        return _USUAL_SIZE

    def read(self, batch: Any, name: str, columns: Columns) -> dict[str, Any]:
        vectors = as_float32(batch.vectors(name))
        if hasattr(columns, "is_adapted") and columns.is_adapted(name):
            _check_size(name, vectors, columns.outline(name).size - 1, batch)  # type: ignore[attr-defined]
        return {name: vectors}

    def plain(self, batch: Any, name: str) -> Any:
        import pyarrow as pa

        vectors = as_float32(batch.vectors(name))
        return pa.LargeListArray.from_arrays(np.arange(len(vectors) + 1) * vectors.shape[1], vectors.ravel())

    def distinct(self, cells: np.ndarray) -> np.ndarray:
        return cells

    def request(self, cells: np.ndarray) -> np.ndarray:
        return np.nan_to_num(cells, nan=MISSING_NUMBER)

    def shown(self, cells: np.ndarray) -> np.ndarray:
        return np.array(
            [[np.array2string(row, precision=3, threshold=4, edgeitems=2)] for row in cells], object
        )

    def examples(self, encoding: Centred) -> list[Any]:
        center = np.array(encoding.center)
        return [*((center + encoding.spread * step).tolist() for step in (0.0, 0.1, -1.0)), []]


class _Moments:
    def __init__(self, name: str) -> None:
        self._name, self._rows, self._squares = name, 0, 0.0
        self._sums = np.zeros(0)

    def add(self, cells: Mapping[str, np.ndarray], batch: Any) -> None:
        vectors = cells[self._name]
        _check_size(self._name, vectors, len(self._sums) or vectors.shape[1], batch)
        if vectors.size:
            whole = vectors[~np.isnan(vectors).any(axis=1)].astype(np.float64)
            self._rows, self._squares = self._rows + len(whole), self._squares + float(np.sum(whole**2))
            self._sums = whole.sum(axis=0) + (self._sums if len(self._sums) else 0)

    def result(self) -> Centred:
        if not self._rows:
            raise ValueError(f"Column {self._name!r} holds no whole vector in any row. Leave it out.")
        center = self._sums / self._rows
        spread = max(float(self._squares / self._rows - center @ center), 0) ** 0.5
        # In float32, so that the order of the rows changes no fingerprint.
        return Centred(tuple(center.astype(np.float32).tolist()), float(np.float32(spread)) or 1.0)


def _check_size(name: str, vectors: np.ndarray, size: int, batch: Any) -> None:
    if vectors.shape[1] not in (0, size):
        row = int(np.isnan(vectors).all(axis=1).argmin())
        raise ValueError(
            f"Column {name!r} holds vectors of {size} numbers, but {batch.where(row)} holds "
            f"{vectors.shape[1]}. Make them all with the same model."
        )
