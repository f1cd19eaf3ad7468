"""The steps that `train` and `update` share: a click model, a recommender or both, and what a run keeps."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import keras

from keras_ctr._common import messages
from keras_ctr._cpu.switch import without_kernels
from keras_ctr.clicks.preparation import prepare
from keras_ctr.clicks.trainer import Trainer
from keras_ctr.clicks.training import train_clicks
from keras_ctr.clicks.updating import update_clicks
from keras_ctr.clicks.waiting_rows import WAITING
from keras_ctr.data.training_rows import TrainingRows
from keras_ctr.events.recipe import Recipe
from keras_ctr.features import Column, Schema
from keras_ctr.model_choice import AUTO, Builder
from keras_ctr.options import Columns, Events, Fitting
from keras_ctr.recommend.catalog import MAX_CATALOG_ITEMS
from keras_ctr.recommend.ranker import sources_of
from keras_ctr.recommend.training import Earlier, RecommenderSettings, train_recommender
from keras_ctr.runs.folder import FORMAT_VERSION, RunFolder
from keras_ctr.runs.lists import RunParts, item_columns_of, lister_of, source_types, top_k_of
from keras_ctr.runs.memory import PROFILES, profiles, remembered_tables
from keras_ctr.runs.tables import CATALOG
from keras_ctr.tables import Source, open_table
from keras_ctr.training.defaults import repays_kernels
from keras_ctr.training.hardware import Devices
from keras_ctr.training.seeding import keeping_random_state
from keras_ctr.training.trained import Trained


@dataclasses.dataclass(frozen=True)
class Job:
    """What the user asked of a training or an update.

    Attributes:
        models: A function from a schema to a model, by name. With `auto` they are the default candidates.
        earlier: For an update, the run to go on from.
        tests: Whether the run has test rows apart from its validation rows.
    """

    fitting: Fitting
    folder: RunFolder | None
    devices: Devices = dataclasses.field(default_factory=Devices)
    models: Mapping[str, Builder] = dataclasses.field(default_factory=dict)
    auto: bool = True
    split: str | None = None
    columns: Columns = dataclasses.field(default_factory=Columns)
    events: Events = dataclasses.field(default_factory=Events)
    earlier: RunParts | None = None
    forget_after: int | None = None
    callbacks: Sequence[keras.callbacks.Callback] = ()
    report: bool = True
    tests: bool = True


class Learned(NamedTuple):
    """The parts of a new `Run`."""

    model: keras.Model
    recommender: keras.Model | None
    recipe: Recipe
    metrics: dict[str, Any]
    report: Any
    tables: dict[str, Source]
    origin: dict[str, Any]


@contextlib.contextmanager
def working(folder: RunFolder | None, verbose: bool) -> Iterator[None]:
    """Holds the folder, and leaves the caller's random state and verbosity as they were."""
    with contextlib.ExitStack() as stack:
        stack.callback(messages.verbose.reset, messages.verbose.set(verbose))
        stack.enter_context(keeping_random_state())
        if folder:
            stack.enter_context(folder.writing())
        yield


def learn(rows: TrainingRows, job: Job, tables: Mapping[str, Source]) -> Learned:
    """A table gets a click model, a log without labels a recommender, and a labelled log both."""
    recipe = rows.plan.recipe
    lists: Trained | None
    if recipe.negatives:
        main = lists = _recommender(rows, job, rows.plan.kinds, alone=True)
        metrics = main.metrics
    else:
        main = _click_model(rows, job)
        kinds = _kinds_to_recommend_by(rows, job, Schema.from_model(main.model))
        lists = _recommender(rows, job, kinds, alone=False) if kinds else None
        metrics = _with_lists(main.metrics, lists.metrics) if lists else main.metrics
    metrics = {"format_version": FORMAT_VERSION, **metrics}
    for sentence in metrics["warnings"]:
        warnings.warn(sentence, stacklevel=3)

    tables = {name: table for name, table in tables.items() if name != WAITING} | main.tables
    recommends = lists is not None and _top_k(job) > 0
    if rows.timeline:
        tables |= remembered_tables(rows.timeline, tables, recommends=lists is not None)
    if rows.timeline and recommends:
        tables[CATALOG] = open_table(rows.timeline.catalog)
        tables |= profiles(rows.timeline, Schema.from_model((lists or main).model), tables.get(PROFILES))
    settings = {**dataclasses.asdict(recipe), **dataclasses.asdict(job.fitting)}
    settings["model_options"] = {name: repr(value) for name, value in job.fitting.model_options.items()}
    data = {"name": rows.given["train"].name, **main.rows}
    origin = {"data": data, "settings": settings, "parent": job.earlier.version if job.earlier else None}
    recommender = lists.model if lists and lists is not main else None
    return Learned(
        main.model, recommender, recipe, metrics, partial(main.draw_report, metrics), tables, origin
    )


def _click_model(rows: TrainingRows, job: Job) -> Trained:
    if job.earlier:
        return update_clicks(job.earlier.model, rows, job.earlier.tables, job.forget_after, job.fitting)
    prepared = prepare(rows, job.split, job.columns, job.fitting.negative_sample_rate, job.tests)
    trainer = Trainer(prepared, job.fitting, job.devices, job.folder, list(job.models), job.callbacks)
    repays = repays_kernels(trainer.rows, len(prepared.schema), bool(prepared.schema.sequences))
    with contextlib.nullcontext() if repays else without_kernels():
        return train_clicks(prepared, trainer, job.models, job.auto, job.fitting.budget, job.report)


def _recommender(rows: TrainingRows, job: Job, kinds: Mapping[str, Column], alone: bool) -> Trained:
    """Beside a click model, the user's choice of model and its settings are that model's."""
    k, earlier = _top_k(job) or Events.top_k, None
    if run := job.earlier:
        lister = partial(lister_of, run, k=k) if CATALOG in run.tables else None
        model, record = run.recommender or run.model, run.metrics.get("recommender", run.metrics)
        records = record.get("models", {}) if sources_of(model) else {}
        earlier = Earlier(model, record.get("model", AUTO), records, lister)
    board = (
        job.folder.tensorboard if job.folder and job.fitting.tensorboard and job.devices.is_chief else None
    )
    settings = RecommenderSettings(
        k=k,
        sources=source_types(job.events.sources),
        rankers=job.models if alone and not job.auto else {},
        fitting=job.fitting if alone else Fitting(epochs=job.fitting.epochs),
        split=job.split,
        tensorboard=board,
        callbacks=job.callbacks if alone else (),
    )
    if not alone:
        rows = rows._replace(plan=rows.plan._replace(notes=[]))
    return train_recommender(rows, kinds, settings, earlier)


def _top_k(job: Job) -> int:
    if job.earlier is None:
        return job.events.top_k
    return top_k_of(job.earlier.metrics) or Events.top_k if CATALOG in job.earlier.tables else 0


def _kinds_to_recommend_by(rows: TrainingRows, job: Job, schema: Schema) -> dict[str, Column]:
    """A click model's user, item, item's columns and history of items, or nothing without that history."""
    recipe = rows.plan.recipe
    history = [name for name, of in recipe.histories.items() if of == recipe.item and name in schema]
    if not (rows.timeline and history and _top_k(job)) or recipe.other_labels or recipe.scores_given_items:
        return {}
    if not 0 < len(rows.timeline.catalog) <= MAX_CATALOG_ITEMS:
        messages.say(f"A catalog holds 1 to {MAX_CATALOG_ITEMS:,} items, so this run does not recommend.")
        return {}
    names: Sequence[Any] = [recipe.user, *item_columns_of(recipe, schema)]
    plain = dataclasses.replace(schema[history[0]], times=None, now=None)  # type: ignore[type-var]
    return {name: schema[name] for name in names if name in schema} | {history[0]: plain}


def _with_lists(clicks: dict[str, Any], lists: dict[str, Any]) -> dict[str, Any]:
    """A click model's metrics, with its recommender's. Lists that are clearly bad hold the whole run back."""
    top = {clicks["model"] if name == lists["model"] else name: each for name, each in lists["top_k"].items()}
    own = {name: lists[name] for name in ("model", "models", "sources", "verdict")}
    metrics = {**clicks, **({"top_k": top, "lists": lists["lists"]} if top else {}), "recommender": own}
    metrics["warnings"] = [*clicks["warnings"], *lists["warnings"]]
    objections = lists.get("update", {}).get("objections", [])
    if objections:
        metrics["update"] = {"accepted": False, "objections": [*clicks["update"]["objections"], *objections]}
    if against := [*objections, *lists["warnings"]]:
        verdict = clicks["verdict"]
        reasons = [] if verdict["fit_to_ship"] else verdict["reasons"]
        metrics["verdict"] = {"fit_to_ship": False, "reasons": [*reasons, *against]}
    return metrics
