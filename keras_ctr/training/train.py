"""`ctr.train`: from a table to a measured model."""

import contextlib
import dataclasses
import importlib.util
import os
import warnings
from collections.abc import Callable, Mapping, Sequence

import keras

from keras_ctr._common import messages
from keras_ctr._common.messages import option, options, say
from keras_ctr._cpu.switch import without_kernels
from keras_ctr.data.labels import by_label
from keras_ctr.evaluation.metrics import mean_loss
from keras_ctr.evaluation.results import Result, add_attention, winner_of
from keras_ctr.features import Schema
from keras_ctr.tables import Table, open_table
from keras_ctr.training.auto import search
from keras_ctr.training.baselines import fit_linear, simple_baselines, single_task_baselines
from keras_ctr.training.defaults import (
    AUTO,
    NEED_HISTORY,
    Builder,
    builders,
    counts_repeats,
    is_auto,
    repays_kernels,
)
from keras_ctr.training.hardware import Devices
from keras_ctr.training.judging import judge
from keras_ctr.training.options import Columns, Events, Fitting, Split, Task, check_task_weights
from keras_ctr.training.planning import plan_columns
from keras_ctr.training.preparation import Prepared, prepare
from keras_ctr.training.ranking import Ranking, can_recommend, needs_retriever
from keras_ctr.training.run import Run
from keras_ctr.training.run_folder import REPORT, RunFolder
from keras_ctr.training.run_memory import remembered_tables
from keras_ctr.training.run_tables import (
    CATALOG,
    join_sides,
    open_like,
    open_sides,
    settled_options,
    side_name,
    with_sides,
)
from keras_ctr.training.seeding import keeping_random_state
from keras_ctr.training.trainer import Trainer
from keras_ctr.training.updating import origin_of

Model = str | Callable[[Schema], keras.Model]
_REFRESHED = (
    "Once the model is measured, the retriever and any trend also learn the held-out events, since those are "
    "the latest. If you choose the split or the held-out rows, they do not."
)


def train(
    table: Table,
    *,
    label: str | Sequence[str] | None = None,
    valid: Table | None = None,
    test: Table | None = None,
    model: Model | Sequence[Model] = AUTO,
    task: Task | Mapping[str, Task] = "binary",
    weight: str | None = None,
    position: str | None = None,
    join: Table | Sequence[Table] = (),
    split: Split | None = None,
    columns: Columns | None = None,
    events: Events | None = None,
    fitting: Fitting | None = None,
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
        valid: The rows that judge epochs and models. By default, a tenth of `table`.
        test: The rows that the result is measured on. By default, a tenth of `table`.
        model: "auto" blends a short list of models, or for several labels is "mmoe".
            Otherwise a built-in model's name, or a function from
            a schema to a model. Several are compared, and the best on validation is kept.
        task: "binary" for clicks, or "regression" for any number. For several labels it may be a dict by
            label.
        weight: A column of row weights.
        position: The column of where a row was shown. It is used in training only, as in `fit`.
        join: Side tables, such as users and items. Each is joined on the columns that it shares with `table`,
            and the run keeps a copy.
        split: Hold out "random" rows, the latest ("time"), or each user's "last" events. By default, the
            latest if a column says when the rows happened. Without `split`, `valid`, `test` and `label`, a
            run's retriever and trend learn the held-out events in the end.
        columns: Kinds to use in place of the inferred ones, and columns to leave out.
        events: The user, item and time columns of an event log.
        fitting: Settings for the models and their training.
        out: A folder to save the run in, as `Run.save` does, and to keep checkpoints in meanwhile.
        force: Replace the run in `out` even with one that is not fit to ship.
        seed: Fixes splits, sampling and weights. The caller's own random state is left as it was.
        verbose: Print the schema and progress on standard error.

    Example:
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
    devices, auto = Devices.named(fitting.strategy), is_auto(model) and len(tasks) < 2
    builders(model, tasks or {"": "binary"}, fitting.model_options)  # refuses a wrong name before any reading
    folder = None if out is None else RunFolder(out)
    if folder is None and (fitting.resume or fitting.tensorboard):
        raise ValueError("`resume` and `tensorboard` need the run's folder. Name it with out=.")
    if fitting.tensorboard and importlib.util.find_spec("tensorboard") is None:
        raise ValueError("TensorBoard is not installed. Install it with `pip install tensorboard`.")
    if fitting.budget and not auto:
        raise ValueError(
            f"{option('budget')} limits the search of {option('model', AUTO)}. Drop one of them."
        )
    with contextlib.ExitStack() as stack:
        stack.callback(messages.verbose.reset, messages.verbose.set(verbose))
        stack.enter_context(keeping_random_state())
        if folder and devices.is_chief:
            stack.enter_context(folder.writing())
        source = open_table(table)
        say(f"Reading {source.name}")
        sides = open_sides(join, source.options)
        source, keys = join_sides(source, sides)
        file_options = settled_options(source)
        plan = plan_columns(source, tasks, weight, position, columns, events, split)
        recipe = dataclasses.replace(plan.recipe, seed=seed, file_options=file_options, joins=keys)
        models = builders(model, recipe.tasks, fitting.model_options)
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
        tables = {side_name(number): side for number, side in enumerate(sides)}
        held_out = {name: rows for name, rows in (("valid", valid), ("test", test)) if rows is not None}
        given = {
            name: with_sides(open_like(rows, file_options), recipe, tables) for name, rows in held_out.items()
        }
        plan = plan._replace(recipe=recipe)
        prepared = prepare({"train": source, **given}, plan, split, columns, events, counts_repeats(models))

        if recipe.negatives and prepared.recipe.repeats and events.top_k and needs_retriever(prepared.events):
            models = builders(model, recipe.tasks, fitting.model_options, repeats=True)
        trainer = Trainer(prepared, fitting, devices, folder, list(models))
        if not repays_kernels(trainer.rows, len(prepared.schema), bool(prepared.schema.sequences)):
            stack.enter_context(without_kernels())
        # Whoever chooses the held-out rows may mean to measure on them again.
        may_refresh = bool(recipe.negatives) and not (split or held_out or devices.strategy)
        run = _train_and_judge(trainer, prepared, models, auto, fitting.budget, events, may_refresh)
        run.recipe = dataclasses.replace(run.recipe, file_options=source.options)  # All rows are read by now.
        run.tables, run.origin = (
            tables | run.tables | remembered_tables(prepared),
            origin_of(prepared, fitting, None),
        )
        run._remember(prepared, {"train": source, **given})
        for sentence in run.metrics["warnings"]:
            warnings.warn(sentence, stacklevel=2)
        if folder and devices.is_chief:
            version = run._write(folder, force)
            say(f"\nExported {run.metrics['model']} to {version}. The report is {folder.file(REPORT)}.")
        return run


def _train_and_judge(
    trainer: Trainer,
    prepared: Prepared,
    models: dict[str, Builder],
    auto: bool,
    budget: float | None,
    events: Events,
    may_refresh: bool,
) -> Run:
    """With `auto` the models are candidates for a blend, and otherwise they are rivals."""
    recipe, notes, schema = prepared.recipe, list(prepared.notes), prepared.schema
    if recipe.other_labels:
        baselines = single_task_baselines(trainer, schema)
    else:
        schema, plain, linear = _with_helpful_rates(trainer, prepared, notes)
        baselines = {recipe.label: simple_baselines(trainer, plain)}
    ranking = None
    if (
        prepared.events
        and events.top_k
        and can_recommend(recipe, schema, len(prepared.events.timeline.catalog))
    ):
        ranking = Ranking(prepared.events, events.top_k)
        ranking.fit_retriever(schema, trainer.epochs)
        trainer.use_rows(ranking.training_rows(events.negatives), ranking.judge if recipe.repeats else None)

    def finished(model: keras.Model, result: Result) -> tuple[keras.Model, Result]:
        if ranking and (mixed := ranking.with_retriever(result.name, model)) is not model:
            baselines[recipe.label][f"{result.name} without the retriever"] = result
            model, result = mixed, trainer.measured_again(mixed, result)
        model, result = trainer.calibrated(model, result)
        add_attention(result, model, prepared.parts["test"].source)
        return model, result

    if auto:
        rates = [name for name in prepared.chosen_rates if name in schema]
        best, results = search(trainer, models, schema, rates, linear, budget)
        best, winner = finished(best, results.pop())
        results.append(winner)
    else:
        results = []
        for name, build in models.items():
            model, result = finished(*trainer.fit(name, build, schema))
            results.append(result)
            if (winner := winner_of(results, recipe.tasks)) is result:
                best = model

    top = ranking.measure(winner.name, best) if ranking else None
    if refreshes := may_refresh and ranking and ranking.retriever:
        notes.append(_REFRESHED)
        say(_REFRESHED)
    run = Run(
        best, recipe, *judge(prepared, best, winner, results, baselines, notes, {"top_k": top} if top else {})
    )
    if ranking and prepared.events:
        run.model = ranking.refreshed(best) if refreshes else best
        run.retriever, run.tables[CATALOG] = ranking.retriever, open_table(prepared.events.timeline.catalog)
    return run


def _with_helpful_rates(
    trainer: Trainer, prepared: Prepared, notes: list[str]
) -> tuple[Schema, Result, tuple[keras.Model, Result]]:
    """Returns the schema to use, the result of a linear model without rates, and one on that schema."""
    schema, plain = prepared.schema, prepared.schema.without(prepared.chosen_rates)
    baseline = fit_linear(trainer, plain)
    if not prepared.chosen_rates:
        return schema, baseline[1], baseline
    richer = fit_linear(trainer, schema)
    without, with_rates = (
        mean_loss(each.valid_outcomes, trainer.recipe.task) for _, each in (baseline, richer)
    )
    helps = trainer.devices.gather(without - with_rates)[0] > 0
    notes.append(
        f"The rates take a linear model's validation loss from {without:.4f} to {with_rates:.4f}, so "
        f"they are {'used' if helps else 'left out'}."
    )
    say(notes[-1])
    return (schema, baseline[1], richer) if helps else (plain, baseline[1], baseline)
