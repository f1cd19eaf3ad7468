"""From whatever a user calls a table to a `Source`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import pandas as pd
import pyarrow as pa

from keras_ctr.tables.cells import without_views
from keras_ctr.tables.files import Files, PathLike
from keras_ctr.tables.memory import DatasetSource, FrameSource, frame_of_arrays
from keras_ctr.tables.source import Source


class _Dataset(Protocol):
    element_spec: Any


Table: TypeAlias = pd.DataFrame | Mapping[str, Any] | PathLike | Sequence[PathLike] | Source | _Dataset


def open_table(table: Table) -> Source:
    """Opens a DataFrame, a dict of arrays, paths or globs of files, or a `tf.data.Dataset`."""
    if isinstance(table, Source):
        return table
    if isinstance(table, pd.DataFrame):
        return FrameSource(table)
    if isinstance(table, Mapping):
        return FrameSource(frame_of_arrays(table), "the table")
    paths: Any = table if isinstance(table, list | tuple) else [table]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        return Files(paths)
    if hasattr(table, "element_spec"):
        return DatasetSource(table)
    if hasattr(table, "collect_schema") and hasattr(table, "collect"):  # A Polars LazyFrame.
        return open_table(table.collect())
    if hasattr(table, "__arrow_c_stream__") and not isinstance(table, pd.Series):  # Arrow, Polars.
        rows = pa.table(table)
        if isinstance(table, pa.RecordBatchReader) and not len(rows):
            raise ValueError("The Arrow reader is used up: it gives its rows once. Pass reader.read_all().")
        return FrameSource(without_views(rows).to_pandas(types_mapper=pd.ArrowDtype), "the table")
    raise TypeError(
        "Expected a table: a DataFrame, a dict of columns, a path or glob of CSV or Parquet files, or a "
        f"tf.data.Dataset. Got {type(table).__name__}. For a list of rows, pass pandas.DataFrame(rows)."
    )
