"""How a file becomes a model's rows, in the same way for training and for scoring."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from keras_ctr.features import Column
from keras_ctr.tables import Source


@dataclass(frozen=True)
class Recipe:
    """How a file becomes a model's rows. `run.json` stores these fields under their names.

    Attributes:
        label: The label column, or the first of several. With `negatives`, the one that sampling writes.
        item_columns: The other columns that describe the item.
        histories: Each history to build from an event log, with the column that it collects.
        negatives: Negatives for each held-out event, or 0 where the file has labels.
        file_options: Arguments of `Files`.
        other_labels: The labels after the first, each with its task.
        position: The column that is used in training only.
        repeats: Whether users come back to items that they have had.
        joins: The key of each side table.
        behavior: Whether the histories come from a second log, and not from the rows' own clicks.
        action: The column of what the user did, in that log or in one without labels.
        goal: Without labels, the action to predict. The others only fill histories.
        untimed: Whether the log has no times, so that `time` names a column of made-up ones.
        resolution: The milliseconds to which that log rounds its times.
        request: The column that names the list in which a row was shown.
        lists: Each column to build from a row's list, with the column that it collects.
        list_columns: The columns that differ within a list.
    """

    label: str
    task: str = "binary"
    weight: str | None = None
    user: str | None = None
    item: str | None = None
    time: str | None = None
    item_columns: list[str] = field(default_factory=list)
    histories: dict[str, str] = field(default_factory=dict)
    max_history: int = 50
    negatives: int = 0
    seed: int = 0
    file_options: dict[str, Any] = field(default_factory=dict)
    other_labels: dict[str, str] = field(default_factory=dict)
    position: str | None = None
    repeats: bool = False
    joins: list[list[str]] = field(default_factory=list)
    behavior: bool = False
    action: str | None = None
    goal: str | None = None
    untimed: bool = False
    resolution: int = 1
    request: str | None = None
    lists: dict[str, str] = field(default_factory=dict)
    list_columns: list[str] = field(default_factory=list)

    @property
    def is_event_log(self) -> bool:
        """Whether rows are made from events, and not read as they stand."""
        return bool(self.histories or self.negatives or self.lists)

    @property
    def scores_given_items(self) -> bool:
        """Whether the run only orders the items that it is given, and so keeps no catalog."""
        return self.behavior or self.request is not None

    @property
    def counts_clicks(self) -> bool:
        """Whether only the rows with a click enter a history."""
        return self.task == "binary" and not self.negatives and not self.behavior

    @property
    def tasks(self) -> dict[str, str]:
        return {self.label: self.task, **self.other_labels}

    def lacks_clicks(self, log: Source) -> bool:
        """Whether histories are made of clicks, and this log does not say which events were."""
        return self.counts_clicks and not log.has(self.label)


def sample_rows(source: Source, every: int, columns: Mapping[str, Column]) -> pd.DataFrame:
    """Every n-th row in memory, as a model with these columns reads it from `source`."""
    raw = [name for name in columns if not columns[name].sources]
    text = [name for name in raw if columns[name].raw_dtype == "string"]
    batches = source.subset(lambda rows: rows % every == 0).batches(raw)
    return pd.concat([batch.frame(as_written=text) for batch in batches], ignore_index=True)
