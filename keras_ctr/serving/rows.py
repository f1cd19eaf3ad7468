"""Gives rows their histories and lists from an export's description, as the run that made it would."""

from typing import Any

import numpy as np
import pandas as pd

from keras_ctr.events.behavior import check_columns
from keras_ctr.events.event_rows import EventRows
from keras_ctr.events.recipe import Recipe
from keras_ctr.events.timeline import Past, Timeline
from keras_ctr.export.description import Description, ServedColumn
from keras_ctr.features.kinds.time import as_request_times
from keras_ctr.tables import Source, Table, open_table


def with_events_and_lists(table: Table, behavior: Table | None, model: Description) -> tuple[Source, Any]:
    """The rows with what they do not carry yet, and the index that puts their scores back in order."""
    source, histories = open_table(table), [] if behavior is None else _histories(model)
    shown = [column for column in model.shown_columns if not source.has(column.name)]
    if not (histories or shown):
        return source, slice(None)
    first, of = (histories or shown)[0], [column.of for column in histories]
    times = next((column.of for column in model.columns if column.kind == "event_times"), None)
    recipe = Recipe(
        "",
        "regression",
        user=first.user,
        item=of[1] if histories else first.of,
        time=times,
        histories={column.name: column.of or "" for column in histories},
        max_history=first.max_length or 0,
        behavior=bool(histories),
        action=next((name for name in of if name not in [column.name for column in model.columns]), None),
        resolution=first.resolution or 1,
        request=shown[0].by if shown else None,
        lists={column.name: column.of or "" for column in shown},
    )
    log = (
        None
        if behavior is None
        else _opened(behavior, {"user": recipe.user, "item": recipe.item, "time": times})
    )
    rows = EventRows(Timeline(recipe, model.schema(), [source], earlier=Past(log), labelled=False))
    return rows, np.argsort(rows.places())


def with_own_events(user: Table, behavior: Table, model: Description) -> pd.DataFrame:
    """One user's row with all their events, oldest first. Those that it may not see are dropped later."""
    times, *others = _histories(model)
    row, log = open_table(user).to_frame(), _opened(behavior, {"item": others[0].of, "time": times.of})
    cells: dict[str, Any] = {column.name: [] for column in (times, *others)}
    if log is not None:
        owner = [times.user] if times.user and log.has(times.user) else []
        batches = list(log.batches([*owner, *(column.of or "" for column in (times, *others))]))
        if (
            len(
                {name for batch in batches for each in owner for name in batch.users(each).values.to_pylist()}
            )
            > 1
        ):
            raise ValueError(f"rank takes one user's events, but {times.user!r} names several in {log.name}.")
        when = np.concatenate([batch.times(times.of or "") for batch in batches])
        order = np.argsort(when // (10**6 * (times.resolution or 1)), kind="stable")
        cells[times.name] = as_request_times(
            when[order] // (10**6 * (times.resolution or 1)) * (times.resolution or 1)
        )
        for column in others:
            values = [batch.ids(column.of or "").text().to_numpy(zero_copy_only=False) for batch in batches]
            cells[column.name] = np.concatenate(values)[order]
    return row.assign(**{name: [list(values)] * len(row) for name, values in cells.items()})


def _histories(model: Description) -> list[ServedColumn]:
    """The sequence of behavior: its times, its items and then the rest."""
    for times in (column for column in model.columns if column.kind == "event_times"):
        return [column for column in model.columns if column.sequence == times.sequence]
    raise ValueError("The served model was trained without behavior=, so it cannot read one. Drop it.")


def _opened(behavior: Table, roles: dict[str, str | None]) -> Source | None:
    if (log := open_table(behavior)).is_empty():
        return None
    check_columns(log, roles)
    return log
