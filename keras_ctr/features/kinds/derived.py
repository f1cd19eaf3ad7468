"""What the kinds share that the encoder computes from other columns."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_ctr.features.base import Column, Columns, unknown_column

MAX_SOURCES = 3
DEFAULT_MAX_KEYS = 1_000_000


@dataclass(frozen=True)
class Derived(Column):
    """A column that no table or request holds. Its encoder takes its sources' `(keys, folds)`."""

    columns: str | Sequence[str]

    def __post_init__(self) -> None:
        names = [self.columns] if isinstance(self.columns, str) else self.columns
        are_names = isinstance(names, Sequence) and all(isinstance(name, str) for name in names)
        if not are_names or not 1 <= len(set(names)) == len(names) <= MAX_SOURCES:
            raise ValueError(
                f"{type(self).__name__} got columns={self.columns!r}. Pass a list of 1 to {MAX_SOURCES} "
                "different column names, such as ['user', 'item']."
            )
        object.__setattr__(self, "columns", tuple(names))

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(self.columns)

    def check(self, name: str, columns: Columns) -> None:
        for source in self.sources:
            if source not in columns:
                raise ValueError(
                    f"Column {name!r} is derived from {source!r}, which is not in the schema. "
                    + unknown_column(source, (other for other in columns if other != name))
                )
            if not columns[source].is_scalar or columns[source].sources:
                raise ValueError(
                    f"Column {name!r} is derived from {source!r}, which is {type(columns[source]).__name__}. "
                    f"A {type(self).__name__} takes Categorical and Numeric columns."
                )

    def needs(self, name: str, columns: Columns) -> list[str]:
        return list(self.sources)

    def read(self, batch: Any, name: str, columns: Columns) -> dict[str, Any]:
        """Only `explain` reads a derived column by its own name: as its sources' values side by side."""
        shown = [columns[s].shown(columns[s].read(batch, s, columns)[s]) for s in self.sources]
        return {name: np.hstack(shown, dtype=object)}

    def shown(self, cells: np.ndarray) -> np.ndarray:
        return (
            cells
            if len(self.sources) == 1
            else np.array([[" & ".join(map(str, row))] for row in cells], object)
        )


def stored(value: Any) -> Any:
    """An array as its bytes, which are smaller than its digits and far quicker to read."""
    if not isinstance(value, np.ndarray):
        return value
    return {"dtype": value.dtype.str, "base64": base64.b64encode(value.data).decode()}


def loaded(value: Any) -> Any:
    return (
        np.frombuffer(base64.b64decode(value["base64"]), value["dtype"]) if isinstance(value, dict) else value
    )
