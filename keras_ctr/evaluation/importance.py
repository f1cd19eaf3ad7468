"""Which columns a model relies on."""

import math

import keras
import pandas as pd

from keras_ctr.evaluation.metrics import mean_loss
from keras_ctr.evaluation.outcomes import collect_outcomes
from keras_ctr.events.recipe import Recipe, sample_rows
from keras_ctr.features import Numeric, Schema
from keras_ctr.features.roles import with_clocks
from keras_ctr.tables import Source

_MOST_ROWS, _MOST_SCORES = 10_000, 100_000


def permutation_importance(
    model: keras.Model, rows: Source, count: int, recipe: Recipe
) -> dict[str, dict[str, float]]:
    """By label: for each raw column, the rise in log loss or RMSE when it is shuffled, the largest first.

    What is derived from a column is computed from the shuffled cells. Parallel histories move together,
    under the name of the first, and so does the time that their ages are measured from.
    """
    schema = Schema.from_model(model)
    groups = [list(dict.fromkeys(with_clocks(columns, schema))) for columns in schema.sequences.values()]
    groups = [[name] for name in schema.raw_columns if not any(name in group for group in groups)] + groups
    every = -(-count // min(_MOST_ROWS, max(_MOST_SCORES // len(groups), 200)))
    while math.gcd(every, 1 + recipe.negatives) > 1:  # Or else it would take only the positives.
        every += 1
    facts = filter(None, [*recipe.tasks, recipe.weight])
    sample = sample_rows(rows, every, {**dict.fromkeys(facts, Numeric()), **schema})
    if recipe.weight and not sample[recipe.weight].astype(float).any():
        return {label: {} for label in recipe.tasks}
    shuffled = sample.sample(frac=1, random_state=0).reset_index(drop=True)

    def losses(names: list[str]) -> dict[str, float]:
        found = collect_outcomes(model, {**sample, **shuffled[names]}, recipe.tasks, weight=recipe.weight)
        return {label: mean_loss(found[label].labelled(), task) for label, task in recipe.tasks.items()}

    rises = pd.DataFrame({names[0]: losses(names) for names in groups}).sub(pd.Series(losses([])), axis=0)
    return {
        label: row.dropna().sort_values(ascending=False, kind="stable").to_dict()
        for label, row in rises.iterrows()
    }
