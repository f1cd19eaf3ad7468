"""`ctr.train`: from a table to a measured model."""

import contextlib
import dataclasses
import importlib.util
import json
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import keras

from keras_ctr._common import messages
from keras_ctr._common.messages import option, options, say
from keras_ctr.evaluation.importance import permutation_importance
from keras_ctr.evaluation.metrics import mean_loss
from keras_ctr.evaluation.report import render_report
from keras_ctr.evaluation.results import add_attention, compare, winner_of
from keras_ctr.features import Schema
from keras_ctr.tables import Table, open_table
from keras_ctr.training.auto import search
from keras_ctr.training.baselines import baselines, doubts, fit_linear
from keras_ctr.training.defaults import AUTO, NEED_HISTORY, Builder, builders, is_auto
from keras_ctr.training.hardware import Devices
from keras_ctr.training.options import Columns, Events, Fitting, Split, Task
from keras_ctr.training.planning import plan_columns
from keras_ctr.training.preparation import Prepared, prepare
from keras_ctr.training.run import Run, open_like
from keras_ctr.training.run_folder import FORMAT_VERSION, REPORT, RunFolder, to_json
from keras_ctr.training.trainer import Trainer

Model = str | Callable[[Schema], keras.Model]


def train(
    table: Table,
    *,
    label: str | None = None,
    valid: Table | None = None,
    test: Table | None = None,
    model: Model | Sequence[Model] = AUTO,
    task: Task = "binary",
    weight: str | None = None,
    split: Split | None = None,
    columns: Columns | None = None,
    events: Events | None = None,
    fitting: Fitting | None = None,
    out: str | os.PathLike[str] | None = None,
    seed: int = 0,
    verbose: bool = True,
) -> Run:
    """Infers a schema, holds out rows, fits a model and measures it. This is what `keras-ctr train` calls.

    Args:
        table: A table of impressions, or a log of events.
        label: The column to predict. Without one, every row is a positive, and `events` is needed.
        valid: The rows that judge epochs and models. By default, a tenth of `table`.
        test: The rows that the result is measured on. By default, a tenth of `table`.
        model: "auto" blends a short list of models. Otherwise a built-in model's name, or a function from
            a schema to a model. Several are compared, and the best on validation is kept.
        task: "binary" for clicks, or "regression" for any number.
        weight: A column of row weights.
        split: Hold out "random" rows, the latest ("time"), or each user's "last" events.
        columns: Kinds to use in place of the inferred ones, and columns to leave out.
        events: The user, item and time columns of an event log.
        fitting: Settings for the models and their training.
        out: A folder to save the run in, as `Run.save` does, and to keep checkpoints in meanwhile.
        seed: Fixes splits, sampling and weights. It is given to `keras.utils.set_random_seed`.
        verbose: Print the schema and progress on standard error.

    Example:
        >>> import keras_ctr as ctr
        >>> log = ctr.datasets.generate_clicks(rows=1000)
        >>> events = ctr.Events(time="timestamp")
        >>> run = ctr.train(log, label="clicked", model="fm", events=events, verbose=False)
        >>> run.metrics["test"]["rows"], run.predict(log).shape
        (100, (1000,))
    """
    columns, fitting = columns or Columns(), fitting or Fitting()
    devices, models = Devices.named(fitting.strategy), builders(model, task, fitting.model_options)
    folder = None if out is None else RunFolder(out)
    if folder is None and (fitting.resume or fitting.tensorboard):
        raise ValueError("`resume` and `tensorboard` need the run's folder. Name it with out=.")
    if fitting.tensorboard and importlib.util.find_spec("tensorboard") is None:
        raise ValueError("TensorBoard is not installed. Install it with `pip install tensorboard`.")
    if fitting.budget and not is_auto(model):
        raise ValueError(
            f"{option('budget')} limits the search of {option('model', AUTO)}. Drop one of them."
        )
    with contextlib.ExitStack() as stack:
        stack.callback(messages.verbose.reset, messages.verbose.set(verbose))
        if folder and devices.is_chief:
            stack.enter_context(folder.writing())
        source = open_table(table)
        say(f"Reading {source.name}")
        recipe, kinds = plan_columns(source, label, weight, task, columns, events or Events())
        recipe = dataclasses.replace(recipe, seed=seed, file_options=getattr(source, "options", {}))
        schema = Schema(kinds)
        if (
            not is_auto(model)
            and not schema.sequences
            and (needy := [name for name in models if name in NEED_HISTORY])
        ):
            raise ValueError(
                f"{needy[0]} attends over a user's history, but these rows have none. Pass "
                f"{options('user', 'item', 'time')} to build one from the events, or mark a column as one."
            )
        held_out = {name: rows for name, rows in (("valid", valid), ("test", test)) if rows is not None}
        given = {name: open_like(rows, recipe.file_options) for name, rows in held_out.items()}
        prepared = prepare({"train": source, **given}, recipe, schema, split, columns)

        trainer = Trainer(prepared, fitting, devices, folder, list(models))
        run = _train_and_judge(trainer, prepared, models, is_auto(model), fitting.budget)
        for sentence in run.metrics["warnings"][len(prepared.giveaways) :]:
            warnings.warn(sentence, stacklevel=2)
        if folder and devices.is_chief:
            version = run._write(folder)
            say(f"\nExported {run.metrics['model']} to {version}. The report is {folder.file(REPORT)}.")
        return run


def _train_and_judge(
    trainer: Trainer, prepared: Prepared, models: dict[str, Builder], auto: bool, budget: float | None
) -> Run:
    """With `auto` the models are candidates for a blend, and otherwise they are rivals."""
    recipe, test, notes = prepared.recipe, prepared.parts["test"].source, list(prepared.notes)
    schema, plain = prepared.schema, prepared.schema.without(prepared.chosen_rates)
    linear = baseline = fit_linear(trainer, plain)
    if prepared.chosen_rates:
        richer = fit_linear(trainer, schema)
        without, with_rates = (mean_loss(each.valid_outcomes, recipe.task) for _, each in (baseline, richer))
        helps = trainer.devices.gather(without - with_rates)[0] > 0
        schema, linear = (schema, richer) if helps else (plain, baseline)
        notes.append(
            f"The rates take a linear model's validation loss from {without:.4f} to {with_rates:.4f}, so "
            f"they are {'used' if helps else 'left out'}."
        )
        say(notes[-1])

    if auto:
        rates = [name for name in prepared.chosen_rates if name in schema]
        best, results = search(trainer, models, schema, rates, linear, budget)
        add_attention(winner := results[-1], best, test)
    else:
        results = []
        for name, build in models.items():
            model, result = trainer.fit(name, build, schema)
            add_attention(result, model, test)
            results.append(result)
            if (winner := winner_of(results)) is result:
                best = model
    compare(results, recipe)

    simple = baselines(baseline[1], trainer.mean_label, recipe.task)
    importance = permutation_importance(best, test, winner.outcomes, recipe.task)
    metrics: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "model": winner.name,
        "test": winner.test,
        "valid": winner.valid,
        "models": {result.name: result.to_record() for result in results},
        "baselines": {name: result.to_record() for name, result in simple.items()},
        "importance": importance,
        "warnings": [*prepared.giveaways, *doubts(winner, simple, importance, recipe.task)],
    }
    report = render_report(prepared.name, notes, Schema.from_model(best), results, metrics)
    return Run(best, recipe, json.loads(to_json(metrics)), report)
