"""Builds and fits the models of one run, in its precision, on its devices and with its checkpoints."""

import copy
import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import keras
import pandas as pd

from keras_ctr import _compat
from keras_ctr._common import __version__, messages
from keras_ctr._common.messages import option, say
from keras_ctr.clicks.calibrating import fit_platt, with_calibration
from keras_ctr.clicks.encoding import HeldOut
from keras_ctr.clicks.preparation import Prepared
from keras_ctr.data.row_hashes import digest_of
from keras_ctr.evaluation.results import Result, measure
from keras_ctr.features import Schema
from keras_ctr.features.base import digest
from keras_ctr.layers.graph import funnels_of, output_bias
from keras_ctr.model_choice import MODELS, Builder
from keras_ctr.options import Fitting
from keras_ctr.training.defaults import default_batch_size, default_learning_rate, is_ensemble
from keras_ctr.training.fitting import checked_tasks, fit_encoded
from keras_ctr.training.hardware import Devices, choose_precision, dtype_policy, gpu_details


class Folder(Protocol):
    """Where a training keeps its checkpoints and curves."""

    path: Path
    unfinished: Path
    tensorboard: Path

    def checkpoint(self, name: str) -> Path: ...


class Trainer:
    def __init__(
        self,
        prepared: Prepared,
        fitting: Fitting,
        devices: Devices,
        folder: Folder | None,
        names: list[str],
        callbacks: Sequence[keras.callbacks.Callback] = (),
    ) -> None:
        self.recipe, self.devices, self.rows = prepared.recipe, devices, prepared.parts["train"].rows
        self._parts, self._fitting, self._folder = prepared.parts, fitting, folder
        self.encoded, self._callbacks = prepared.encoded, callbacks
        self._precision = choose_precision(fitting.precision)
        # Differs between runs whose checkpoints must not be mixed. How long to go on may change.
        settings = dataclasses.replace(
            fitting, epochs=1, patience=1, budget=None, resume=False, tensorboard=False
        )
        inputs = [prepared.schema.input_name(column) for column in prepared.schema]
        counts = [(part.rows, part.clicks) for part in prepared.parts.values()]
        # Equal counts and vocabularies do not make equal rows.
        rows = digest_of(self._parts["valid"].source, self.recipe, prepared.schema) if folder else None
        self._key = digest(
            repr([__version__, names, settings, self._precision, prepared.recipe, inputs, counts, rows])
        )
        if folder:
            self._announce_start(folder)
        replicas = f" on {devices.strategy.num_replicas_in_sync} replicas" if devices.strategy else ""
        size = self.batch_size(ensemble=names[0] == "tabm")
        say(f"Training in {self._precision}{replicas}, with batches of {size:,}.")

    def batch_size(self, ensemble: bool = False) -> int:
        return self._fitting.batch_size or default_batch_size(self.rows, bool(gpu_details()), ensemble)

    @property
    def mean_label(self) -> float:
        return self._parts["train"].labels[self.recipe.label].mean

    def for_label(self, label: str) -> "Trainer":
        """A trainer of one of several labels, on the rows that have it."""
        alone, task = copy.copy(self), self.recipe.tasks[label]
        alone.recipe = dataclasses.replace(self.recipe, label=label, task=task, other_labels={})
        alone.encoded = self.encoded.with_label(label)
        alone._key = f"{self._key}-{digest(label)}"
        return alone

    def fit(
        self,
        name: str,
        build: Builder,
        schema: Schema,
        keep: bool = True,
        rate_factor: float | None = None,
        **settings: Any,
    ) -> tuple[keras.Model, Result]:
        """Trains a model. One that is kept gets the user's callbacks, and is left uncompiled in float32."""
        recipe, fitting, folder, started = self.recipe, self._fitting, self._folder, time.monotonic()
        with self.devices.scope():
            model = self._build(name, build, schema, self._precision)
        checkpoint = folder.checkpoint(f"{self._key}-{name}-{_design_of(model)}") if folder else None
        default_rate = rate_factor and rate_factor * default_learning_rate(model)
        own = {
            "epochs": fitting.epochs,
            "patience": fitting.patience,
            "learning_rate": fitting.learning_rate or default_rate,
        }
        settings = {**own, "verbose": messages.verbose.get(), **settings}
        if keep:
            settings["callbacks"] = [*settings.get("callbacks", ()), *self._callbacks]
        if folder and fitting.tensorboard and self.devices.is_chief:
            board = keras.callbacks.TensorBoard(str(folder.tensorboard / name), write_graph=False)
            settings["callbacks"] = [*settings.get("callbacks", ()), board]
        checked_tasks(model, recipe.tasks, self._parts["train"].source)
        history = fit_encoded(
            model,
            self.encoded.train,
            self.encoded.held_out.valid,
            tasks=recipe.tasks,
            weight=recipe.weight,
            terms=self.encoded.terms,
            task_weights=fitting.task_weights if recipe.other_labels else None,
            batch_size=self.batch_size(is_ensemble(model)),
            xla=fitting.xla,
            checkpoint=checkpoint,
            seed=recipe.seed,
            **settings,
        ).history
        if keep or self._precision != "float32" or self.devices.strategy:
            trained, model = model, self._build(name, build, schema, "float32")
            model.set_weights(trained.get_weights())
        epochs = pd.DataFrame(history).to_dict("records")
        return model, self.measure(name, model, epochs, time.monotonic() - started)

    def measure(
        self,
        name: str,
        model: keras.Model,
        epochs: list[dict[str, float]],
        seconds: float,
        held_out: HeldOut | None = None,
    ) -> Result:
        """A model of another schema needs the `held_out` rows in its own encoding."""
        (valid, test, _), recipe = held_out or self.encoded.held_out, self.recipe
        return measure(name, model, recipe.tasks, recipe.weight, valid, test, epochs=epochs, seconds=seconds)

    def calibrated(self, model: keras.Model, result: Result) -> tuple[keras.Model, Result]:
        """Calibrates on the validation rows each output that they show to be off."""
        tasks = self.recipe.tasks
        fits = {label: fit_platt(result.of(label).valid_outcomes, task) for label, task in tasks.items()}
        fits = {label: fit for label, fit in fits.items() if fit.helps}
        if not fits or funnels_of(model):  # A funnel's rates must stay each other's products.
            return model, result
        say(f"Calibrating {', '.join(map(repr, fits))} on the validation rows.")
        model = with_calibration(model, fits, tasks)
        again = self.measure(result.name, model, result.epochs, result.seconds)
        return model, dataclasses.replace(again, blend=result.blend)

    def _build(self, name: str, build: Builder, schema: Schema, precision: str) -> keras.Model:
        keras.utils.set_random_seed(self.recipe.seed)
        with dtype_policy(precision):
            model = build(schema)
        if not isinstance(model, keras.Model):
            raise TypeError(f"The function {name} must return a keras.Model, but returned {model!r}.")
        if model.name.startswith("functional"):
            model.name = name
        for label, task in self.recipe.tasks.items() if name in MODELS else ():
            if task == "regression":  # Small steps would never get as far as a mean in the thousands.
                self._set_units(model, label)
        return model

    def _set_units(self, model: keras.Model, label: str) -> None:
        mean = self._parts["train"].labels[label].mean
        if is_ensemble(model):
            towers = model.get_layer("towers")
            towers.center.assign(mean)
            towers.spread.assign(self.encoded.train.targets.labels[label].std(dtype="float64") or 1.0)
        elif (bias := output_bias(model, label)) is not None:
            bias.assign([mean])

    def _announce_start(self, folder: Folder) -> None:
        checkpoints = [path.name for path in folder.unfinished.glob("*.npz")]
        resumable, resume = any(name.startswith(self._key) for name in checkpoints), self._fitting.resume
        if resume and checkpoints and not resumable:
            raise ValueError(
                f"The interrupted run in {folder.path} had other data, options or another keras-ctr release. "
                f"Repeat them exactly to resume it, or drop {option('resume')} to start anew."
            )
        if resume and not checkpoints:
            say(f"There is no interrupted run in {folder.path}. Starting from the beginning.")


def _design_of(model: keras.Model) -> str:
    """Tells apart models of one name, such as those of a function that was edited after a kill."""
    layers = [
        (type(layer).__name__, [(k, v) for k, v in sorted(vars(layer).items()) if _is_setting(k, v)])
        for layer in _compat.all_layers(model)
    ]
    return digest(repr([layers, [tuple(weight.shape) for weight in model.weights]]))


def _is_setting(name: str, value: object) -> bool:
    return not name.startswith("_") and name not in ("name", "seed") and isinstance(value, int | float | str)
