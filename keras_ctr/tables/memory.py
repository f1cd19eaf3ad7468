"""Tables that are Python objects: DataFrames, dicts of arrays and tf.data datasets."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_ctr.tables.batch import Batch
from keras_ctr.tables.source import Source, find_columns, regroup

_INFINITE_CARDINALITY = -1


class FrameSource(Source):
    """A DataFrame. Messages name a row by its index label."""

    def __init__(self, frame: pd.DataFrame, name: str = "the DataFrame") -> None:
        self._frame = frame
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    @property
    def columns(self) -> list[str]:
        return [str(name) for name in self._frame.columns]

    def to_frame(self, columns: Iterable[str] | None = None) -> pd.DataFrame:
        if columns is None:
            return self._frame
        positions = find_columns(columns, self.columns, self.name)
        return self._frame.iloc[:, list(positions.values())].set_axis(list(positions), axis=1)

    def _batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        if self._frame.shape == (0, 0):
            return
        positions = find_columns(columns, self.columns, self.name)
        whole = {name: self._frame.iloc[:, position] for name, position in positions.items()}
        for start in range(0, len(self._frame), rows):
            part = slice(start, start + rows)
            cells = {name: column.iloc[part] for name, column in whole.items()}
            yield Batch(cells, self._frame.index[part], self.name)


def frame_of_arrays(arrays: Mapping[Any, Any]) -> pd.DataFrame:
    """Makes a DataFrame of a dict of columns. The rows of a matrix become list cells."""
    columns = {name: _column(name, values) for name, values in arrays.items()}
    lengths = {len(column): name for name, column in columns.items()}
    if len(lengths) > 1:
        found = " and ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise ValueError(f"Columns must have the same number of rows, but {found}.")
    return pd.DataFrame(columns)


def _column(name: str, values: Any) -> pd.Series:
    if isinstance(values, (pd.Series, pd.Index, pd.api.extensions.ExtensionArray)):
        return pd.Series(values).reset_index(drop=True)
    if isinstance(values, (list, tuple, range)):
        return pd.Series(values, dtype=object)  # Or a None would turn ids into floats.
    if hasattr(values, "row_splits"):
        return pd.Series(values.to_list(), dtype=object)
    array = np.asarray(values)
    if array.ndim == 0:
        raise ValueError(
            f"Column {name!r} is the single value {values!r}, but a column has a value for each row. "
            f"For one row, pass [{values!r}]."
        )
    if array.ndim > 2:
        raise ValueError(
            f"Column {name!r} has the shape {array.shape}. Pass (rows,), or (rows, n) for lists."
        )
    return pd.Series(array) if array.ndim == 1 else pd.Series(list(array), dtype=object)


class DatasetSource(Source):
    """A finite `tf.data.Dataset` of dicts of raw columns: single rows, or batches of them."""

    def __init__(self, dataset: Any) -> None:
        specs = dataset.element_spec
        if not isinstance(specs, Mapping):
            raise TypeError(
                f"A tf.data.Dataset must yield dicts of raw columns, not {type(specs).__name__}. Put the "
                "label in the dict too. What make_dataset returns is already encoded: pass its table."
            )
        if int(dataset.cardinality()) == _INFINITE_CARDINALITY:
            raise ValueError("The tf.data.Dataset never ends. Remove its repeat(), and pass epochs to fit.")
        single_rows = any(spec.shape.rank == 0 for spec in specs.values())
        self._dataset = dataset.ragged_batch(4096) if single_rows else dataset

    @property
    def name(self) -> str:
        return "the tf.data.Dataset"

    @property
    def columns(self) -> list[str]:
        return list(self._dataset.element_spec)

    def _batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        return regroup(self._pieces(columns), rows, self.name)

    def _pieces(self, columns: list[str]) -> Iterator[tuple[pa.Table, np.ndarray]]:
        header = self.columns
        keys = {name: header[position] for name, position in find_columns(columns, header, self.name).items()}
        start = 0
        for element in self._dataset:
            table = pa.table({name: _from_tensor(element[key]) for name, key in keys.items()})
            yield table, np.arange(start, start + len(table))
            start += len(table)


def _from_tensor(tensor: Any) -> pa.Array:
    if hasattr(tensor, "row_splits"):
        return pa.LargeListArray.from_arrays(tensor.row_splits.numpy(), _from_tensor(tensor.values))
    if hasattr(tensor, "dense_shape"):  # Sparse, as VarLenFeature parses.
        offsets = np.searchsorted(tensor.indices.numpy()[:, 0], np.arange(int(tensor.dense_shape[0]) + 1))
        return pa.LargeListArray.from_arrays(offsets, _from_tensor(tensor.values))
    array = tensor.numpy()
    values = pa.array(array.ravel(), pa.binary() if array.dtype == object else None)
    if array.ndim == 1:
        return values
    return pa.LargeListArray.from_arrays(np.arange(len(array) + 1) * int(np.prod(array.shape[1:])), values)
