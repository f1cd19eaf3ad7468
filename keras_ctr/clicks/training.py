"""Trains a click model: the baselines, the chosen or default model, calibration and the verdict."""

from collections.abc import Mapping

import keras

from keras_ctr._common.messages import say
from keras_ctr.clicks.auto import search
from keras_ctr.clicks.baselines import fit_linear, simple_baselines, single_task_baselines, without_behavior
from keras_ctr.clicks.preparation import Prepared
from keras_ctr.clicks.trainer import Trainer
from keras_ctr.clicks.verdict import with_verdict
from keras_ctr.evaluation.metrics import mean_loss
from keras_ctr.evaluation.results import Result, add_attention, winner_of
from keras_ctr.features import Schema
from keras_ctr.model_choice import Builder
from keras_ctr.training.trained import Trained


def train_clicks(
    prepared: Prepared, trainer: Trainer, models: Mapping[str, Builder], auto: bool, budget: float | None
) -> Trained:
    """With `auto` the models are blended. Otherwise the one that is best on validation is kept."""
    recipe, notes, schema = prepared.recipe, list(prepared.notes), prepared.schema
    if recipe.other_labels:
        baselines = single_task_baselines(trainer, schema)
    else:
        schema, plain, linear = _with_helpful_rates(trainer, prepared, notes)
        baselines = {recipe.label: simple_baselines(trainer, plain) | without_behavior(trainer, schema)}

    def finished(model: keras.Model, result: Result) -> tuple[keras.Model, Result]:
        model, result = trainer.calibrated(model, result)
        add_attention(result, model, prepared.parts["test"].source)
        return model, result

    if auto:
        rates = [name for name in prepared.chosen_rates if name in schema]
        best, results = search(trainer, models, schema, rates, linear, budget)
        best, winner = finished(best, results.pop())
        results.append(winner)
    else:
        results = []
        for name, build in models.items():
            model, result = finished(*trainer.fit(name, build, schema))
            results.append(result)
            if (winner := winner_of(results, recipe.tasks)) is result:
                best = model
    return with_verdict(prepared, best, winner, results, baselines, notes, {})


def _with_helpful_rates(
    trainer: Trainer, prepared: Prepared, notes: list[str]
) -> tuple[Schema, Result, tuple[keras.Model, Result]]:
    """Returns the schema to use, the result of a linear model without rates, and one on that schema."""
    schema, plain = prepared.schema, prepared.schema.without(prepared.chosen_rates)
    baseline = fit_linear(trainer, plain)
    if not prepared.chosen_rates:
        return schema, baseline[1], baseline
    richer = fit_linear(trainer, schema)
    without, with_rates = (
        mean_loss(each.valid_outcomes, trainer.recipe.task) for _, each in (baseline, richer)
    )
    helps = trainer.devices.gather(without - with_rates)[0] > 0
    notes.append(
        f"The rates take a linear model's validation loss from {without:.4f} to {with_rates:.4f}, so "
        f"they are {'used' if helps else 'left out'}."
    )
    say(notes[-1])
    return (schema, baseline[1], richer) if helps else (plain, baseline[1], baseline)
