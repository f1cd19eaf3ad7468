"""Encodes each part of a run's rows once, for all of its models."""

from collections.abc import Mapping
from typing import NamedTuple

from keras_ctr.data.encoded_rows import EncodedRows, encode_rows
from keras_ctr.data.holding_out import Part
from keras_ctr.data.sampling import OFFSET, down_sampled
from keras_ctr.evaluation.drift import Drift
from keras_ctr.events.recipe import Recipe
from keras_ctr.features import Schema
from keras_ctr.tables import Source
from keras_ctr.training.training_terms import TrainingTerms


class HeldOut(NamedTuple):
    """The validation and test rows, and a sentence for each column in which the test rows have drifted."""

    valid: EncodedRows
    test: EncodedRows
    drift: list[str]


class EncodedParts(NamedTuple):
    """The training and validation rows also hold the inputs of the `terms`."""

    train: EncodedRows
    held_out: HeldOut
    terms: TrainingTerms

    def with_label(self, label: str) -> "EncodedParts":
        """The rows that have one of several labels."""
        valid, test, drift = self.held_out
        held_out = HeldOut(valid.with_label(label), test.with_label(label), drift)
        return EncodedParts(self.train.with_label(label), held_out, self.terms)


def encode_parts(
    parts: Mapping[str, Part], recipe: Recipe, schema: Schema, negative_sample_rate: float
) -> EncodedParts:
    train, valid, offset = parts["train"].source, parts["valid"].source, None
    if negative_sample_rate != 1:
        train, valid = down_sampled(train, valid, recipe.tasks, negative_sample_rate, recipe.seed)
        offset = OFFSET
    terms = TrainingTerms(train, schema, recipe.position, offset)
    held_out = encode_held_out(valid, parts["test"].source, recipe, schema, terms)
    rows = encode_rows(train, schema, recipe.tasks, recipe.weight, extra=terms, adapted=True)
    return EncodedParts(rows, held_out, terms)


def encode_held_out(
    valid: Source, test: Source, recipe: Recipe, schema: Schema, terms: TrainingTerms | None = None
) -> HeldOut:
    drift = Drift(schema, skipped=recipe.user)  # A split by users' last events weighs all users alike.
    return HeldOut(
        encode_rows(valid, schema, recipe.tasks, recipe.weight, group=recipe.user, extra=terms),
        encode_rows(test, schema, recipe.tasks, recipe.weight, group=recipe.user, watch=drift.add),
        drift.sentences(),
    )
