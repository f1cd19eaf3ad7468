"""Which columns a model relies on."""

from collections.abc import Mapping

import keras
import numpy as np
import pandas as pd

from keras_ctr._common.messages import progress
from keras_ctr.evaluation.metrics import mean_loss
from keras_ctr.evaluation.outcomes import collect_outcomes, with_scores
from keras_ctr.evaluation.scoring import score
from keras_ctr.events.recipe import sample_rows
from keras_ctr.features import Numeric, Schema
from keras_ctr.features.base import with_time_columns
from keras_ctr.features.encoder import Encoded, encoded_batches, stack
from keras_ctr.tables import Source

_MOST_ROWS, _MOST_SCORES = 10_000, 100_000


def permutation_importance(
    model: keras.Model, rows: Source, count: int, tasks: Mapping[str, str], weight: str | None
) -> dict[str, dict[str, float]]:
    """By label: for each raw column, the rise in log loss or RMSE when it is shuffled, the largest first.

    What is derived from a column is computed from the shuffled cells. Parallel histories move together,
    under the name of the first, and so does the time that their ages are measured from.
    """
    schema = Schema.from_model(model)
    groups = _moved_together(schema)
    every = -(-count // min(_MOST_ROWS, max(_MOST_SCORES // len(groups), 200)))
    facts = filter(None, [*tasks, weight])
    sample = sample_rows(rows, every, {**dict.fromkeys(facts, Numeric()), **schema})
    if weight and not sample[weight].astype(float).any():
        return {label: {} for label in tasks}
    batches: list[Encoded] = []
    outcomes = collect_outcomes(model, sample, tasks, weight=weight, watch=lambda _, b, __: batches.append(b))
    inputs, order = _joined(batches), np.random.RandomState(0).permutation(len(sample))

    def losses(names: list[str]) -> dict[str, float]:
        shuffled = {name: inputs[name][order] for name in map(schema.input_name, names)}
        shuffled |= _derived_inputs(schema, sample, names, order)
        found = with_scores(outcomes, model, score(model, inputs | shuffled), tasks)
        return {label: mean_loss(found[label], task) for label, task in tasks.items()}

    by_column = {}
    with progress("Measuring importance", len(groups)) as advance:
        for names in groups:
            by_column[names[0]] = losses(names)
            advance(1)
    rises = pd.DataFrame(by_column).sub(pd.Series(losses([])), axis=0)
    return {
        label: row.dropna().sort_values(ascending=False, kind="stable").to_dict()
        for label, row in rises.iterrows()
    }


def _moved_together(schema: Schema) -> list[list[str]]:
    raw = schema.raw_columns
    sequences = [[name for name in names if name in raw] for names in schema.sequences.values()]
    groups = [list(dict.fromkeys(with_time_columns(names, schema))) for names in sequences]
    groups += [shown] if (shown := [name for name in raw if schema[name].is_shown]) else []
    return [[name] for name in raw if not any(name in group for group in groups)] + groups


def _derived_inputs(schema: Schema, sample: pd.DataFrame, shuffled: list[str], order: np.ndarray) -> Encoded:
    """The inputs of the columns that are derived from the `shuffled` ones, with those put in this order."""
    derived = [name for name in schema if set(schema[name].sources) & set(shuffled)]
    if not derived:
        return {}
    table = {**sample, **sample[shuffled].take(order).reset_index(drop=True)}
    return _joined([inputs for _, inputs in encoded_batches(table, schema, columns=derived)])


def _joined(batches: list[Encoded]) -> Encoded:
    return {name: stack([batch[name] for batch in batches]) for name in batches[0]}
