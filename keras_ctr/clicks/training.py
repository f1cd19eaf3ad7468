"""Trains a click model: the baselines, the chosen or default model, calibration and the verdict."""

from collections.abc import Mapping

from keras_ctr._common.messages import say
from keras_ctr.clicks.auto import default_model
from keras_ctr.clicks.baselines import (
    fit_linear,
    measured_linear,
    simple_baselines,
    single_task_baselines,
    without_behavior,
)
from keras_ctr.clicks.linear import LinearFit, solve_linear
from keras_ctr.clicks.preparation import Prepared
from keras_ctr.clicks.trainer import Trainer
from keras_ctr.clicks.verdict import with_verdict
from keras_ctr.evaluation.intervals import gain
from keras_ctr.evaluation.metrics import mean_loss
from keras_ctr.evaluation.results import add_attention, winner_of
from keras_ctr.features import Schema
from keras_ctr.model_choice import Builder
from keras_ctr.training.trained import Trained

_ROWS_TO_TRY_RATES = 25_000


def train_clicks(
    prepared: Prepared,
    trainer: Trainer,
    models: Mapping[str, Builder],
    auto: bool,
    budget: float | None,
    report: bool,
) -> Trained:
    """With `auto` the models make up the default. Otherwise the one that is best on validation is kept."""
    recipe, notes, schema = prepared.recipe, list(prepared.notes), prepared.schema
    if recipe.other_labels:
        baselines = single_task_baselines(trainer, schema)
    else:
        plain = fit_linear(trainer, schema.without(prepared.chosen_rates))
        schema, richer = _with_helpful_rates(trainer, prepared, notes)
        baselines = {recipe.label: simple_baselines(trainer, plain[1]) | without_behavior(trainer, schema)}

    if auto:
        linear = measured_linear(trainer, schema, richer) if richer else plain
        best, results = default_model(trainer, models, schema, linear, budget)
        best, winner = trainer.calibrated(best, results.pop())
        results.append(winner)
    else:
        results = []
        for name, build in models.items():
            model, result = trainer.calibrated(*trainer.fit(name, build, schema))
            results.append(result)
            if report and len(models) > 1:  # Only the best is kept until the report is drawn.
                add_attention(result, model, prepared.parts["test"].source)
            if (winner := winner_of(results, recipe.tasks)) is result:
                best = model
    return with_verdict(prepared, best, winner, results, baselines, notes, {}, report)


def _with_helpful_rates(
    trainer: Trainer, prepared: Prepared, notes: list[str]
) -> tuple[Schema, LinearFit | None]:
    """The chosen rates stay if they help a linear model by more than a standard error. It then comes too."""
    if not prepared.chosen_rates:
        return prepared.schema, None
    schemas, task = (prepared.schema.without(prepared.chosen_rates), prepared.schema), trainer.recipe.task
    train, valid = trainer.encoded.train, trainer.encoded.held_out.valid
    plain, richer = (solve_linear(train, valid, each, task, _ROWS_TO_TRY_RATES) for each in schemas)
    better, error = gain("log_loss" if task == "binary" else "rmse", richer.outcomes, plain.outcomes)
    helps = trainer.devices.gather(better - error)[0] > 0
    without, with_rates = mean_loss(plain.outcomes, task), mean_loss(richer.outcomes, task)
    notes.append(
        f"The rates take a linear model's validation loss from {without:.4f} to {with_rates:.4f}, so "
        f"they are {'used' if helps else 'left out'}."
    )
    say(notes[-1])
    return (prepared.schema, richer) if helps else (schemas[0], None)
