"""Builds and fits the models of one run, in its precision, on its devices and with its checkpoints."""

import dataclasses
import time

import keras

from keras_ctr._common import __version__, messages
from keras_ctr._common.messages import option, say
from keras_ctr.features.encodings import digest
from keras_ctr.training.defaults import Builder, default_batch_size
from keras_ctr.training.fitting import fit
from keras_ctr.training.hardware import Devices, choose_precision, dtype_policy
from keras_ctr.training.options import Fitting
from keras_ctr.training.preparation import Prepared
from keras_ctr.training.run_folder import RunFolder


class Trainer:
    def __init__(
        self,
        prepared: Prepared,
        fitting: Fitting,
        devices: Devices,
        folder: RunFolder | None,
        names: list[str],
    ) -> None:
        self._prepared, self._fitting, self._devices, self._folder = prepared, fitting, devices, folder
        self._precision = choose_precision(fitting.precision)
        self._batch_size = fitting.batch_size or default_batch_size(prepared.parts["train"].rows)
        # Differs between runs whose checkpoints must not be mixed. How long to go on may change.
        settings = dataclasses.replace(fitting, epochs=1, patience=1, resume=False, tensorboard=False)
        inputs = [prepared.schema.input_name(column) for column in prepared.schema]
        counts = [(part.rows, part.clicks) for part in prepared.parts.values()]
        self._key = digest(
            repr([__version__, names, settings, self._precision, prepared.recipe, inputs, counts])
        )
        if folder:
            self._announce_start(folder)
        replicas = f" on {devices.strategy.num_replicas_in_sync} replicas" if devices.strategy else ""
        say(f"Training in {self._precision}{replicas}, with batches of {self._batch_size:,}.")

    def fit(self, name: str, build: Builder) -> tuple[keras.Model, list[dict[str, float]], float]:
        """Returns an ordinary float32 model with the best weights, each epoch's figures, and the seconds."""
        prepared, fitting, folder, started = self._prepared, self._fitting, self._folder, time.monotonic()
        with self._devices.scope():
            model = self._build(name, build, self._precision)
        checkpoint = folder and folder.unfinished / f"{self._key}-{name}.npz"
        if checkpoint and not fitting.resume:
            checkpoint.unlink(missing_ok=True)
        callbacks = []
        if folder and fitting.tensorboard and self._devices.is_chief:
            callbacks.append(keras.callbacks.TensorBoard(str(folder.tensorboard / name), write_graph=False))
        history = fit(
            model,
            prepared.parts["train"].source,
            label=prepared.recipe.label,
            valid=prepared.parts["valid"].source,
            weight=prepared.recipe.weight,
            task=prepared.recipe.task,
            epochs=fitting.epochs,
            patience=fitting.patience,
            batch_size=self._batch_size,
            learning_rate=fitting.learning_rate,
            callbacks=callbacks,
            checkpoint=checkpoint,
            seed=prepared.recipe.seed,
            verbose=messages.verbose.get(),
        ).history
        result = self._build(name, build, "float32")
        result.set_weights(model.get_weights())
        epochs = [
            dict(zip(history, map(float, row), strict=True)) for row in zip(*history.values(), strict=True)
        ]
        return result, epochs, time.monotonic() - started

    def _build(self, name: str, build: Builder, precision: str) -> keras.Model:
        keras.utils.set_random_seed(self._prepared.recipe.seed)
        with dtype_policy(precision):
            model = build(self._prepared.schema)
        if not isinstance(model, keras.Model):
            raise TypeError(f"The function {name} must return a keras.Model, but returned {model!r}.")
        if model.name.startswith("functional"):
            model.name = name
        return model

    def _announce_start(self, folder: RunFolder) -> None:
        checkpoints = [path.name for path in folder.unfinished.glob("*.npz")]
        resumable, resume = any(name.startswith(self._key) for name in checkpoints), self._fitting.resume
        if resume and checkpoints and not resumable:
            raise ValueError(
                f"The interrupted run in {folder.path} had other data, options or another keras-ctr release. "
                f"Repeat them exactly to resume it, or drop {option('resume')} to start anew."
            )
        if resume and not checkpoints:
            say(f"There is no interrupted run in {folder.path}. Starting from the beginning.")
        if resumable and not resume:
            say(f"Starting anew, though {folder.path} holds this run interrupted: see {option('resume')}.")
