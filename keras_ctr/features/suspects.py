"""Warnings about columns that a model should probably not be given."""

import warnings
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from keras_ctr.features.columns import Categorical, Column
from keras_ctr.tables import Batch, Categories
from keras_ctr.tables.cells import matches

# In fewer rows, these patterns arise by chance.
_MIN_ROWS = 20


def warn_of_suspect_columns(
    sample: Batch, kinds: Mapping[str, Column], cells: Mapping[str, Categories], excluded: Iterable[str]
) -> None:
    """Warns of columns that are unique in every row, or that give away an excluded column (the label)."""
    if len(sample) < _MIN_ROWS:
        return
    labels = {name: cells[name] for name in excluded if name in cells and len(cells[name].values) > 1}
    for name, kind in kinds.items():
        if name not in cells:
            continue
        if isinstance(kind, Categorical) and len(cells[name].values) == len(sample):
            _warn(
                f"Column {name!r} is unique in every row of the {len(sample):,} looked at, like a row "
                "number, so a model can learn nothing from it. Exclude it."
            )
            continue
        for label, outcomes in labels.items():
            if _gives_away(cells[name], outcomes):
                _warn(
                    f"Column {name!r} duplicates {label!r}. If that is the label, a model will score "
                    f"perfectly here and fail in use. Exclude {name!r} too, unless it is known beforehand."
                )


def warn_of_rounded_ids(sample: Batch, name: str, cells: Categories) -> None:
    rounded = matches(cells.values, r"^\d(\.\d+)?[eE]\+\d+$")[cells.codes]
    if rounded.any():
        row = int(rounded.argmax())
        _warn(
            f"Column {name!r} holds {cells.values[cells.codes[row]]} in {sample.where(row)}: a spreadsheet "
            "seems to have rounded its ids, which merges them. Export the column again, as text."
        )


def warn_of_empty_column(sample: Batch, name: str) -> None:
    _warn(f"Column {name!r} is empty in all {len(sample):,} rows looked at. Exclude it, or give its kind.")


def warn_of_spaced_lists(name: str) -> None:
    _warn(
        f"Column {name!r} may hold lists separated by spaces, but each cell is read as one category. If they "
        f"are lists, make it MultiValued(' '), or pass --multi-valued {name}=space."
    )


def warn_of_stray_text(sample: Batch, name: str, stray: np.ndarray) -> None:
    row = int(stray.argmax())
    _warn(
        f"Column {name!r} holds whole numbers, but {sample.where(row)} holds "
        f"{str(sample.arrow(name)[row].as_py())[:60]!r}. It is read as categorical. If it is an amount, "
        "correct the cell and make the column numeric."
    )


def _gives_away(column: Categories, label: Categories) -> bool:
    if np.bincount(label.codes).max() < 3:  # Any two columns of distinct values pair up.
        return column.text().equals(label.text())
    # A column that is filled only after a click, such as its time, is as good as the label.
    present = Categories(pa.array(["", "present"]), column.present().astype(np.int32))
    return any(_same_groups(candidate, label) for candidate in (column, present))


def _same_groups(column: Categories, label: Categories) -> bool:
    if len(column.values) != len(label.values):
        return False
    pairs = np.unique(column.codes.astype(np.int64) * len(label.values) + label.codes)
    return len(pairs) == len(label.values) == len(np.unique(column.codes))


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=5)
