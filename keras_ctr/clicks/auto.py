"""`model="auto"`: a short list of models and regularisers is tried within a budget of time, and blended."""

import dataclasses
import math
import time
from collections.abc import Mapping
from typing import Any

import keras

from keras_ctr._common.messages import say
from keras_ctr.clicks.blending import blend, blend_weights
from keras_ctr.clicks.trainer import Trainer
from keras_ctr.evaluation.results import Result, selection_score
from keras_ctr.features import Schema
from keras_ctr.model_choice import AUTO, NEED_HISTORY, Builder
from keras_ctr.training.defaults import default_budget, small_batch_factor

_RATES_FOR_AFM = 8  # Its work grows with the square of its fields.
_EPOCHS_TO_CATCH_UP = 3
# With many rows, more members add little and cost most. A budget that the user gives brings them back.
_MANY_ROWS, _FOR_FEW_ROWS = 100_000, ("dcn", "widedeep")


def search(
    trainer: Trainer,
    candidates: Mapping[str, Builder],
    schema: Schema,
    rates: list[str],
    linear: tuple[keras.Model, Result],
    budget: float | None,
) -> tuple[keras.Model, list[Result]]:
    """Returns the blend, and the results of the candidates, the trained `linear` model and the blend."""
    names = [name for name in candidates if schema.sequences or name not in NEED_HISTORY]
    always = "afm" if "afm" in names else "din"  # It stays, so that `explain` has something to show.
    if budget is None and trainer.rows >= _MANY_ROWS:
        names = [name for name in names if name not in _FOR_FEW_ROWS]
    deadline = time.monotonic() + (budget or default_budget(trainer.rows))
    models: dict[str, keras.Model] = {}
    results: dict[str, Result] = {}
    seconds = 0.0
    for name in names:
        left = trainer.devices.gather(deadline - time.monotonic())[0]
        if always in models and left < seconds:
            say(f"The budget leaves no time for {', '.join(names[len(models) :])}.")
            break
        best = max((selection_score(result.valid) for result in results.values()), default=-math.inf)
        stop = _GiveUp(time.monotonic() + left / min(2, len(names) - len(models)), best, trainer)
        chosen = schema.without(rates[_RATES_FOR_AFM:]) if name == "afm" else schema
        factor = small_batch_factor(trainer.batch_size)
        models[name], results[name] = trainer.fit(
            name, candidates[name], chosen, callbacks=[stop], keep=False, rate_factor=factor
        )
        seconds = results[name].seconds / len(results[name].epochs)  # the least that the next would take

    models["linear"], results["linear"] = linear
    outcomes = {name: result.valid_outcomes for name, result in results.items()}
    weights = blend_weights(outcomes, trainer.recipe.task, always)
    say(f"The blend is {' + '.join(f'{weight:.2f} {name}' for name, weight in weights.items())}.")
    model, heaviest = blend(models, weights, AUTO, always), results[max(weights, key=weights.__getitem__)]
    result = trainer.measure(AUTO, model, heaviest.epochs, sum(each.seconds for each in results.values()))
    return model, [*results.values(), dataclasses.replace(result, blend=weights)]


class _GiveUp(keras.callbacks.Callback):
    """Ends training when another epoch would pass the deadline, or the model will not catch up."""

    def __init__(self, deadline: float, best: float, trainer: Trainer) -> None:
        super().__init__()
        self._deadline, self._best, self._devices, self._before = deadline, best, trainer.devices, -math.inf

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._started = time.monotonic()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        now = selection_score(logs)
        behind = self._devices.gather(self._best - now - _EPOCHS_TO_CATCH_UP * (now - self._before))[0] > 0
        late = self._devices.gather(2 * time.monotonic() - self._started - self._deadline)[0] > 0
        self._before = now
        if (late or behind) and not self.model.stop_training:
            say(f"{self.model.name} stops, since it {'has used its time' if late else 'will not catch up'}.")
            self.model.stop_training = True
