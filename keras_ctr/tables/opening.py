"""From whatever a user calls a table to a `Source`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import pandas as pd
import pyarrow as pa

from keras_ctr.tables.files import Files, PathLike
from keras_ctr.tables.memory import DatasetSource, FrameSource, frame_of_arrays
from keras_ctr.tables.source import Source

if TYPE_CHECKING:
    from typing import Protocol

    class _Dataset(Protocol):
        element_spec: Any


Table: TypeAlias = Union[pd.DataFrame, Mapping[str, Any], PathLike, Sequence[PathLike], Source, "_Dataset"]


def open_table(table: Table) -> Source:
    """Opens a DataFrame, a dict of arrays, paths or globs of files, or a `tf.data.Dataset`."""
    if isinstance(table, Source):
        return table
    if isinstance(table, pd.DataFrame):
        return FrameSource(table)
    if isinstance(table, Mapping):
        return FrameSource(frame_of_arrays(table), "the table")
    if isinstance(table, (str, os.PathLike)):
        return Files(table)
    if isinstance(table, (list, tuple)) and all(isinstance(path, (str, os.PathLike)) for path in table):
        return Files(table)
    if hasattr(table, "element_spec"):
        return DatasetSource(table)
    if hasattr(table, "__arrow_c_stream__") and not isinstance(table, pd.Series):  # Arrow, Polars.
        return FrameSource(pa.table(table).to_pandas(types_mapper=pd.ArrowDtype), "the table")
    raise TypeError(
        "Expected a table: a DataFrame, a dict of columns, a path or glob of CSV or Parquet files, or a "
        f"tf.data.Dataset. Got {type(table).__name__}. For a list of rows, pass pandas.DataFrame(rows)."
    )
