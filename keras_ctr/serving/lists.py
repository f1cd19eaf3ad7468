"""Turns a table of events into a request for lists, from what an export says of its log."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from keras_ctr.events.event_log import EventLog
from keras_ctr.events.recipe import Recipe
from keras_ctr.events.sessions import as_session
from keras_ctr.export.description import RECOMMEND_USERS_AT_ONCE, Description
from keras_ctr.export.lists import CONTEXT, Request
from keras_ctr.export.payload import raw_tensors
from keras_ctr.features.kinds.history import MAX_HISTORY_LENGTH
from keras_ctr.features.kinds.time import MISSING_TIME, as_request_times
from keras_ctr.tables import Table, open_table


def in_parts(request: Request) -> Iterator[Request]:
    for start in range(0, len(request["user"]), RECOMMEND_USERS_AT_ONCE):
        yield {name: values[start : start + RECOMMEND_USERS_AT_ONCE] for name, values in request.items()}


def by_events(events: Table, model: Description) -> Iterator[Request]:
    """A few users at a time, in order of their ids. An item that a user had without a click is in `deny`."""
    facts: Any = model.log
    recipe = Recipe(**facts["recipe"])
    user, item, time = recipe.user or "", recipe.item or "", recipe.time or ""
    source = as_session(open_table(events), recipe)
    log = EventLog(source)
    rows = pd.DataFrame(
        {"user": log.text(user), "items": log.ids(item), "at": log.times(time), "actions": ""}
    )
    rows["times"] = as_request_times(rows["at"].to_numpy() // 10**6)
    rows["counts"] = not recipe.lacks_clicks(source)
    if recipe.counts_clicks and source.has(recipe.label):
        rows["counts"] = np.concatenate(
            [b.label_numbers(recipe.label) > 0 for b in source.batches([recipe.label])]
        )
    if recipe.action:
        rows["actions"] = log.ids(recipe.action)
    until = MISSING_TIME if recipe.untimed else rows["times"].max()
    by_user = [own for name, own in rows.sort_values("at", kind="stable").groupby("user") if name]
    context = [
        column for column in model.columns if column.name in facts["context"] and source.has(column.name)
    ]
    for start in range(0, len(by_user), RECOMMEND_USERS_AT_ONCE):
        part = by_user[start : start + RECOMMEND_USERS_AT_ONCE]
        request = {
            "user": np.array([own["user"].iloc[0] for own in part], object),
            "until": np.full(len(part), until),
        }
        for name, fill in {"items": "", "times": MISSING_TIME, "actions": ""}.items():
            request[name] = _padded([own[name][own["counts"]][-MAX_HISTORY_LENGTH:] for own in part], fill)
        if facts["exclude_seen"] and not recipe.lacks_clicks(source):
            request["deny"] = _padded([own["items"][~own["counts"]] for own in part], "")
        if context:
            latest = open_table(log.frame.take([own.index[-1] for own in part])).like(source.options)
            tensors = raw_tensors(next(latest.batches(c.name for c in context)), model.schema(), context)
            request |= {CONTEXT + name: values for name, values in tensors.items()}
        yield request


def completed(part: Request, filters: Request, model: Description) -> Request:
    """With the filters for each user, and a blank for each of their columns that it lacks."""
    users, facts = len(part["user"]), model.log or {}
    request = {name: values.repeat(users, axis=0) for name, values in filters.items()}
    if context := [column for column in model.columns if column.name in facts["context"]]:
        blank = next(open_table({column.name: [None] * users for column in context}).batches())
        request |= {
            CONTEXT + name: values for name, values in raw_tensors(blank, model.schema(), context).items()
        }
    return request | part | {"deny": np.hstack([request["deny"], part.get("deny", request["deny"][:, :0])])}


def _padded(lists: list[pd.Series], fill: Any) -> np.ndarray:
    matrix = np.full((len(lists), max(1, *map(len, lists))), fill, object if fill == "" else np.int64)
    for row, values in zip(matrix, lists, strict=True):
        row[: len(values)] = values
    return matrix
