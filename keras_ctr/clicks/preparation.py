"""Reads and checks everything that training will need, so that no fault waits until its end."""

import dataclasses
from collections.abc import Mapping

from keras_ctr._common.messages import say
from keras_ctr.data.holding_out import PARTS, EventSplit, Part, choose_split, split_rows
from keras_ctr.data.planning import Plan
from keras_ctr.data.training_rows import TrainingRows
from keras_ctr.evaluation.drift import Drift
from keras_ctr.events.recipe import Recipe
from keras_ctr.events.timeline import Timeline
from keras_ctr.features import Categorical, Column, Schema
from keras_ctr.features.choosing import Survey, in_order_of
from keras_ctr.features.dependence import Dependence
from keras_ctr.features.encoder import encoded_batches
from keras_ctr.features.expiry import expiring_ids
from keras_ctr.features.leaks import needed_by
from keras_ctr.options import Columns
from keras_ctr.tables import Source

_HELD_OUT = {"random": "drawn at random", "time": "the latest", "last": "users' last"}


@dataclasses.dataclass(frozen=True)
class Prepared:
    """The rows of a run, and sentences that tell the user how they were made."""

    name: str
    recipe: Recipe
    schema: Schema
    parts: dict[str, Part]
    held_out: list[str]  # the parts that were taken out of the training table, and not given by the user
    notes: list[str]
    chosen_rates: list[str] = dataclasses.field(default_factory=list)
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)  # columns, each with the reason
    dependence: Dependence = dataclasses.field(default_factory=Dependence)


def prepare(rows: TrainingRows, split: str | None, columns: Columns) -> Prepared:
    given, plan, timeline = rows
    recipe, kinds, split = plan.recipe, plan.kinds, choose_split(split, plan.recipe)
    parts = divide(given, recipe, timeline, split, plan.dependence)
    expiring = _expiring(kinds, plan, parts)
    left_out = plan.left_out | {
        name: f"Column {name!r} holds ids that the held-out rows all but never repeat." for name in expiring
    }
    train, schema = parts["train"], Schema({name: kinds[name] for name in kinds if name not in expiring})
    survey = Survey(schema, train.source, recipe.label)
    # A rate of shown items says where they were shown.
    telling = not recipe.position and train.labels[recipe.label].share == 1
    rates = survey.rates(columns.exclude, wanted=columns.derive and telling)
    if split == "time":
        rates = {name: in_order_of(recipe.time, rate) for name, rate in rates.items()}
    schema = Schema({**schema, **rates}).adapt(train.source, label=recipe.label)
    notes = [*describe_rows(recipe, parts, split if len(given) < len(parts) else None)]
    notes += (
        plan.dependence.describe() if split == "random" and len(given) < len(parts) and not timeline else []
    )
    notes += [*plan.notes, *(f"{reason} It is left out." for reason in left_out.values())]
    say("\n".join(["", schema.summary(), "", *notes, ""]))
    notes += check_held_out(parts, recipe, schema)
    return Prepared(
        given["train"].name,
        recipe,
        schema,
        parts,
        held_out_parts(given),
        notes,
        list(rates),
        left_out,
        plan.dependence,
    )


def _expiring(kinds: Mapping[str, Column], plan: Plan, parts: Mapping[str, Part]) -> list[str]:
    """The ids to leave out. A model would spread its intercept over them, and lose it with them."""
    kept = {*plan.fixed, *plan.recipe.item_columns, *needed_by(kinds.values())}
    ids = [name for name, kind in kinds.items() if isinstance(kind, Categorical) and name not in kept]
    expiring = expiring_ids(ids, parts["train"].source, parts["valid"].source)
    # A request needs some column beside the item's.
    others = kinds.keys() - {*expiring, plan.recipe.item, *plan.recipe.item_columns}
    return expiring if others else []


def divide(
    given: dict[str, Source],
    recipe: Recipe,
    timeline: Timeline | None,
    split: str,
    dependence: Dependence | None = None,
) -> dict[str, Part]:
    if timeline is None:
        return split_rows(recipe, given, split, dependence=dependence)
    return EventSplit(timeline, list(given), split).parts


def held_out_parts(given: Mapping[str, Source]) -> list[str]:
    return [name for name in PARTS if name not in given]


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
