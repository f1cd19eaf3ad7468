"""`model="auto"`: TabM for a table, joined by models that attend if the rows have histories."""

import dataclasses
import math
import time
from collections.abc import Mapping
from typing import Any

import keras

from keras_ctr._common.messages import say
from keras_ctr.clicks.blending import LINEAR, blend, blend_weights
from keras_ctr.clicks.trainer import Trainer
from keras_ctr.evaluation.intervals import loss_gain
from keras_ctr.evaluation.results import Result, selection_score
from keras_ctr.features import Schema
from keras_ctr.model_choice import AUTO, NEED_HISTORY, Builder
from keras_ctr.training.defaults import default_budget, small_batch_factor

_EPOCHS_TO_CATCH_UP = 3
_CLEARLY_AHEAD = 2.0  # standard errors


def default_model(
    trainer: Trainer,
    candidates: Mapping[str, Builder],
    schema: Schema,
    linear: tuple[keras.Model, Result],
    budget: float | None,
) -> tuple[keras.Model, list[Result]]:
    """Returns the model, and the results of any members and then its own.

    Where rows are too few for a network to be clearly ahead of the `linear` model, that one joins it.
    """
    models, results = _trained(trainer, candidates, schema, budget)
    task, always = trainer.recipe.task, "din" if "din" in models else next(iter(models))
    best = max(results.values(), key=lambda result: selection_score(result.valid))
    lead, error = loss_gain(best.valid_outcomes, linear[1].valid_outcomes, task)
    if not trainer.devices.gather(lead - _CLEARLY_AHEAD * error)[0] > 0:
        models[LINEAR], results[LINEAR] = linear
    if len(models) == 1:
        models[always].name = AUTO
        return models[always], [dataclasses.replace(best, name=AUTO)]
    weights = blend_weights({name: result.valid_outcomes for name, result in results.items()}, task, always)
    say(f"The blend is {' + '.join(f'{weight:.2f} {name}' for name, weight in weights.items())}.")
    model = blend(models, weights, AUTO, always)
    result = trainer.measure(AUTO, model, best.epochs, sum(each.seconds for each in results.values()))
    return model, [*results.values(), dataclasses.replace(result, blend=weights)]


def _trained(
    trainer: Trainer, candidates: Mapping[str, Builder], schema: Schema, budget: float | None
) -> tuple[dict[str, keras.Model], dict[str, Result]]:
    names = [name for name in candidates if schema.sequences or name not in NEED_HISTORY]
    deadline = time.monotonic() + (budget or default_budget(trainer.rows))
    models: dict[str, keras.Model] = {}
    results: dict[str, Result] = {}
    seconds = 0.0
    for name in names:
        left = trainer.devices.gather(deadline - time.monotonic())[0]
        if "din" in models and left < seconds:  # That one stays, so that `explain` has events to name.
            say(f"The budget leaves no time for {', '.join(names[len(models) :])}.")
            break
        best = max((selection_score(result.valid) for result in results.values()), default=-math.inf)
        stop = _GiveUp(time.monotonic() + left / min(2, len(names) - len(models)), best, trainer)
        factor = None if name == "tabm" else small_batch_factor(trainer.batch_size())
        models[name], results[name] = trainer.fit(
            name, candidates[name], schema, callbacks=[stop], rate_factor=factor
        )
        seconds = results[name].seconds / len(results[name].epochs)  # the least that the next would take
    return models, results


class _GiveUp(keras.callbacks.Callback):
    """Ends training when another epoch would pass the deadline, or the model will not catch up."""

    def __init__(self, deadline: float, best: float, trainer: Trainer) -> None:
        super().__init__()
        self._deadline, self._best, self._devices, self._before = deadline, best, trainer.devices, -math.inf

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._started = time.monotonic()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        now = logs["val_auc"] if "val_auc" in logs else selection_score(logs)  # as `best` is measured
        behind = self._devices.gather(self._best - now - _EPOCHS_TO_CATCH_UP * (now - self._before))[0] > 0
        late = self._devices.gather(2 * time.monotonic() - self._started - self._deadline)[0] > 0
        self._before = now
        if (late or behind) and not self.model.stop_training:
            say(f"{self.model.name} stops, since it {'has used its time' if late else 'will not catch up'}.")
            self.model.stop_training = True
