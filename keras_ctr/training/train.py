"""`ctr.train`: from a table to a measured model."""

import contextlib
import dataclasses
import importlib.util
import json
import os
from collections.abc import Callable, Sequence
from typing import Any

import keras

from keras_ctr._common import messages
from keras_ctr._common.messages import options, say
from keras_ctr.evaluation.report import render_report
from keras_ctr.evaluation.results import compare, measure, winner_of
from keras_ctr.features import Schema
from keras_ctr.tables import Table, open_table
from keras_ctr.training.defaults import NEED_HISTORY, builders
from keras_ctr.training.hardware import Devices
from keras_ctr.training.options import Columns, Events, Fitting, Split, Task
from keras_ctr.training.planning import plan_columns
from keras_ctr.training.preparation import prepare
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
    model: Model | Sequence[Model] = "afm",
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
        model: A built-in model's name, or a function from a schema to a model. Several are compared,
            and the best on validation is kept.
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
    fitting = fitting or Fitting()
    devices, models = Devices.named(fitting.strategy), builders(model, task, fitting.model_options)
    folder = None if out is None else RunFolder(out)
    if folder is None and (fitting.resume or fitting.tensorboard):
        raise ValueError("`resume` and `tensorboard` need the run's folder. Name it with out=.")
    if fitting.tensorboard and importlib.util.find_spec("tensorboard") is None:
        raise ValueError("TensorBoard is not installed. Install it with `pip install tensorboard`.")
    with contextlib.ExitStack() as stack:
        stack.callback(messages.verbose.reset, messages.verbose.set(verbose))
        if folder and devices.is_chief:
            stack.enter_context(folder.writing())
        source = open_table(table)
        say(f"Reading {source.name}")
        recipe, kinds = plan_columns(source, label, weight, task, columns or Columns(), events or Events())
        recipe = dataclasses.replace(recipe, seed=seed, file_options=getattr(source, "options", {}))
        schema = Schema(kinds)
        if not schema.sequences and (needy := [name for name in models if name in NEED_HISTORY]):
            raise ValueError(
                f"{needy[0]} attends over a user's history, but these rows have none. Pass "
                f"{options('user', 'item', 'time')} to build one from the events, or mark a column as one."
            )
        held_out = {name: rows for name, rows in (("valid", valid), ("test", test)) if rows is not None}
        given = {name: open_like(rows, recipe.file_options) for name, rows in held_out.items()}
        prepared = prepare({"train": source, **given}, recipe, schema, split)

        trainer, results = Trainer(prepared, fitting, devices, folder, list(models)), []
        sources = [prepared.parts[name].source for name in ("valid", "test")]
        for name, build in models.items():
            trained, epochs, seconds = trainer.fit(name, build)
            results.append(measure(name, trained, recipe, *sources, epochs=epochs, seconds=seconds))
            if winner_of(results) is results[-1]:
                best = trained
        winner = compare(results, recipe)
        metrics: dict[str, Any] = {"format_version": FORMAT_VERSION, "model": winner.name}
        metrics |= {"test": winner.test, "valid": winner.valid}
        metrics["models"] = {result.name: result.to_record() for result in results}
        report = render_report(source.name, prepared.notes, prepared.schema, results, winner)
        run = Run(best, recipe, json.loads(to_json(metrics)), report)
        if folder and devices.is_chief:
            chosen = f"{winner.name}, the best on validation," if len(results) > 1 else winner.name
            say(f"\nExported {chosen} to {run._write(folder)}. The report is {folder.file(REPORT)}.")
        return run
