"""Reads and checks everything that training will need, so that no fault waits until its end."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from keras_ctr._common.messages import option, say
from keras_ctr.data.encoder import encoded_batches
from keras_ctr.data.holding_out import EventSplit, Part, choose_split, split_rows
from keras_ctr.data.overlap import without_overlap
from keras_ctr.data.recipe import Recipe
from keras_ctr.data.timeline import Past, Timeline
from keras_ctr.evaluation.drift import Drift
from keras_ctr.features import Categorical, Column, Schema, Trend
from keras_ctr.features.choosing import Survey, in_order_of
from keras_ctr.features.dependence import Dependence
from keras_ctr.features.expiry import expiring_ids
from keras_ctr.features.leaks import needed_by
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
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)  # columns, each with the reason
    dependence: Dependence = dataclasses.field(default_factory=Dependence)


def prepare(
    given: dict[str, Source],
    plan: Plan,
    split: str | None,
    columns: Columns,
    events: Events,
    counts_repeats: bool,
) -> Prepared:
    recipe, kinds, split = plan.recipe, plan.kinds, choose_split(split, plan.recipe)
    labels = [] if recipe.negatives else list(recipe.tasks)
    given, overlaps = without_overlap(given, plan.content, labels, bool(plan.dependence.copies))
    timeline = timeline_of(given, recipe, Schema(kinds))
    if timeline:
        recipe = timeline.recipe = _suited(timeline, events, counts_repeats)
        built = recipe.histories.keys() & kinds.keys()
        kinds = kinds | {n: dataclasses.replace(kinds[n], max_length=recipe.max_history) for n in built}  # type: ignore[type-var]
    parts, event_split = divide(given, recipe, timeline, split, plan.dependence)
    expiring = _expiring(kinds, plan, parts)
    left_out = plan.left_out | {
        name: f"Column {name!r} holds ids that the held-out rows all but never repeat." for name in expiring
    }
    train, schema = parts["train"], Schema({name: kinds[name] for name in kinds if name not in expiring})
    survey = Survey(schema, train.source, recipe.label)
    # A rate of sampled negatives says how they were drawn, and one of shown items where they were shown.
    telling = not (recipe.negatives or recipe.position) and train.labels[recipe.label].share == 1
    rates = survey.rates(columns.exclude, wanted=columns.derive and telling)
    if split == "time":
        rates = {name: in_order_of(recipe.time, rate) for name, rate in rates.items()}
    trend = {}
    if columns.derive and recipe.negatives and recipe.repeats and recipe.item and recipe.item in schema:
        trend = {unused_name(f"{recipe.item}_trend", schema): Trend(recipe.item, time=recipe.time or "")}
    schema = Schema({**schema, **rates, **trend}).adapt(train.source, label=recipe.label)
    notes = [*describe_rows(recipe, parts, split if len(given) < len(parts) else None), *overlaps]
    notes += (
        plan.dependence.describe() if split == "random" and len(given) < len(parts) and not timeline else []
    )
    notes += [*plan.notes, *(f"{reason} It is left out." for reason in left_out.values())]
    notes += _of_events(recipe, schema)
    say("\n".join(["", schema.summary(), "", *notes, ""]))
    notes += check_held_out(parts, recipe, schema)
    return Prepared(
        given["train"].name, recipe, schema, parts, event_split, notes, list(rates), left_out, plan.dependence
    )


def _expiring(kinds: Mapping[str, Column], plan: Plan, parts: Mapping[str, Part]) -> list[str]:
    """The ids to leave out. A model would spread its intercept over them, and lose it with them."""
    kept = {*plan.fixed, *plan.recipe.item_columns, *needed_by(kinds.values())}
    ids = [name for name, kind in kinds.items() if isinstance(kind, Categorical) and name not in kept]
    expiring = expiring_ids(ids, parts["train"].source, parts["valid"].source)
    # A request needs some column beside the item's.
    others = kinds.keys() - {*expiring, plan.recipe.item, *plan.recipe.item_columns}
    return expiring if others else []


def timeline_of(
    given: Mapping[str, Source],
    recipe: Recipe,
    columns: Mapping[str, Column],
    earlier: Source | Past | None = None,
) -> Timeline | None:
    if not recipe.is_event_log:
        return None
    position = {recipe.position: Categorical()} if recipe.position else {}
    return Timeline(recipe, {**columns, **position}, list(given.values()), earlier=earlier)


def divide(
    given: dict[str, Source],
    recipe: Recipe,
    timeline: Timeline | None,
    split: str,
    dependence: Dependence | None = None,
) -> tuple[dict[str, Part], EventSplit | None]:
    if timeline is None:
        return split_rows(recipe, given, split, dependence=dependence), None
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
