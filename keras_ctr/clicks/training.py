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
from keras_ctr.clicks.linear import LinearFit
from keras_ctr.clicks.preparation import Prepared
from keras_ctr.clicks.trainer import Trainer
from keras_ctr.clicks.verdict import with_verdict
from keras_ctr.evaluation.intervals import loss_gain
from keras_ctr.evaluation.metrics import mean_loss
from keras_ctr.evaluation.results import add_attention, winner_of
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
        fit = fit_linear(trainer, schema.without(prepared.chosen_rates))
        plain, richer = measured_linear(trainer, fit), _with_helpful_rates(trainer, prepared, fit, notes)
        schema = (richer or fit).schema
        baselines = {recipe.label: simple_baselines(trainer, plain[1]) | without_behavior(trainer, schema)}

    if auto:
        linear = measured_linear(trainer, richer) if richer else plain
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
    trainer: Trainer, prepared: Prepared, plain: LinearFit, notes: list[str]
) -> LinearFit | None:
    """A linear model with the chosen rates, if they help it by more than a standard error."""
    if not prepared.chosen_rates:
        return None
    task, sample = plain.task, _ROWS_TO_TRY_RATES if trainer.rows > _ROWS_TO_TRY_RATES else None
    plain = fit_linear(trainer, plain.schema, sample) if sample else plain
    richer = fit_linear(trainer, prepared.schema, sample)
    better, error = loss_gain(richer.outcomes, plain.outcomes, task)
    helps = trainer.devices.gather(better - error)[0] > 0
    without, with_rates = mean_loss(plain.outcomes, task), mean_loss(richer.outcomes, task)
    notes.append(
        f"The rates take a linear model's validation loss from {without:.4f} to {with_rates:.4f}, so "
        f"they are {'used' if helps else 'left out'}."
    )
    say(notes[-1])
    return richer if helps else None
