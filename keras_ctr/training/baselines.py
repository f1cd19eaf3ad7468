"""The simple models that a run is shown beside, and warnings of a result that is too good or no good."""

import dataclasses
from collections.abc import Mapping
from functools import partial

import keras
import numpy as np

from keras_ctr.evaluation.metrics import Outcomes, mean_loss, summarize
from keras_ctr.evaluation.results import METRIC_NAMES, Result
from keras_ctr.features import Schema
from keras_ctr.layers import Linear
from keras_ctr.training.trainer import Trainer

_TOO_GOOD = 0.999
# Its curve does not recover from a fall.
_LINEAR_SETTINGS = {"patience": 1, "epochs": 20, "verbose": False}


def _linear_model(schema: Schema, task: str) -> keras.Model:
    inputs = schema.inputs()
    activation, name = ("sigmoid", "probability") if task == "binary" else ("linear", "prediction")
    last = keras.layers.Activation(activation, dtype="float32", name=name)
    return keras.Model(inputs, last(Linear(schema, dtype="float32", name="weights")(inputs)))


def fit_linear(trainer: Trainer, schema: Schema) -> tuple[keras.Model, Result]:
    """Logistic or linear regression with a weight for every value."""
    build = partial(_linear_model, task=trainer.recipe.task)
    rate = 0.3 / max(len(schema), 10)  # A step moves the score by every column's weight.
    return trainer.fit("linear", build, schema, keep=False, learning_rate=rate, **_LINEAR_SETTINGS)


def baselines(linear: Result, mean_label: float, task: str) -> dict[str, Result]:
    valid, test = (
        Outcomes(each.labels, np.full(len(each.labels), mean_label), each.weights, each.groups)
        for each in (linear.valid_outcomes, linear.outcomes)
    )
    constant = Result("constant", summarize(valid, task), summarize(test, task), 1, 0, 0, [], test, valid)
    names = (
        ("constant rate", "logistic regression")
        if task == "binary"
        else ("constant mean", "linear regression")
    )
    return dict(
        zip(names, (constant, dataclasses.replace(linear, gain=None, gain_interval=None)), strict=True)
    )


def doubts(
    winner: Result, simple: Mapping[str, Result], importance: Mapping[str, float], task: str
) -> list[str]:
    """Sentences about a model that does not beat a baseline on the test rows, or is all but perfect."""
    (constant_name, constant), (linear_name, linear) = simple.items()
    sentences = []
    for name, baseline, metric in ((constant_name, constant, "log_loss"), (linear_name, linear, "auc")):
        metric = metric if task == "binary" else "rmse"
        ours, theirs = winner.test[metric], baseline.test[metric]
        if (ours <= theirs) if metric == "auc" else (ours >= theirs):
            sentences.append(
                f"{winner.name} does not beat the {name} on the test rows: its {METRIC_NAMES[metric]} is "
                f"{ours:.4f} against {theirs:.4f}. It may need more rows, or more telling columns."
            )
    explained = 1 - (mean_loss(winner.outcomes, task) / (mean_loss(constant.outcomes, task) + 1e-12)) ** 2
    if winner.test.get("auc", explained) > _TOO_GOOD and importance:
        sentences.append(
            f"{winner.name} is all but perfect on the test rows, and relies most on column "
            f"{next(iter(importance))!r}. Check that this column is known before the outcome."
        )
    return sentences
