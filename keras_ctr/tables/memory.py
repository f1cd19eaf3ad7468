"""Tables that are Python objects: DataFrames, dicts of arrays and tf.data datasets."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_ctr.tables.batch import FRAME_OPTIONS, Batch
from keras_ctr.tables.cells import to_arrow
from keras_ctr.tables.source import Piece, Source, find_columns, regroup
from keras_ctr.tables.totals import TITLE, count_totals


class FrameSource(Source):
    """A DataFrame. Messages name a row by its index label."""

    def __init__(self, frame: pd.DataFrame, name: str = "the DataFrame") -> None:
        super().__init__(name, frame.columns)
        self._frame = frame
        self._options = dict(frame.attrs.get(FRAME_OPTIONS, {}))
        if _ends_in_totals(frame):  # A file's are left out, but scores must line up with a DataFrame's rows.
            raise ValueError(
                f"Row {frame.index[-1]} of {name} sums up the rows above it, so it is no example. "
                "Drop it, as with frame.iloc[:-1]."
            )

    def to_frame(self, columns: Iterable[str] | None = None) -> pd.DataFrame:
        frame = self._frame
        if columns is not None:
            positions = find_columns(columns, self.columns, self.name)
            frame = frame.iloc[:, list(positions.values())].set_axis(list(positions), axis=1)
        if self.options != frame.attrs.get(FRAME_OPTIONS, {}):
            frame = frame.copy(deep=False)
            frame.attrs = frame.attrs | {FRAME_OPTIONS: self.options}
        return frame

    def _batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        positions = find_columns(columns, self.columns, self.name) if any(self._frame.shape) else {}
        for start in range(0, len(self._frame), rows):
            part = self._frame.iloc[start : start + rows]
            cells = {name: part.iloc[:, at] for name, at in positions.items()}
            yield Batch(cells, part.index, self.name, self._notation)


def _ends_in_totals(frame: pd.DataFrame) -> bool:
    last = [frame.index[-1], *frame.iloc[-1]] if len(frame) > 2 else []
    if not any(isinstance(cell, str) and re.match(TITLE, cell.strip()) for cell in last):
        return False

    def columns(rows: pd.DataFrame) -> list[pa.Array]:
        return [to_arrow(rows.index.to_series()), *(to_arrow(cells) for _, cells in rows.items())]

    with suppress(ValueError):  # A column that cannot be read is reported if it is used.
        return bool(count_totals(columns(frame.iloc[-1:]), lambda _: [columns(frame.iloc[:-1])]))
    return False


class BatchSource(Source):
    """One batch as a table."""

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch.origin, batch.cells)
        self._batch = batch

    def _batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        for start in range(0, len(self._batch), rows):
            yield self._batch.take(np.arange(start, min(start + rows, len(self._batch))))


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
    if array.ndim not in (1, 2):
        advice = "Pass (rows,), or (rows, n) for lists" if array.ndim else f"For one row, pass [{values!r}]"
        raise ValueError(f"Column {name!r} has the shape {array.shape}, not a value for each row. {advice}.")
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
        if int(dataset.cardinality()) == -1:  # tf.data.INFINITE_CARDINALITY
            raise ValueError("The tf.data.Dataset never ends. Remove its repeat(), and pass epochs to fit.")
        super().__init__("the tf.data.Dataset", specs)
        self._dataset = dataset.ragged_batch(4096) if _are_single_rows(list(specs.values())) else dataset

    def _batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        pieces = self._pieces(find_columns(columns, self.columns, self.name))
        return regroup(pieces, rows, self.name, self._notation)

    def _pieces(self, positions: dict[str, int]) -> Iterator[Piece]:
        specs, start = self._dataset.element_spec, 0
        keys = {name: list(specs)[at] for name, at in positions.items()}
        for element in self._dataset:
            cells = {name: _from_tensor(element[key], specs[key]) for name, key in keys.items()}
            rows, *others = set(map(len, cells.values()))
            if others:
                raise ValueError(f"The columns of {self.name} differ in length. Call its ragged_batch(1024).")
            yield cells, np.arange(start, start + rows)
            start += rows


def _are_single_rows(specs: list[Any]) -> bool:
    """In a batch, every column starts with the same number of rows, and lists have a second axis."""
    if any(spec.shape.rank != 1 for spec in specs):
        return any(spec.shape.rank == 0 for spec in specs)
    sizes = {spec.shape[0] for spec in specs} - {None}
    return 1 in sizes or len(sizes) > 1 or any("Sparse" in type(spec).__name__ for spec in specs)


def _from_tensor(tensor: Any, spec: Any = None) -> pa.Array:
    if hasattr(tensor, "row_splits"):
        return pa.LargeListArray.from_arrays(tensor.row_splits.numpy(), _from_tensor(tensor.values))
    if hasattr(tensor, "dense_shape"):  # Sparse, as VarLenFeature parses.
        offsets = np.searchsorted(tensor.indices.numpy()[:, 0], np.arange(int(tensor.dense_shape[0]) + 1))
        return pa.LargeListArray.from_arrays(offsets, _from_tensor(tensor.values))
    array = tensor.numpy()
    values = pa.array(array.ravel(), pa.binary() if array.dtype == object else None)
    if array.ndim == 1 or (spec is not None and spec.shape[1:] == [1]):
        return values
    return pa.LargeListArray.from_arrays(np.arange(len(array) + 1) * int(np.prod(array.shape[1:])), values)
