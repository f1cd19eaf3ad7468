"""Writes rows with their scores, as CSV that is safe to open in a spreadsheet or as Parquet."""

import contextlib
import io
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from keras_ctr._common.atomic import replacing
from keras_ctr._common.messages import say
from keras_ctr.tables import Batch, Source
from keras_ctr.tables.source import unused_name

# A spreadsheet runs a cell that starts so, unless it is a plain number such as -1.
_FORMULA = re.compile(r"(?![-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\Z)(\s*[-=+@]|[\t\r])")
Scores = dict[str, np.ndarray]
_Parts = Iterator[tuple[Batch, Scores]]


def write_scores(source: Source, columns: list[str], scores: Scores, out: Path | None) -> None:
    """Streams `columns` of the source, then the scores. A file appears whole or not at all."""
    parts = _with_scores(source, columns, {unused_name(name, columns): scores[name] for name in scores})
    if out is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        _write_csv(parts, columns, sys.stdout)
        return
    with replacing(out) as partial:
        if out.suffix.lower() == ".parquet":
            _write_parquet(parts, columns, partial)
        else:
            with partial.open("w", encoding="utf-8", newline="") as file:
                _write_csv(parts, columns, file)


def _with_scores(source: Source, columns: list[str], scores: Scores) -> _Parts:
    start = 0
    for batch in source.batches(columns or source.columns[:1]):
        yield batch, {name: values[start : start + len(batch)] for name, values in scores.items()}
        start += len(batch)


def _write_parquet(parts: _Parts, columns: list[str], path: Path) -> None:
    with contextlib.ExitStack() as stack:
        writer = None
        for batch, scores in parts:
            table = pa.table({**{column: batch.cells[column] for column in columns}, **scores})
            writer = writer or stack.enter_context(pyarrow.parquet.ParquetWriter(path, table.schema))
            writer.write_table(table.cast(writer.schema))


def _write_csv(parts: _Parts, columns: list[str], file: Any) -> None:
    changed = 0
    for number, (batch, scores) in enumerate(parts):
        frame = batch.frame(columns)
        for column in columns:
            if not pd.api.types.is_numeric_dtype(frame[column]):
                text = frame[column].astype(object).map(_as_text, na_action="ignore")
                frame[column] = text.map(_as_no_formula, na_action="ignore")
                changed += int(np.sum((frame[column] != text) & text.notna()))
        header = not number and [_as_no_formula(column) for column in (*columns, *scores)]
        # With this line end, a cell that holds either of its characters is quoted.
        frame.assign(**scores).to_csv(file, index=False, header=header, lineterminator="\r\n")
    if changed:
        say(
            f"{changed:,} cell(s) got a leading apostrophe, so that a spreadsheet does not run them as "
            "formulas. A .parquet file keeps them as they are."
        )


def _as_text(cell: object) -> str:
    if isinstance(cell, np.ndarray | list):
        cell = "|".join("" if item is None else str(item) for item in cell)
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def _as_no_formula(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text
