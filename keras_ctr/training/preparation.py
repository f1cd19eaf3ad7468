"""Reads and checks everything that training will need, so that no fault waits until its end."""

import dataclasses
import warnings
from collections.abc import Mapping

import numpy as np

from keras_ctr._common.messages import option, say
from keras_ctr.data.encoder import encoded_batches
from keras_ctr.data.holding_out import EventSplit, Part, choose_split, split_rows
from keras_ctr.data.recipe import Recipe
from keras_ctr.data.timeline import Timeline
from keras_ctr.evaluation.drift import Drift
from keras_ctr.features import Categorical, Column, Schema, Trend
from keras_ctr.features.choosing import Survey
from keras_ctr.tables import Source
from keras_ctr.tables.source import unused_name
from keras_ctr.training.defaults import default_history
from keras_ctr.training.options import Columns, Events
from keras_ctr.training.planning import Plan

_HELD_OUT = {"random": "drawn at random", "time": "the latest", "last": "users' last"}
_SHARE_OF_REPEATS = 0.05


@dataclasses.dataclass(frozen=True)
class Prepared:
    """The rows of a run, and sentences that tell the user how they were made."""

    name: str
    recipe: Recipe
    schema: Schema
    parts: dict[str, Part]
    events: EventSplit | None
    notes: list[str]
    chosen_rates: list[str] = dataclasses.field(default_factory=list)
    giveaways: list[str] = dataclasses.field(default_factory=list)


def prepare(
    given: dict[str, Source],
    plan: Plan,
    split: str | None,
    columns: Columns,
    events: Events,
    counts_repeats: bool,
) -> Prepared:
    recipe, kinds, split = plan.recipe, plan.kinds, choose_split(split, plan.recipe)
    timeline = timeline_of(given, recipe, Schema(kinds))
    if timeline:
        recipe = timeline.recipe = _suited(timeline, events, counts_repeats)
        built = recipe.histories.keys() & kinds.keys()
        kinds = kinds | {n: dataclasses.replace(kinds[n], max_length=recipe.max_history) for n in built}  # type: ignore[type-var]
    parts, event_split = divide(given, recipe, timeline, split)
    train, schema = parts["train"], Schema(kinds)
    survey = Survey(schema, train.source, recipe.label)
    for sentence in (giveaways := survey.giveaways()):
        warnings.warn(sentence, stacklevel=3)
    # A rate of sampled negatives says how they were drawn, and one of shown items where they were shown.
    telling = not (recipe.negatives or recipe.position) and train.labels[recipe.label].share == 1
    rates = survey.rates(columns.exclude, wanted=columns.derive and telling)
    if split == "time":
        rates = {name: dataclasses.replace(rate, time=recipe.time) for name, rate in rates.items()}  # type: ignore[type-var]
    trend = {}
    if columns.derive and recipe.negatives and recipe.repeats and recipe.item and recipe.item in schema:
        trend = {unused_name(f"{recipe.item}_trend", schema): Trend(recipe.item, time=recipe.time or "")}
    schema = Schema({**schema, **rates, **trend}).adapt(train.source, label=recipe.label)
    notes = [*describe_rows(recipe, parts, split if len(given) < len(parts) else None), *plan.notes]
    notes += _of_events(recipe, schema)
    say("\n".join(["", schema.summary(), "", *notes, ""]))
    notes += check_held_out(parts, recipe, schema)
    return Prepared(given["train"].name, recipe, schema, parts, event_split, notes, list(rates), giveaways)


def timeline_of(
    given: Mapping[str, Source], recipe: Recipe, columns: Mapping[str, Column], earlier: Source | None = None
) -> Timeline | None:
    if not recipe.is_event_log:
        return None
    position = {recipe.position: Categorical()} if recipe.position else {}
    return Timeline(recipe, {**columns, **position}, list(given.values()), earlier=earlier)


def divide(
    given: dict[str, Source], recipe: Recipe, timeline: Timeline | None, split: str
) -> tuple[dict[str, Part], EventSplit | None]:
    if timeline is None:
        return split_rows(recipe, given, split), None
    events = EventSplit(timeline, list(given), split)
    return events.parts, events


def check_held_out(parts: Mapping[str, Part], recipe: Recipe, schema: Schema) -> list[str]:
    """Reads their every cell. Returns sentences about the test rows' drift."""
    for name in ("valid", "test"):
        drift = Drift(schema, skipped=recipe.user)  # A split by users' last events weighs all users alike.
        for batch, encoded in encoded_batches(
            parts[name].source, schema, filter(None, (recipe.weight, recipe.user))
        ):
            drift.add(batch, encoded)
            if recipe.weight:
                batch.weights(recipe.weight)
    return drift.sentences()


def _suited(timeline: Timeline, events: Events, counts_repeats: bool) -> Recipe:
    """The recipe, with what the whole log says of repeats and of how far back they reach."""
    recipe, repeated, lengths = timeline.recipe, 0, []
    for stretch in timeline.stretches():
        rows = np.flatnonzero(stretch.counts & (stretch.items >= 0))
        pairs = stretch.user_start[rows] * len(timeline.catalog) + stretch.items[rows]
        _, first, pair = np.unique(pairs, return_index=True, return_inverse=True)
        repeated += int(np.sum(stretch.times[rows] > stretch.times[rows[first]][pair]))
        starts, stops = stretch.window(rows, np.iinfo(np.int16).max)
        lengths.append((stops - starts).astype(np.int16))
    counted = np.concatenate(lengths)
    repeats = repeated > _SHARE_OF_REPEATS * len(counted) if events.repeats is None else events.repeats
    longer = repeats and counts_repeats and events.max_history is None and recipe.histories
    length = default_history(counted, timeline.rows) if longer else recipe.max_history
    return dataclasses.replace(recipe, repeats=bool(repeats), max_history=length)


def describe_rows(recipe: Recipe, parts: Mapping[str, Part], split: str | None) -> list[str]:
    train, valid, test = parts.values()
    notes = [
        f"Rows: {train.rows:,} for training, {valid.rows:,} for validation and {test.rows:,} for testing."
    ]
    if split:
        notes[0] += f" Held-out rows are {_HELD_OUT[split]}."
    for label, facts in train.labels.items():
        if recipe.tasks[label] == "binary":
            notes.append(f"Column {label!r} is 1 in {facts.mean:.2%} of training rows.")
        if facts.share < 1:
            notes.append(f"Column {label!r} is empty in {1 - facts.share:.2%} of them, which it skips.")
    if recipe.position:
        notes.append(
            f"Column {recipe.position!r} is used in training only. The figures below are without it, so on a "
            "log that a ranker has ordered they may fall as the order of items gets truer."
        )
    return notes


def _of_events(recipe: Recipe, schema: Schema) -> list[str]:
    notes = []
    if recipe.item:
        described = ", ".join([recipe.item, *recipe.item_columns])
        notes.append(f"An item is described by {described}. {option('item_columns')} changes that.")
    if recipe.histories:
        events = "clicks" if recipe.task == "binary" and not recipe.negatives else "events"
        notes.append(f"A history holds the user's latest {recipe.max_history} earlier {events}.")
    if recipe.repeats:
        notes.append("Users come back to items, so one that they have had can be recommended again.")
    if recipe.negatives:
        notes.append(
            f"Each event gets {recipe.negatives} sampled negative(s), so scores rank items but are not real "
            "click rates."
        )
        keys = (recipe.user, recipe.item, *recipe.item_columns)
        if copied := [name for name in schema.raw_columns if name in schema.fields and name not in keys]:
            notes.append(f"Negatives copy {', '.join(copied)} from their event.")
    return notes
