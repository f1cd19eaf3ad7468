"""Warns of columns that a model can learn nothing from, and refuses ids that have lost digits."""

import warnings

import numpy as np
import pyarrow.compute as pc

from keras_ctr.tables import Batch, Source
from keras_ctr.tables.cells import matches

_MIN_ROWS = 20  # In fewer rows, a column is unique by chance.
_MIN_LONG_IDS = 5


def warn_of_unique_columns(source: Source, sample: Batch, names: list[str]) -> None:
    """Warns of those columns in which no value of the first rows, `sample`, comes twice in the table."""
    values = {name: sample.categories(name).values for name in names} if len(sample) >= _MIN_ROWS else {}
    seen = {name: 0 for name in values if len(values[name]) == len(sample)}
    for batch in source.batches(seen) if seen else ():
        for name in seen:
            cells = batch.categories(name)
            seen[name] += int(np.asarray(pc.is_in(cells.values, values[name]))[cells.codes].sum())
        if not (seen := {name: count for name, count in seen.items() if count <= len(sample)}):
            return
    for name in seen:
        _warn(
            f"Column {name!r} is unique in every row, like a row number, so it teaches nothing. Exclude it."
        )


def warn_of_empty_column(name: str) -> None:
    _warn(f"Column {name!r} is empty in every row, so it teaches nothing. Exclude it.")


def refuse_rounded_ids(sample: Batch, name: str) -> None:
    """A spreadsheet keeps 15 digits of a number. Shown in full, a long id then ends in zeros."""
    ids = sample.ids(name)
    long = matches(ids.values, r"^[1-9]\d{16,}$")
    if long.sum() < _MIN_LONG_IDS or not matches(ids.values, r"^\d{15}0+$")[long].all():
        return
    if matches(ids.values, r"^\d{14}[1-9]")[long].any():  # Or else they are round by design, as times may be.
        row = int(long[ids.codes].argmax())
        raise ValueError(
            f"Column {name!r} holds ids such as {ids.values[ids.codes[row]]} in {sample.where(row)}, all of "
            "which end in zeros after 15 digits.\nA spreadsheet has rounded them, so different ids have "
            "merged. Export the column again, as text."
        )


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=5)
