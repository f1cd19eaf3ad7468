"""Which columns a model relies on."""

import keras

from keras_ctr.data.recipe import sample_rows
from keras_ctr.evaluation.metrics import Outcomes, mean_loss
from keras_ctr.evaluation.scoring import predict
from keras_ctr.features import Schema
from keras_ctr.tables import Source

_MOST_ROWS, _MOST_SCORES = 10_000, 100_000


def permutation_importance(
    model: keras.Model, rows: Source, outcomes: Outcomes, task: str
) -> dict[str, float]:
    """For each raw column, the rise in log loss or RMSE when its cells are shuffled, the largest first.

    What is derived from a column is computed from the shuffled cells. Parallel histories move together,
    under the name of the first.
    """
    schema = Schema.from_model(model)
    groups = [[name] for name in schema.raw_columns if name in schema.fields] + list(
        schema.sequences.values()
    )
    every = -(-len(outcomes.labels) // min(_MOST_ROWS, max(_MOST_SCORES // len(groups), 200)))
    sample = sample_rows(rows, every, schema)
    shuffled = sample.sample(frac=1, random_state=0).reset_index(drop=True)
    labels, weights = (
        outcomes.labels[::every],
        None if outcomes.weights is None else outcomes.weights[::every],
    )
    if weights is not None and not weights.any():
        return {}

    def loss(names: list[str]) -> float:
        scores = predict(model, {**sample, **shuffled[names]})
        return mean_loss(Outcomes(labels, scores, weights), task)

    intact = loss([])
    rises = {names[0]: loss(names) - intact for names in groups}
    return dict(sorted(rises.items(), key=lambda item: -item[1]))
