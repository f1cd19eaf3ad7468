"""The pieces of an explanation, before they get the values of a table's rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Slot(NamedTuple):
    """One place that attention can fall on: a field, or an event of a history (1 is the latest)."""

    column: str
    events_ago: int | None = None


@dataclass
class Terms:
    """The N lines that one layer, or one head of it, adds to each row's explanation.

    Attributes:
        kind: As in the `kind` column of `explain`.
        slots: What each line is about. A bias is about nothing.
        other_slots: The second member of each line, for pairs, self-attention and candidates.
        weight: `(rows, N)` attention weights.
        contribution: `(rows, N)` shares of the logit, if the logit is a sum of such shares.
        task: The label that a gate serves.
    """

    kind: str
    layer: str
    slots: list[Slot] | None = None
    other_slots: list[Slot] | None = None
    head: int | None = None
    weight: np.ndarray | None = None
    contribution: np.ndarray | None = None
    task: str | None = None

    @property
    def strength(self) -> np.ndarray:
        """What lines are ranked by. DIN's weights can be negative, and count no less for it."""
        values = self.weight if self.contribution is None else self.contribution
        assert values is not None
        return np.abs(values)
