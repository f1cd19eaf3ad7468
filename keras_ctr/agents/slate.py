"""What was shown for one request, in a form that can wait in a queue for its feedback."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from keras_ctr._common.checks import check_format

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Slate:
    """The answer to one request. Slates with one id are equal.

    Attributes:
        id: Names the slate to the agent that made it.
        items: The chosen rows of the candidates, in the order to show them, with every column and the index.
        probabilities: For each item, the chance that the agent would show it in its slot. Log these for
            `evaluation.off_policy`. None in a slate that was stored without them.

    Examples:
        >>> slate = Slate("7-c0ffee", pd.DataFrame({"item_id": ["a", "b"]}, index=[4, 1]))
        >>> Slate.from_json(slate.to_json()).items
          item_id
        4       a
        1       b
    """

    id: str
    items: pd.DataFrame = field(compare=False)
    probabilities: tuple[float, ...] | None = field(default=None, compare=False)

    def to_json(self) -> str:
        """Strict JSON: NaN and infinities become `null`, and objects that JSON lacks become their text."""
        # pandas's own writer rounds floats to 15 digits and cannot read back ids beyond int64.
        columns = [
            {"name": _plain(name), "dtype": str(column.dtype), "values": _plain(column.tolist())}
            for name, column in self.items.items()
        ]
        record = {"id": self.id, "index": _plain(self.items.index.tolist()), "columns": columns}
        return json.dumps({"format_version": FORMAT_VERSION, **record, "probabilities": self.probabilities})

    @classmethod
    def from_json(cls, text: str | bytes) -> "Slate":
        """Read what `to_json` wrote."""
        try:
            record = json.loads(text)
            version = int(record["format_version"])
            if version <= FORMAT_VERSION:
                columns = {c["name"]: pd.Series(c["values"], dtype=c["dtype"]) for c in record["columns"]}
                items, chances = pd.DataFrame(columns).set_axis(record["index"]), record.get("probabilities")
                slate = cls(str(record["id"]), items, None if chances is None else tuple(map(float, chances)))
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(
                f"This is not a stored slate ({error!r}). Pass the whole text that Slate.to_json returned."
            ) from error
        check_format("This slate", version, FORMAT_VERSION)
        return slate


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(entry) for entry in value]
    if isinstance(value, Mapping):
        return {str(key): _plain(entry) for key, entry in value.items()}
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if pd.isna(value) or (isinstance(value, float) and math.isinf(value)):
        return None
    return value if isinstance(value, str | int | float) else str(value)
