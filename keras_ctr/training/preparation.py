"""Reads and checks everything that training will need, so that no fault waits until its end."""

import warnings
from dataclasses import dataclass

from keras_ctr._common.messages import option, say
from keras_ctr.data.encoder import encoded_batches
from keras_ctr.data.holding_out import Part, choose_split, split_rows
from keras_ctr.data.recipe import Recipe
from keras_ctr.features import Schema
from keras_ctr.features.choosing import Survey
from keras_ctr.tables import Source
from keras_ctr.training.options import Columns

_HELD_OUT = {
    "random": "drawn at random",
    "time": "the latest",
    "last": "each user's last",
}


@dataclass(frozen=True)
class Prepared:
    """The rows of a run, and sentences that tell the user how they were made."""

    name: str
    recipe: Recipe
    schema: Schema
    parts: dict[str, Part]
    notes: list[str]
    chosen_rates: list[str]
    giveaways: list[str]


def prepare(
    given: dict[str, Source], recipe: Recipe, schema: Schema, split: str | None, columns: Columns
) -> Prepared:
    split = choose_split(split, recipe)
    parts = split_rows(recipe, schema, dict(given), split)
    survey = Survey(schema, parts["train"].source, recipe.label)
    for sentence in (giveaways := survey.giveaways()):
        warnings.warn(sentence, stacklevel=3)
    # The rate of sampled negatives says how they were drawn, and no more.
    rates = survey.rates(columns.exclude, wanted=columns.derive and not recipe.negatives)
    schema = Schema({**schema, **rates}).adapt(parts["train"].source, label=recipe.label)
    notes = _notes(recipe, schema, parts, split if len(given) < len(parts) else None)
    say("\n".join(["", schema.summary(), "", *notes, ""]))
    for name in ("valid", "test"):
        extra = [column for column in (recipe.weight, recipe.user) if column]
        for batch, _ in encoded_batches(parts[name].source, schema, extra):
            if recipe.weight:
                batch.weights(recipe.weight)
    return Prepared(given["train"].name, recipe, schema, parts, notes, list(rates), giveaways)


def _notes(recipe: Recipe, schema: Schema, parts: dict[str, Part], split: str | None) -> list[str]:
    train, valid, test = parts.values()
    notes = [
        f"Rows: {train.rows:,} for training, {valid.rows:,} for validation and {test.rows:,} for testing."
    ]
    if split:
        notes[0] += f" Held-out rows are {_HELD_OUT[split]}."
    if recipe.task == "binary":
        notes.append(f"Column {recipe.label!r} is 1 in {train.clicks / train.rows:.2%} of training rows.")
    if recipe.item:
        described = ", ".join([recipe.item, *recipe.item_columns])
        notes.append(f"An item is described by {described}. {option('item_columns')} changes that.")
    if recipe.histories:
        events = "clicks" if recipe.task == "binary" and not recipe.negatives else "events"
        notes.append(f"A history holds the user's latest {recipe.max_history} earlier {events}.")
    if recipe.negatives:
        notes.append(
            f"Each event gets {recipe.negatives} sampled negative(s), so scores rank items but are not real "
            "click rates."
        )
        keys = (recipe.user, recipe.item, *recipe.item_columns)
        if copied := [name for name in schema.raw_columns if name in schema.fields and name not in keys]:
            notes.append(
                f"Negatives copy {', '.join(copied)} from their event. Any of those that depends on the item "
                f"gives the label away: add it to {option('item_columns')} or {option('exclude')}."
            )
    return notes
