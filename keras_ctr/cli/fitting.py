"""Trains one model."""

import contextlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras

from keras_ctr.cli.checkpoint import Progress, restore_checkpoint
from keras_ctr.cli.console import say
from keras_ctr.cli.epoch_display import EpochDisplay
from keras_ctr.cli.hardware import Devices, choose_precision, dtype_policy
from keras_ctr.cli.model_zoo import arguments_for, builder, default_learning_rate
from keras_ctr.cli.results import merit
from keras_ctr.cli.settings import FitSettings, Recipe
from keras_ctr.cli.supervisor import Supervisor, training_variables
from keras_ctr.evaluation import evaluate
from keras_ctr.features import Schema
from keras_ctr.optimizers import LazyAdam
from keras_ctr.tables import Source


@dataclass(frozen=True)
class Trainer:
    """What the models of one run share."""

    recipe: Recipe
    schema: Schema
    dataset: Any
    valid: Source
    fit: FitSettings
    devices: Devices

    def train(
        self, name: str, checkpoint: Path, resume: bool, tensorboard: Path | None
    ) -> tuple[keras.Model, Progress]:
        """Returns an ordinary float32 model with the best weights, whatever it was trained under."""
        result = self._build(name, "float32")
        model = self._compiled(name)
        progress = self._restore(name, model, checkpoint) if resume else Progress()

        def validate() -> tuple[float, dict[str, float]]:
            result.set_weights(model.get_weights())
            metrics = evaluate(result, self.valid, label=self.recipe.label, weight=self.recipe.weight)
            curves: dict[str, float] = {
                key: metrics[key] for key in ("auc", "log_loss", "rmse") if key in metrics
            }
            return self.devices.gather(merit(metrics))[0], curves

        writes = self.devices.is_chief
        callbacks = [Supervisor(progress, validate, self.fit.patience, checkpoint if writes else None)]
        if len(progress.epochs) < self.fit.epochs and progress.stale_epochs < self.fit.patience:
            with contextlib.ExitStack() as stack:
                if writes:
                    callbacks.append(EpochDisplay(name, progress))
                    stack.enter_context(callbacks[-1].bar)
                if writes and tensorboard:
                    callbacks.append(keras.callbacks.TensorBoard(str(tensorboard / name), write_graph=False))
                model.fit(
                    self.dataset,
                    initial_epoch=len(progress.epochs),
                    epochs=self.fit.epochs,
                    callbacks=callbacks,
                    shuffle=False,
                    verbose=0,
                )
        result.set_weights(progress.best_weights)
        return result, progress

    def _build(self, name: str, precision: str) -> keras.Model:
        keras.utils.set_random_seed(self.fit.seed)
        with dtype_policy(precision):
            return builder(name)(self.schema, task=self.recipe.task, **arguments_for(name, self.fit))

    def _compiled(self, name: str) -> keras.Model:
        rate = self.fit.learning_rate
        if rate is None:
            rate = default_learning_rate(name, len(self.schema))
        if not 0 < rate < math.inf:
            raise ValueError(f"--learning-rate is {rate:g}. Pass a number above 0, such as 0.003.")
        precision = choose_precision(self.fit.precision)
        with self.devices.scope():
            model = self._build(name, precision)
            optimizer = LazyAdam(rate)
            if precision == "mixed_float16":
                optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
            loss = "binary_crossentropy" if self.recipe.task == "binary" else "mean_squared_error"
            model.compile(optimizer, loss, auto_scale_loss=False)
            optimizer.build(model.trainable_variables)
        return model

    def _restore(self, name: str, model: keras.Model, checkpoint: Path) -> Progress:
        if len(set(self.devices.gather(float(checkpoint.exists())))) > 1:
            raise ValueError(
                f"Only some workers can see {checkpoint}. To resume, put --out on a disk that they share, "
                "or copy the chief's folder to each."
            )
        if not checkpoint.exists():
            return Progress()
        with self.devices.scope():
            progress = restore_checkpoint(checkpoint, training_variables(model))
        say(f"Resuming {name} after epoch {len(progress.epochs)}.")
        return progress
