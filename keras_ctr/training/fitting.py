"""`ctr.fit`: Keras's `fit` on a raw table, with the defaults that click models need."""

import os
from collections.abc import Sequence

import keras
import numpy as np

from keras_ctr._common.checks import whole_number
from keras_ctr._common.messages import option, say
from keras_ctr._cpu.switch import release_buffers
from keras_ctr.data import make_dataset
from keras_ctr.data.holding_out import count_rows, split_rows
from keras_ctr.data.recipe import Recipe
from keras_ctr.evaluation.metrics import label_task
from keras_ctr.features import Schema
from keras_ctr.layers.graph import task_of
from keras_ctr.optimizers import LazyAdam
from keras_ctr.tables import Source, Table, open_table
from keras_ctr.training.callbacks import AverageWeights, Checkpoint, KeepBest, ShowProgress, Validate
from keras_ctr.training.defaults import default_batch_size, default_learning_rate
from keras_ctr.training.hardware import Devices
from keras_ctr.training.options import check_learning_rate


def fit(
    model: keras.Model,
    table: Table,
    *,
    label: str,
    valid: Table | None = None,
    weight: str | None = None,
    task: str | None = None,
    epochs: int = 50,
    patience: int = 2,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    checkpoint: str | os.PathLike[str] | None = None,
    seed: int = 0,
    verbose: bool = True,
) -> keras.callbacks.History:
    """Trains a model until it stops gaining on held-out rows, and leaves the best averaged weights in it.

    A model that is not compiled gets `LazyAdam` and its task's loss. Everything else that this adds to
    `model.fit` is in `ctr.callbacks`.

    Args:
        model: A model built on a `Schema`, built in or your own.
        table: The training rows.
        label: The column to predict.
        valid: The rows that judge each epoch. By default, a random tenth of `table` is held out.
        weight: A column of row weights.
        task: As for `evaluate`.
        epochs: The most passes over the rows.
        patience: Stop after this many epochs in a row without a gain.
        batch_size: By default, one that suits the number of rows.
        learning_rate: By default, the compiled optimizer's, or else one that suits the model.
        callbacks: More Keras callbacks. They see the averaged weights and the validation metrics.
        checkpoint: A file to save training in. If it exists, training goes on from it.
        seed: Fixes the held-out rows and the shuffles.
        verbose: Print a line for each epoch.

    Returns:
        Keras's record of each epoch's loss, rate and validation metrics.

    Example:
        >>> import keras_ctr as ctr
        >>> log = ctr.datasets.generate_clicks(rows=1000)
        >>> model = ctr.models.FM(ctr.Schema.infer(log, exclude=["clicked", "timestamp"]))
        >>> len(ctr.fit(model, log, label="clicked", epochs=2, verbose=False).history["val_auc"])
        2
    """
    whole_number("epochs", epochs)
    check_learning_rate(learning_rate)
    schema, train = Schema.from_model(model), open_table(table)
    meaning = _checked_task(model, task, train, label)
    recipe = Recipe(label, label_task(meaning), seed=seed)
    if held_out := valid is None:
        parts = split_rows(recipe, schema, {"train": train}, "random", ("train", "valid"))
        train, valid = parts["train"].source, parts["valid"].source
    batch_size = default_batch_size(count_rows(train, recipe).rows) if batch_size is None else batch_size
    dataset = make_dataset(
        train,
        schema,
        label=label,
        weight=weight,
        task=recipe.task,
        batch_size=batch_size,
        shuffle=True,
        seed=seed,
    )
    with Devices.of(model).scope():
        if getattr(model, "optimizer", None) is None:
            optimizer = LazyAdam(learning_rate or default_learning_rate(model.name, len(schema)))
            if any(layer.compute_dtype == "float16" for layer in model.layers):
                optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
            loss = "binary_crossentropy" if meaning == "binary" else "mean_squared_error"
            model.compile(optimizer, loss, auto_scale_loss=False)
        elif learning_rate is not None:
            model.optimizer.learning_rate = learning_rate

    keep_best, progress, first = KeepBest(patience), ShowProgress(), 0
    ours = [
        AverageWeights(),
        Validate(valid, label=label, weight=weight, task=task, adapted=held_out),
        keep_best,
    ]
    if checkpoint is not None:
        ours.append(saver := Checkpoint(checkpoint, keep_best))
        first = epochs if saver.finished else saver.initial_epoch
        if first and verbose:
            say(f"Resuming {model.name} after epoch {saver.initial_epoch}.")
    if verbose and Devices.of(model).is_chief:
        ours.append(progress)
    try:
        return model.fit(
            dataset,
            initial_epoch=first,
            epochs=epochs,
            callbacks=[*ours, *callbacks],
            shuffle=False,
            verbose=0,
        )
    finally:
        progress.on_train_end()  # Gives the terminal its cursor back after Ctrl-C too.
        release_buffers()


def _checked_task(model: keras.Model, task: str | None, train: Source, label: str) -> str:
    """Refuses a model that would learn clicks with a loss for numbers, or the other way round."""
    meaning = task_of(model, task)
    if getattr(model, "optimizer", None) is not None:
        return meaning
    if task == "binary" and task_of(model, unclear="binary") != "binary":
        raise ValueError(
            f"Model {model.name!r} ends in a number, but the task is binary. End it in a sigmoid, or pass "
            f"{option('task', 'regression')}."
        )
    states_none = task is None and meaning != "binary" and model.layers[-1].name != "prediction"
    if states_none and np.isin(next(train.batches([label])).label_numbers(label), (-1, 0, 1)).all():
        raise ValueError(
            f"Column {label!r} holds clicks, but model {model.name!r} does not end in a probability. "
            "End it in a sigmoid, or pass task='regression' to train it with the squared error."
        )
    return meaning
