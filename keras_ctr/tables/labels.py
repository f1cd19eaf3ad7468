"""Reads label columns batch by batch, and checks what only the whole column shows."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from keras_ctr.tables import Batch
from keras_ctr.tables.cells import matches
from keras_ctr.tables.numbers import NO_NUMBER

Labels: TypeAlias = str | Sequence[str]
Tasks: TypeAlias = str | Mapping[str, str] | None

# A handful of rows with one outcome is someone trying a model out. More is a mistake.
_ROWS_THAT_NEED_BOTH_CLASSES = 10


def by_label(label: Labels, task: Tasks) -> dict[str, Any]:
    """Each label's task, or None where the caller has not stated it."""
    names = [label] if isinstance(label, str) else label
    if not isinstance(names, Sequence) or not 0 < len(names) == len({n for n in names if isinstance(n, str)}):
        raise ValueError(f"Got label={label!r}. Pass a column's name, or a list of different ones.")
    if not isinstance(task, Mapping):
        return dict.fromkeys(names, task)
    if unknown := [name for name in task if name not in names]:
        raise ValueError(f"A task is given for {unknown[0]!r}, but the labels are {list(names)}.")
    return {name: task.get(name) for name in names}


def labels_or_nan(batch: Batch, column: str, task: str) -> np.ndarray:
    """As `Batch.labels`, but an empty cell is NaN."""
    if task == "regression":
        known = ~np.isnan(batch.numbers(column))
    else:
        cells = batch.categories(column)
        known = ~matches(cells.values, NO_NUMBER)[cells.codes]
    labels = np.full(len(batch), np.nan, np.float32)
    if known.any():
        labels[known] = (batch if known.all() else batch.take(np.flatnonzero(known))).labels(column, task)
    return labels


class LabelReader:
    """Reads labels for a task, which is told from the first batch when it is None."""

    def __init__(self, column: str, task: str | None, may_be_missing: bool) -> None:
        if task not in (None, "binary", "regression"):
            raise ValueError(f'task must be "binary" or "regression", but is {task!r}.')
        self._column = column
        self._task = task
        self._read = labels_or_nan if may_be_missing else Batch.labels
        self._rows = self._clicks = 0

    def read(self, batch: Batch) -> np.ndarray:
        """Returns float32 labels of shape `(rows, 1)`."""
        self._task = self._task or self._guess_task(batch)
        labels = self._read(batch, self._column, self._task)
        self._rows += int(np.count_nonzero(~np.isnan(labels)))
        self._clicks += int(np.count_nonzero(labels > 0))
        return labels[:, None]

    def check_classes(self, origin: str) -> None:
        one_class = self._clicks in (0, self._rows)
        if self._task == "binary" and one_class and self._rows >= _ROWS_THAT_NEED_BOTH_CLASSES:
            lacking = "without a click, as ctr.data.sample_negatives does" if self._clicks else "with a click"
            raise ValueError(
                f"Column {self._column!r} is the label, but it is {int(self._clicks > 0)} in all "
                f"{self._rows:,} rows of {origin}. That is only one class, and a model needs both.\n"
                f"Add rows {lacking}, or check that this column is the label."
            )

    def _guess_task(self, batch: Batch) -> str:
        """Regression only if plainly so, because a stray value among clicks must be refused."""
        numbers = batch.label_numbers(self._column)
        numbers = numbers[~np.isnan(numbers)]
        if set(np.unique(numbers)) == {-1, 1}:
            warnings.warn(
                f'The label {self._column!r} is -1/1, and is read as 0/1. Pass task="regression" to '
                'make_dataset to keep it as it is, or task="binary" and this warning goes.',
                stacklevel=2,
            )
        if len(np.unique(numbers)) <= 3 or np.isin(numbers, (-1, 0, 1)).mean() >= 0.5:
            return "binary"
        warnings.warn(
            f"The label {self._column!r} runs from {numbers.min():g} to {numbers.max():g}, so it is read "
            'as a number to predict. That needs a model built with task="regression". Pass task="regression" '
            "to make_dataset too, and this warning goes.",
            stacklevel=2,
        )
        return "regression"
