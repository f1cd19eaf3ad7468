"""The simple models that a run is shown beside."""

import dataclasses

import keras
import numpy as np

from keras_ctr.clicks.blending import LINEAR
from keras_ctr.clicks.calibrating import fit_platt
from keras_ctr.clicks.linear import LinearFit, solve_linear
from keras_ctr.clicks.trainer import Trainer
from keras_ctr.evaluation.metrics import summarize
from keras_ctr.evaluation.results import Result
from keras_ctr.features import Schema
from keras_ctr.model_choice import AUTO, builders
from keras_ctr.training.defaults import small_batch_factor

WITHOUT_BEHAVIOR = "dnn without behavior"


def fit_linear(trainer: Trainer, schema: Schema, sample: int | None = None) -> LinearFit:
    """Logistic or linear regression with a weight for every value."""
    train, held_out, _ = trainer.encoded
    return solve_linear(train, held_out.valid, schema, trainer.recipe.task, sample)


def measured_linear(trainer: Trainer, fit: LinearFit) -> tuple[keras.Model, Result]:
    model = fit.model()
    return model, trainer.measure(LINEAR, model, [], fit.seconds)


def constant_baseline(like: Result, mean_label: float, task: str) -> dict[str, Result]:
    valid, test = (
        dataclasses.replace(each, scores=np.full(len(each.labels), mean_label))
        for each in (like.valid_outcomes, like.outcomes)
    )
    constant = Result("constant", summarize(valid, task), summarize(test, task), 1, 0, 0, [], test, valid)
    return {"constant rate" if task == "binary" else "constant mean": _calibrated(constant, task)}


def simple_baselines(trainer: Trainer, linear: Result) -> dict[str, Result]:
    task = trainer.recipe.task
    name = "logistic regression" if task == "binary" else "linear regression"
    return {**constant_baseline(linear, trainer.mean_label, task), name: _calibrated(linear, task)}


def _calibrated(result: Result, task: str) -> Result:
    """Calibrates a baseline as the model is calibrated, so that the model cannot win by that alone."""
    fit = fit_platt(result.valid_outcomes, task)
    if not fit.helps:
        return dataclasses.replace(result)
    valid, test = (
        dataclasses.replace(each, scores=fit.applied(each.scores, task))
        for each in (result.valid_outcomes, result.outcomes)
    )
    figures = {"valid": summarize(valid, task), "test": summarize(test, task, intervals=True)}
    return dataclasses.replace(result, valid_outcomes=valid, outcomes=test, **figures)  # type: ignore[arg-type]


def without_behavior(trainer: Trainer, schema: Schema) -> dict[str, Result]:
    """What the rows tell by themselves, if the run has a log of behavior."""
    recipe = trainer.recipe
    if not recipe.behavior:
        return {}
    events = recipe.histories.keys()
    blind = schema.only(name for name in schema if not events & {name, *schema[name].sources})
    build = builders(AUTO, recipe.tasks, {}, behavior=True)["dnn"]
    factor = small_batch_factor(trainer.batch_size())
    _, result = trainer.fit("blind", build, blind, keep=False, rate_factor=factor, patience=1, verbose=False)
    return {WITHOUT_BEHAVIOR: _calibrated(result, recipe.task)}


def single_task_baselines(trainer: Trainer, schema: Schema) -> dict[str, dict[str, Result]]:
    """For each of several labels: the simple baselines, and a model that learns that label alone."""
    found = {}
    for label, task in trainer.recipe.tasks.items():
        alone = trainer.for_label(label)
        ((name, build),) = builders("din" if schema.sequences else "dnn", {label: task}, {}).items()
        found[label] = simple_baselines(alone, measured_linear(alone, fit_linear(alone, schema))[1])
        found[label] |= without_behavior(alone, schema)
        found[label][f"{name} for this label alone"] = alone.fit(name, build, schema, keep=False)[1]
    return found
