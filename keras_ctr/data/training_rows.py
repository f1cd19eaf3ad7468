"""The tables that a training or an update is given, with their timeline if they are an event log."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from keras_ctr._common.messages import option
from keras_ctr.data.overlap import without_overlap
from keras_ctr.data.planning import Plan
from keras_ctr.events.behavior import check_behavior
from keras_ctr.events.recipe import Recipe
from keras_ctr.events.timeline import Past, Timeline
from keras_ctr.features import Categorical, Column, Schema
from keras_ctr.options import Events
from keras_ctr.tables import Source

_SHARE_OF_REPEATS = 0.05
_HISTORY_LENGTHS = (50, 100, 200, 500)
_MOST_HISTORY_CELLS = 100_000_000


class TrainingRows(NamedTuple):
    """`given` holds the "train" table, and any "valid" and "test" tables. They are the timeline's logs."""

    given: dict[str, Source]
    plan: Plan
    timeline: Timeline | None


def first_rows(
    given: dict[str, Source], plan: Plan, events: Events, long_histories: bool, behavior: Source | None = None
) -> TrainingRows:
    """For a first training, which also settles whether users repeat items and how long a history is."""
    recipe, kinds = plan.recipe, plan.kinds
    labels = [] if recipe.negatives else list(recipe.tasks)
    given, notes = without_overlap(given, plan.content, labels, bool(plan.dependence.copies))
    timeline = timeline_of(given, recipe, Schema(kinds), Past(behavior))
    if timeline and behavior:
        share = check_behavior(timeline, behavior.name, training=True)
        notes.append(f"{share:.0%} of the rows have an earlier event in {behavior.name}.")
    if timeline and not recipe.scores_given_items:
        recipe = timeline.recipe = _with_repeats(timeline, events, long_histories)
        built = recipe.histories.keys() & kinds.keys()
        kinds = kinds | {n: dataclasses.replace(kinds[n], max_length=recipe.max_history) for n in built}  # type: ignore[type-var]
    notes += [*plan.notes, *_describe_events(recipe)]
    return TrainingRows(given, plan._replace(recipe=recipe, kinds=kinds, notes=notes), timeline)


def timeline_of(
    given: Mapping[str, Source], recipe: Recipe, columns: Mapping[str, Column], earlier: Past | None = None
) -> Timeline | None:
    if not recipe.is_event_log:
        return None
    position = {recipe.position: Categorical()} if recipe.position else {}
    return Timeline(recipe, {**columns, **position}, list(given.values()), earlier=earlier)


def _with_repeats(timeline: Timeline, events: Events, long_histories: bool) -> Recipe:
    """The recipe, with what the whole log says of repeats and of how far back they reach."""
    recipe, repeated, lengths = timeline.recipe, 0, []
    for block in timeline.blocks():
        rows = np.flatnonzero(block.goals)
        pairs = block.user_start[rows] * len(timeline.catalog) + block.items[rows]
        _, first, pair = np.unique(pairs, return_index=True, return_inverse=True)
        repeated += int(np.sum(block.times[rows] > block.times[rows[first]][pair]))
        starts, stops = block.window(rows, np.iinfo(np.int16).max)
        lengths.append((stops - starts).astype(np.int16))
    counted = np.concatenate(lengths)
    repeats = repeated > _SHARE_OF_REPEATS * len(counted) if events.repeats is None else events.repeats
    longer = repeats and long_histories and not events.max_history and recipe.histories
    length = history_length(counted, timeline.rows) if longer else recipe.max_history
    return dataclasses.replace(recipe, repeats=bool(repeats), max_history=length)


def history_length(lengths: np.ndarray, rows: int) -> int:
    """Long enough for nine in ten of these histories, if that leaves the rows few enough cells."""
    allowed = [length for length in _HISTORY_LENGTHS if length * rows <= _MOST_HISTORY_CELLS]
    allowed = allowed or [_HISTORY_LENGTHS[0]]
    return next((length for length in allowed if np.mean(lengths <= length) >= 0.9), allowed[-1])


def _describe_events(recipe: Recipe) -> list[str]:
    notes = []
    if recipe.item:
        described = ", ".join([recipe.item, *recipe.item_columns])
        notes.append(f"An item is described by {described}. {option('item_columns')} changes that.")
    if recipe.histories:
        events = "clicks" if recipe.counts_clicks else "events"
        notes.append(f"A history holds the user's latest {recipe.max_history} earlier {events}.")
    if recipe.resolution > 1000:
        unit = {60_000: "minute", 3_600_000: "hour"}.get(recipe.resolution, "day")
        notes.append(f"Events are logged by the {unit}, so a row sees none of its own {unit}.")
    if recipe.request:
        notes.append(f"The rows of one {recipe.request!r} are a list, and stay on one side of the split.")
    if recipe.goal:
        notes.append(f"The lists predict the action {recipe.goal!r}, and the others only fill histories.")
    if recipe.untimed:
        notes.append("The log has no times, so each user's events are put in a random order.")
    if recipe.repeats:
        notes.append("Users come back to items, so one that they have had can be recommended again.")
    return notes
