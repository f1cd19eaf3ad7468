"""Reads and checks everything that training will need, so that no fault waits until its end."""

import dataclasses
from collections.abc import Mapping
from itertools import pairwise

from keras_ctr._common.messages import say
from keras_ctr.clicks.encoding import EncodedParts, encode_parts
from keras_ctr.data.holding_out import PARTS, Part, Splitter, choose_split, count_rows
from keras_ctr.data.planning import Plan
from keras_ctr.data.training_rows import TrainingRows
from keras_ctr.events.recipe import Recipe
from keras_ctr.events.timeline import Timeline
from keras_ctr.features import Categorical, Column, Schema
from keras_ctr.features.choosing import RateChooser, in_order_of
from keras_ctr.features.dependence import Dependence
from keras_ctr.features.expiry import expiring_ids
from keras_ctr.features.leaks import needed_by
from keras_ctr.options import Columns
from keras_ctr.tables import Source

_FEWEST_TO_SPLIT = 100
_HELD_OUT = {"random": "drawn at random", "time": "the latest", "last": "users' last"}


@dataclasses.dataclass(frozen=True)
class Prepared:
    """The rows of a run, and sentences that tell the user how they were made."""

    name: str
    recipe: Recipe
    schema: Schema
    parts: dict[str, Part]
    encoded: EncodedParts
    held_out: list[str]  # the parts that were taken out of the training table, and not given by the user
    notes: list[str]
    chosen_rates: list[str] = dataclasses.field(default_factory=list)
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)  # columns, each with the reason
    dependence: Dependence = dataclasses.field(default_factory=Dependence)


def prepare(
    rows: TrainingRows,
    split: str | None,
    columns: Columns,
    negative_sample_rate: float = 1.0,
    tests: bool = True,
) -> Prepared:
    """Splits the rows, adapts the schema to the training part, and encodes every part."""
    given, plan, timeline = rows
    recipe, kinds = plan.recipe, plan.kinds
    split = choose_split(split, recipe.time, recipe.user)
    parts = divide(given, recipe, timeline, split, plan.dependence, tests)
    expiring = _expiring(kinds, plan, parts)
    left_out = plan.left_out | {
        name: f"Column {name!r} holds ids that the held-out rows all but never repeat." for name in expiring
    }
    train, schema = parts["train"], Schema({name: kinds[name] for name in kinds if name not in expiring})
    chooser = RateChooser(schema, train.source, recipe.label)
    # With a position, an item's click rate would tell the model where it was shown.
    telling = not recipe.position and train.labels[recipe.label].share == 1
    rates = chooser.rates(columns.exclude, wanted=columns.derive and telling)
    if split == "time":
        rates = {name: in_order_of(recipe.time, rate) for name, rate in rates.items()}
    schema = Schema({**schema, **rates}).adapt(train.source, label=recipe.label)
    notes = [*describe_rows(recipe, parts, split if len(given) < len(parts) else None)]
    notes += (
        plan.dependence.describe() if split == "random" and len(given) < len(parts) and not timeline else []
    )
    notes += [*plan.notes, *(f"{reason} It is left out." for reason in left_out.values())]
    say("\n".join(["", schema.summary(), "", *notes, ""]))
    encoded = encode_parts(parts, recipe, schema, negative_sample_rate)
    notes += encoded.held_out.drift
    return Prepared(
        given["train"].name,
        recipe,
        schema,
        parts,
        encoded,
        held_out_parts(given, parts),
        notes,
        list(rates),
        left_out,
        plan.dependence,
    )


def _expiring(kinds: Mapping[str, Column], plan: Plan, parts: Mapping[str, Part]) -> list[str]:
    """Id columns whose values are new in the held-out rows. Their weights would absorb the model's bias."""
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
    dependence: Dependence,
    tests: bool = True,
) -> dict[str, Part]:
    """Without `tests`, the validation rows stand in for the test rows."""
    splitter = Splitter(recipe.tasks, split, recipe.weight, recipe.time, recipe.user, recipe.seed)
    if timeline is None or recipe.lists:
        splitter = dataclasses.replace(splitter, dependence=dependence)
    if tests:
        return (
            splitter.split_rows(given) if timeline is None else splitter.split_events(timeline, list(given))
        )
    if timeline:
        raise ValueError("test=False is for tables. An event log needs test rows, so leave it out.")
    if (
        "valid" not in given
        and (whole := count_rows(given["train"], recipe.tasks, recipe.weight)).rows < _FEWEST_TO_SPLIT
    ):
        return dict.fromkeys(PARTS, whole)
    parts = splitter.split_rows(given, PARTS[:2])
    return parts | {"test": parts["valid"]}


def held_out_parts(given: Mapping[str, Source], parts: Mapping[str, Part]) -> list[str]:
    """The parts that were taken out of the training table."""
    return [
        name for before, name in pairwise(PARTS) if name not in given and parts[name] is not parts[before]
    ]


def describe_rows(recipe: Recipe, parts: Mapping[str, Part], split: str | None) -> list[str]:
    train, valid, test = parts.values()
    notes = [
        f"Rows: {train.rows:,} for training, {valid.rows:,} for validation and {test.rows:,} for testing."
    ]
    if test is valid:
        notes = [
            f"Rows: {train.rows:,} for training and {valid.rows:,} for validation. There are no test rows, "
            "so the test figures are those of validation, and a little too good."
        ]
    if valid is train:
        notes = [f"{train.rows:,} rows are too few to hold any out, so all figures are those of training."]
    elif split:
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
