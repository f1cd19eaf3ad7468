"""`ctr.fit`: Keras's `fit` on a raw table, with the defaults that click models need."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import keras
import numpy as np

from keras_ctr._common.checks import whole_number
from keras_ctr._common.messages import option, say
from keras_ctr._cpu.switch import release_buffers
from keras_ctr.data.encoded_rows import EncodedRows, encode_rows
from keras_ctr.data.holding_out import Splitter, choose_split
from keras_ctr.data.pipeline import dataset_of, in_one_shape
from keras_ctr.evaluation.outcomes import label_task
from keras_ctr.evaluation.scoring import inputs_of
from keras_ctr.features import Schema
from keras_ctr.features.dependence import Dependence, dependence_of
from keras_ctr.features.time_column import choose_time_column
from keras_ctr.layers.graph import declares_a_number, funnels_of, named_outputs, tasks_of
from keras_ctr.optimizers import LazyAdam
from keras_ctr.options import check_learning_rate, check_task_weights
from keras_ctr.tables import Source, Table, open_table
from keras_ctr.tables.labels import Labels, Tasks, by_label, labels_or_nan
from keras_ctr.tables.parsed import parsed_once
from keras_ctr.training.callbacks import AverageWeights, Checkpoint, KeepBest, ShowProgress, Validate
from keras_ctr.training.defaults import default_batch_size, default_learning_rate, is_ensemble
from keras_ctr.training.hardware import Devices, gpu_details
from keras_ctr.training.list_loss import ListLoss
from keras_ctr.training.training_terms import TrainingTerms


def fit(
    model: keras.Model,
    table: Table,
    *,
    label: Labels,
    valid: Table | None = None,
    time: str | None = None,
    split: Literal["random", "time"] | None = None,
    weight: str | None = None,
    task: Tasks = None,
    task_weights: Mapping[str, float] | None = None,
    position: str | None = None,
    offset: str | None = None,
    epochs: int = 50,
    patience: int = 2,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    xla: bool | None = None,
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
        label: The column to predict, or for a model of several tasks a list of them. An empty cell of one
            of several labels counts in no loss or metric.
        valid: The validation rows. By default, a tenth of `table` is held out, as `train` does it.
        time: Without `valid`, the column of when each row happened, whose latest rows are held out. By
            default, the one that orders the schema's rates, or else the one that evidently says so, if any.
        split: "random" holds out random rows even so.
        weight: A column of row weights.
        task: As for `evaluate`.
        task_weights: A factor on each label's loss, 1 by default. A regression's loss is first divided by its
            label's variance.
        position: The column of where a row was shown. Training learns its effect apart, and the model then
            scores a typical position without asking for it.
        offset: A column of numbers to add to the logit in training and validation only.
        epochs: The most passes over the rows.
        patience: Stop after this many epochs in a row without a gain.
        batch_size: By default, one that suits the number of rows and the device.
        learning_rate: By default, the compiled optimizer's, or else one that suits the model.
        xla: Whether to compile the step with XLA. By default, on one GPU. A compiled model keeps its own.
        callbacks: More Keras callbacks. They see the averaged weights and the validation metrics.
        checkpoint: A file to save training in. If it exists, training goes on from it.
        seed: Fixes the held-out rows and the shuffles.
        verbose: Print a line for each epoch.

    Returns:
        Keras's record of each epoch's loss, rate and validation metrics.

    Examples:
        >>> import keras_ctr as ctr
        >>> log = ctr.datasets.generate_clicks(rows=1000)
        >>> model = ctr.models.FM(ctr.Schema.infer(log, exclude=["clicked", "timestamp"]))
        >>> len(ctr.fit(model, log, label="clicked", epochs=2, verbose=False).history["val_auc"])
        2
    """
    whole_number("epochs", epochs)
    check_learning_rate(learning_rate)
    if batch_size is not None:
        whole_number("batch_size", batch_size)
    schema, stated, train = Schema.from_model(model), by_label(label, task), open_table(table)
    if held_out := valid is None:
        train = parsed_once(train)  # Splitting reads it several times.
    tasks = {name: label_task(meaning) for name, meaning in checked_tasks(model, stated, train).items()}
    check_task_weights(task_weights, list(tasks))
    if valid is None:
        roles = [train.spelled(name) for name in (*tasks, weight, position, offset) if name]
        train, valid = _hold_out(train, schema, tasks, roles, time, split, seed, verbose)
    terms = TrainingTerms(train, schema, position, offset)
    rows = encode_rows(train, schema, tasks, weight, extra=terms, adapted=True)
    return fit_encoded(
        model,
        rows,
        encode_rows(open_table(valid), schema, tasks, weight, extra=terms, adapted=held_out),
        tasks=stated,
        weight=weight,
        terms=terms,
        task_weights=task_weights,
        epochs=epochs,
        patience=patience,
        batch_size=batch_size or default_batch_size(len(rows), bool(gpu_details()), is_ensemble(model)),
        learning_rate=learning_rate,
        xla=xla,
        callbacks=callbacks,
        checkpoint=checkpoint,
        seed=seed,
        verbose=verbose,
        valid_is_adapted=held_out,
    )


def fit_encoded(
    model: keras.Model,
    train: EncodedRows,
    valid: EncodedRows,
    *,
    tasks: Mapping[str, Any],
    weight: str | None,
    terms: TrainingTerms,
    task_weights: Mapping[str, float] | None,
    epochs: int,
    patience: int,
    batch_size: int,
    learning_rate: float | None,
    xla: bool | None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    checkpoint: str | os.PathLike[str] | None,
    seed: int,
    verbose: bool,
    valid_is_adapted: bool = False,
) -> keras.callbacks.History:
    """`fit` on rows that are encoded already. They may hold more inputs than the model reads.

    `tasks` holds each label's task, or None where the model tells.
    """
    meanings = tasks_of(model, tasks)
    with Devices.of(model).scope():
        given, model = model, terms.around(model, meanings)
        if getattr(given, "optimizer", None) is None:
            loss_weights = _loss_weights(train, meanings, task_weights or {})
            _compile(model, _loss(train, meanings), loss_weights, learning_rate, xla)
        elif task_weights:
            raise ValueError("The model is compiled, so give its `loss_weights` to `compile`, and not here.")
        else:
            if model is not given:
                model.compile_from_config(given.get_compile_config())
            if learning_rate is not None:
                model.optimizer.learning_rate = learning_rate
    if model is not given:
        tasks = {label: label_task(meaning) for label, meaning in meanings.items()}
    with_lists = isinstance(model.loss, ListLoss)
    dataset = dataset_of(train, list(inputs_of(model)), batch_size, True, seed, with_lists)
    if model.jit_compile:
        dataset = in_one_shape(dataset, min(batch_size, len(train)))
    validate = Validate(
        valid,
        label=list(tasks),
        weight=weight,
        task=tasks,
        adapted=valid_is_adapted,
        by_loss=is_ensemble(model),
    )
    keep_best, progress, done = KeepBest(patience), ShowProgress(), 0
    ours = [AverageWeights(), validate, keep_best]
    if checkpoint is not None:
        ours.append(saver := Checkpoint(checkpoint, keep_best))
        done = epochs if saver.finished else saver.initial_epoch
        if done and verbose:
            say(f"Resuming {model.name} after epoch {saver.initial_epoch}.")
    if verbose and Devices.of(model).is_chief:
        ours.append(progress)
    try:
        return model.fit(
            dataset,
            initial_epoch=done,
            epochs=epochs,
            callbacks=[*ours, *callbacks],
            shuffle=False,
            verbose=0,
        )
    finally:
        progress.on_train_end()  # Gives the terminal its cursor back after Ctrl-C too.
        release_buffers()


def _hold_out(
    table: Source,
    schema: Schema,
    tasks: Mapping[str, str],
    roles: list[str],
    time: str | None,
    split: str | None,
    seed: int,
    verbose: bool,
) -> tuple[Source, Source]:
    unread = [name for name in table.columns if name not in schema]
    time = choose_time_column(table, time or next(iter(schema.training_times), None), split, roles, unread)
    split = choose_split(split, time)
    dependence = dependence_of(table, schema, next(iter(tasks))) if split == "random" else Dependence()
    splitter = Splitter(tasks, split, time=time, seed=seed, dependence=dependence)
    parts = splitter.split_rows({"train": table}, ("train", "valid"))
    if verbose:
        by_time = [f"The latest rows by {time!r} are held out."] if split == "time" else []
        for sentence in (*by_time, *dependence.describe()):
            say(sentence)
    return parts["train"].source, parts["valid"].source


def _loss(rows: EncodedRows, meanings: Mapping[str, str]) -> Any:
    if rows.example.lists is not None and list(meanings.values()) == ["binary"]:
        return ListLoss()
    losses = {
        label: "binary_crossentropy" if meaning == "binary" else "mean_squared_error"
        for label, meaning in meanings.items()
    }
    return losses if len(losses) > 1 else next(iter(losses.values()))


def _compile(
    model: keras.Model,
    loss: Any,
    loss_weights: dict[str, float] | None,
    learning_rate: float | None,
    xla: bool | None,
) -> None:
    # A squared error's gradient is in the label's units, which may be far below the usual epsilon.
    epsilon = 1e-15 if loss == "mean_squared_error" else 1e-7
    optimizer = LazyAdam(learning_rate or default_learning_rate(model), epsilon=epsilon)
    if any(layer.compute_dtype == "float16" for layer in model.layers):
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    model.compile(
        optimizer, loss, loss_weights, jit_compile="auto" if xla is None else xla, auto_scale_loss=False
    )


def _loss_weights(
    rows: EncodedRows, tasks: Mapping[str, str], given: Mapping[str, float]
) -> dict[str, float] | None:
    """Each task's loss is then a mean over the rows that have its label, whatever the batch or replica."""
    if len(tasks) == 1:
        return None
    weights = {}
    for label, values in rows.targets.labels.items():
        known = values[~np.isnan(values)]
        if not len(known):
            raise ValueError(f"Column {label!r} is empty in every row of the training set. Add rows with it.")
        unit = float(known.var(dtype=np.float64) or 1) if tasks[label] == "regression" else 1
        weights[label] = given.get(label, 1) / (len(known) / len(values)) / unit
    return {label: weights[label] for label in tasks}


def checked_tasks(model: keras.Model, stated: Mapping[str, str | None], train: Source) -> dict[str, str]:
    """Refuses a model that would learn clicks with a loss for numbers, or the other way round."""
    meanings, outputs = tasks_of(model, stated), named_outputs(model)
    if outputs and len(stated) == 1:
        raise ValueError(
            f"Model {model.name!r} has the outputs {list(outputs)}. Pass their labels as a list."
        )
    for funnel in funnels_of(model):
        _check_funnel(funnel.click, funnel.conversion, train)
    for label, task in stated.items() if getattr(model, "optimizer", None) is None else ():
        if task == "binary" and tasks_of(model, {label: None}, unclear="binary")[label] != "binary":
            raise ValueError(
                f"Model {model.name!r} ends in a number, but the task of {label!r} is binary. End it in a "
                f"sigmoid, or pass {option('task', 'regression')}."
            )
        states_none = task is None and meanings[label] != "binary" and not declares_a_number(model)
        if states_none and np.isin(next(train.batches([label])).label_numbers(label), (-1, 0, 1)).all():
            raise ValueError(
                f"Column {label!r} holds clicks, but model {model.name!r} does not end in a probability. "
                "End it in a sigmoid, or pass task='regression' to train it with the squared error."
            )
    return meanings


def _check_funnel(click: str, conversion: str, rows: Source) -> None:
    for batch in rows.batches([click, conversion]):
        clicked, converted = (labels_or_nan(batch, label, "binary") for label in (click, conversion))
        if (impossible := (converted == 1) & (clicked == 0)).any():
            raise ValueError(
                f"{conversion!r} is 1 and {click!r} is 0 in {batch.where(int(impossible.argmax()))}, but in "
                "this model a conversion follows a click. Correct the row, name the click first, or use MMoE."
            )
