"""`ctr.train`: from a table to a measured model."""

import dataclasses
import importlib.util
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import keras

from keras_ctr._common.messages import option, options, say
from keras_ctr.data.planning import plan_columns, with_times
from keras_ctr.data.training_rows import first_rows
from keras_ctr.events.recipe import Recipe
from keras_ctr.features import Schema
from keras_ctr.model_choice import AUTO, NEED_HISTORY, builders, counts_repeats, is_auto
from keras_ctr.options import Columns, Events, Fitting, Split, Task, check_task_weights
from keras_ctr.runs.folder import REPORT, RunFolder
from keras_ctr.runs.learning import Job, learn, working
from keras_ctr.runs.lists import source_types
from keras_ctr.runs.run import Run
from keras_ctr.runs.seen_rows import SEEN, sift
from keras_ctr.runs.tables import (
    join_sides,
    open_behavior,
    open_like,
    open_sides,
    settled_options,
    side_name,
    with_sides,
)
from keras_ctr.tables import Table, open_table
from keras_ctr.tables.labels import by_label
from keras_ctr.tables.parsed import parsed_once
from keras_ctr.training.hardware import Devices

Model = str | Callable[[Schema], keras.Model]


def train(
    table: Table,
    *,
    label: str | Sequence[str] | None = None,
    valid: Table | None = None,
    test: Table | Literal[False] | None = None,
    model: Model | Sequence[Model] = AUTO,
    task: Task | Mapping[str, Task] = "binary",
    weight: str | None = None,
    position: str | None = None,
    join: Table | Sequence[Table] = (),
    behavior: Table | None = None,
    split: Split | None = None,
    columns: Columns | None = None,
    events: Events | None = None,
    fitting: Fitting | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    report: bool = True,
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
    seed: int = 0,
    verbose: bool = True,
) -> Run:
    """Infers a schema, holds out rows, fits a model and measures it. This is what `keras-ctr train` calls.

    Args:
        table: A table of impressions, or a log of events.
        label: The column to predict, or a comparison such as `"rating>=4"`, or a list of those for a model of
            several tasks. Without one, every row is a positive, and `events` is needed.
        valid: The rows that epochs and models are chosen on. By default, a tenth of `table`.
        test: The rows that the result is measured on. By default, a tenth of `table`. With False a table
            trains on those too, and the test figures are those of validation.
        model: "auto" is TabM, with DIN if the rows have histories, or for several labels "mmoe". Otherwise a
            built-in model's name, or a function from a schema to a model. Several are compared, and the
            best on validation is kept.
        task: "binary" for clicks, or "regression" for any number. For several labels it may be a dict by
            label.
        weight: A column of row weights.
        position: The column of where a row was shown. It is used in training only, as in `fit`.
        join: Side tables, such as users and items. Each is joined on the columns that it shares with `table`,
            and the run keeps a copy.
        behavior: A second log, of what users did, with the same user, item and time columns. Each row gets
            its user's strictly earlier events from it, in place of their earlier clicks.
        split: Hold out "random" rows, the latest ("time"), or each user's "last" events. By default, the
            latest if a column says when the rows happened. Without `split` and `test`, a
            recommender's sources count the test events in the end.
        columns: Kinds to use in place of the inferred ones, and columns to leave out.
        events: The user, item and time columns of an event log.
        fitting: Settings for the models and their training.
        callbacks: Keras callbacks for each model that is trained, as in `fit`. The baselines get none.
        report: With False, the report and the columns' importance are made only if `Run.report` is read.
        out: A folder to save the run in, as `Run.save` does, and to keep checkpoints in meanwhile.
        force: Replace the run in `out` even with one that is not fit to ship.
        seed: Fixes splits, sampling and weights. The caller's own random state is left as it was.
        verbose: Print the schema and progress on standard error.

    Examples:
        >>> import keras_ctr as ctr
        >>> log = ctr.datasets.generate_clicks(rows=1000)
        >>> events = ctr.Events(time="timestamp")
        >>> run = ctr.train(log, label="clicked", model="fm", events=events, verbose=False)
        >>> run.metrics["test"]["rows"], run.predict(log).shape
        (100, (1000,))
    """
    columns, events, fitting = columns or Columns(), events or Events(), fitting or Fitting()
    tasks = {} if label is None else {name: each or "binary" for name, each in by_label(label, task).items()}
    if label is None and task != "binary":
        raise ValueError(f"Regression needs a number to predict. Name its column with {option('label')}.")
    if label is None and fitting.negative_sample_rate != 1:
        raise ValueError(
            f"{option('negative_sample_rate')} is for a table with one label of clicks. Drop it."
        )
    devices, auto = Devices.named(fitting.strategy), is_auto(model) and len(tasks) < 2
    # Refuses a wrong name before any reading.
    builders(model, tasks or {"": "binary"}, fitting.model_options, behavior is not None)
    folder = None if out is None else RunFolder(out)
    if folder is None and (fitting.resume or fitting.tensorboard):
        raise ValueError("`resume` and `tensorboard` need the run's folder. Name it with out=.")
    if fitting.tensorboard and importlib.util.find_spec("tensorboard") is None:
        raise ValueError("TensorBoard is not installed. Install it with `pip install tensorboard`.")
    if fitting.budget and not auto:
        raise ValueError(
            f"{option('budget')} limits the search of {option('model', AUTO)}. Drop one of them."
        )
    source_types(events.sources)
    with working(folder if devices.is_chief else None, verbose):
        source = parsed_once(open_table(table))
        say(f"Reading {source.name}")
        sides = open_sides(join, source.options)
        source, keys = join_sides(source, sides)
        file_options = settled_options(source)
        tables = {side_name(number): side for number, side in enumerate(sides)}
        joined = Recipe("", file_options=file_options, joins=keys)
        log = None if behavior is None else with_sides(open_behavior(behavior, file_options), joined, tables)
        source, events, untimed = (
            (source, events, False) if tasks else with_times(source, events, columns.exclude)
        )
        plan = plan_columns(source, tasks, weight, position, columns, events, split, log)
        recipe = dataclasses.replace(
            plan.recipe, seed=seed, file_options=file_options, joins=keys, untimed=untimed
        )
        models = builders(model, recipe.tasks, fitting.model_options, recipe.behavior)
        check_task_weights(fitting.task_weights, list(recipe.tasks))
        if (
            not auto
            and not Schema(plan.kinds).sequences
            and (needy := [n for n in models if n in NEED_HISTORY])
        ):
            raise ValueError(
                f"{needy[0]} attends over a user's history, but these rows have none. Pass "
                f"{options('user', 'item', 'time')} to build one from the events, or mark a column as one."
            )
        held_out = {
            name: rows
            for name, rows in (("valid", valid), ("test", test))
            if rows is not None and rows is not False
        }
        given = {
            name: with_sides(parsed_once(open_like(rows, file_options)), recipe, tables)
            for name, rows in held_out.items()
        }
        long_histories = bool(recipe.negatives) or counts_repeats(models)
        rows = first_rows(
            {"train": source, **given}, plan._replace(recipe=recipe), events, long_histories, log
        )
        job = Job(
            fitting,
            folder,
            devices,
            models,
            auto,
            split,
            columns,
            events,
            callbacks=callbacks,
            report=report,
            tests=test is not False,
        )
        run = Run._of(learn(rows, job, tables))
        run._wants_report = report
        run.recipe = dataclasses.replace(run.recipe, file_options=source.options)  # All rows are read by now.
        run.tables[SEEN] = sift(source, run.recipe, Schema.from_model(run.model), tables).seen
        if folder and devices.is_chief:
            version = run._write(folder, force)
            where = f" The report is {folder.file(REPORT)}." if report else ""
            say(f"\nExported {run.metrics['model']} to {version}.{where}")
        return run
