"""How a file becomes a model's rows, in the same way for training and for scoring."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from keras_ctr.data.event_log import EventLog
from keras_ctr.data.histories import add_history
from keras_ctr.data.negatives import sample_negatives
from keras_ctr.features import Column
from keras_ctr.tables import Source
from keras_ctr.tables.memory import FrameSource
from keras_ctr.tables.source import fold

# Bookkeeping columns. A header is stripped of its spaces, so no file has these names.
TIME, LOG, _ROW, _COUNTS = " time", " log", " row", " counts"
EARLIER = -1


@dataclass(frozen=True)
class Recipe:
    """How a file becomes a model's rows. `run.json` stores these fields under their names.

    Attributes:
        label: The label column. With `negatives`, the one that sampling writes.
        item_columns: The other columns that describe the item.
        histories: Each history to build from an event log, with the column that it collects.
        negatives: Negatives to sample for each event, or 0 where the file has labels.
        file_options: Arguments of `Files`.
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

    @property
    def is_event_log(self) -> bool:
        """Whether rows are made from events, and not read as they stand."""
        return bool(self.histories or self.negatives)


def make_rows(
    recipe: Recipe,
    columns: Mapping[str, Column],
    logs: Sequence[Source],
    *,
    earlier: Source | None = None,
    labelled: bool = True,
) -> pd.DataFrame:
    """Joins logs, so that histories run across them. Column `LOG` holds each row's place in `logs`.

    Args:
        recipe: The run's recipe.
        columns: The model's columns.
        logs: The events to make rows of.
        earlier: Events that only fill histories and supply negatives.
        labelled: Whether the rows need labels. If not, there is one for each event, in order.
    """
    assert recipe.user and recipe.item and recipe.time  # noqa: PT018
    keys = [recipe.user, recipe.item, recipe.time]
    features = [name for name in columns if name not in recipe.histories and not columns[name].sources]
    extra = [recipe.weight] if labelled and recipe.weight else []
    numbers = {*extra, recipe.time, *(name for name in columns if columns[name].raw_dtype != "string")}
    frames = [
        _read(recipe, log, [*keys, *features, *extra], numbers, labelled).assign(**{LOG: number})
        for number, log in enumerate(logs)
    ]
    if earlier is not None:
        described = [name for name in recipe.item_columns if name in features]
        frames.append(_read(recipe, earlier, [*keys, *described], numbers, True).assign(**{LOG: EARLIER}))
    # As objects, a column that one log lacks does not turn the other's long ids into floats.
    ragged = set().union(*frames) - set(frames[0]).intersection(*frames)
    rows = pd.concat([f.astype(dict.fromkeys(ragged & set(f), object)) for f in frames], ignore_index=True)
    if earlier is not None:
        rows = _without_repeats(rows, recipe.user, recipe.item)
    if recipe.histories:
        rows = add_history(
            rows,
            user=recipe.user,
            time=TIME,
            columns=recipe.histories,
            where=_COUNTS,
            max_length=recipe.max_history,
        )
    if recipe.negatives and labelled:
        rows = sample_negatives(
            rows,
            user=recipe.user,
            item=recipe.item,
            item_columns=[name for name in recipe.item_columns if name in features],
            label=recipe.label,
            ratio=recipe.negatives,
            seed=recipe.seed,
        )
    return rows[rows[LOG] != EARLIER]


def as_source(rows: pd.DataFrame, log: Source) -> Source:
    """The rows as a table whose errors name rows of the log that they came from."""
    return FrameSource(rows.set_index(_ROW), log.name)


def lacks_clicks(recipe: Recipe, log: Source) -> bool:
    """Whether histories are made of clicks, and this log does not say which events were."""
    from_clicks = recipe.task == "binary" and not recipe.negatives
    return from_clicks and fold(recipe.label) not in map(fold, log.columns)


def _read(recipe: Recipe, log: Source, columns: list[str], numbers: set[str], labelled: bool) -> pd.DataFrame:
    assert recipe.time
    if labelled:
        has_label = not recipe.negatives
    else:
        has_label = recipe.task == "binary" and not recipe.negatives and not lacks_clicks(recipe, log)
    frames = []
    for batch in log.batches([*columns, *[recipe.label] * has_label]):
        frame = batch.frame(as_written=set(columns) - numbers)
        frame[TIME] = batch.times(recipe.time).astype("datetime64[ns]")
        frame[_ROW] = np.asarray(batch.row_names)
        frame[_COUNTS] = not lacks_clicks(recipe, log)
        if has_label:
            # In rows to be scored, an empty label is an impression whose outcome is not known yet.
            known = (
                np.arange(len(batch))
                if labelled
                else np.flatnonzero(batch.categories(recipe.label).present())
            )
            labels = np.zeros(len(batch), np.float32)
            if len(known):
                labels[known] = batch.take(known).labels(recipe.label, recipe.task)
            frame[recipe.label] = labels
            frame[_COUNTS] = (labels > 0) | (recipe.task == "regression")
        frames.append(frame)
    return pd.concat(frames, ignore_index=True)


def _without_repeats(rows: pd.DataFrame, user: str, item: str) -> pd.DataFrame:
    """Lets an event that stands in both the earlier log and the new one count once."""
    log = EventLog(rows)
    events = pd.MultiIndex.from_arrays([log.codes(user), log.codes(item), rows[TIME]])
    is_earlier = (rows[LOG] == EARLIER).to_numpy()
    repeated = is_earlier & events.isin(events[~is_earlier & rows[_COUNTS].to_numpy()])
    return rows[~repeated].reset_index(drop=True)


def sample_rows(source: Source, every: int, columns: Mapping[str, Column]) -> pd.DataFrame:
    """Every n-th row in memory, as a model with these columns reads it from `source`."""
    raw = [name for name in columns if not columns[name].sources]
    text = [name for name in raw if columns[name].raw_dtype == "string"]
    batches = source.subset(lambda rows: rows % every == 0).batches(raw)
    return pd.concat([batch.frame(as_written=text) for batch in batches], ignore_index=True)
