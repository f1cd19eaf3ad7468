"""How far each column of a table has moved from the rows that a schema was adapted to."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_ctr.features import Schema
from keras_ctr.tables import Batch

_NOTICEABLE = 0.2


class Drift:
    """A column's drift is the share of its rows that would have to change to look like training's: 0 to 1."""

    def __init__(self, schema: Schema, skipped: str | None = None) -> None:
        self._schema, self._rows = schema, 0
        self._names = [name for name in schema.raw_columns if schema[name].is_scalar and name != skipped]
        self._tallies: dict[str, Any] = {}

    def add(self, batch: Batch, encoded: Mapping[str, np.ndarray]) -> None:
        self._rows += len(batch)
        for name in self._names:
            tally = self._schema.encoding(name).tally(encoded[self._schema.input_name(name)], batch, name)
            if tally is not None:
                self._tallies[name] = self._tallies.get(name, 0) + tally

    def _found(self) -> dict[str, tuple[float, str]]:
        schema = self._schema
        targets = {schema[name].owner(name) for name in schema if schema[name].sequence}
        return {
            name: schema.encoding(name).drift(tally, name in targets) for name, tally in self._tallies.items()
        }

    def figures(self) -> dict[str, float]:
        return {name: figure for name, (figure, _) in self._found().items()}

    def sentences(self) -> list[str]:
        """One for each column that has moved by more than chance would move so many rows."""
        return [
            f"Column {name!r} has drifted from the training rows: {how}."
            for name, (figure, how) in self._found().items()
            if figure > _NOTICEABLE + 2 / self._rows**0.5
        ]
