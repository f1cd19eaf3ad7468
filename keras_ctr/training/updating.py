"""Goes on from a trained model with new rows, and judges the result beside that model."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
import pyarrow as pa

from keras_ctr._common.messages import say
from keras_ctr.data.holding_out import count_rows
from keras_ctr.data.recipe import Recipe
from keras_ctr.data.timeline import Past
from keras_ctr.evaluation.intervals import METRICS, gain
from keras_ctr.evaluation.results import METRIC_NAMES, Result, add_attention
from keras_ctr.features import Schema
from keras_ctr.features.dependence import Dependence, dependence_of
from keras_ctr.features.encodings import FIRST_VALUE_INDEX, Vocabulary
from keras_ctr.models.regrowing import regrown
from keras_ctr.tables import Source
from keras_ctr.training.baselines import constant_baseline
from keras_ctr.training.defaults import AUTO, default_learning_rate
from keras_ctr.training.hardware import Devices
from keras_ctr.training.judging import judge
from keras_ctr.training.options import Fitting
from keras_ctr.training.preparation import Prepared, check_held_out, describe_rows, divide, timeline_of
from keras_ctr.training.ranking import Ranking
from keras_ctr.training.trainer import Trainer
from keras_ctr.training.waiting_rows import WithWaiting

FITTING = Fitting(epochs=5, patience=1)
_PACE = 0.5  # of the rate that the model started with
_CLEARLY_WORSE, _CLEARLY_SKILLED = 1.645, 3.0  # standard errors

Idle = dict[str, np.ndarray]  # By column: for each known value, the updates since it was last seen.


class Update(NamedTuple):
    model: keras.Model
    retriever: keras.Model | None
    prepared: Prepared
    idle: Idle
    metrics: dict[str, Any]
    report: Callable[[], str]


def update(
    model: keras.Model,
    retriever: keras.Model | None,
    recipe: Recipe,
    given: dict[str, Source],
    earlier: Past | None,
    idle: Idle,
    forget_after: int | None,
    fitting: Fitting,
    waiting: Source | None,
) -> Update:
    """`waiting` are the rows that the model's own training held out. They join the training rows."""
    old, split = Schema.from_model(model), "time" if recipe.time else "random"
    timeline = timeline_of(given, recipe, old, earlier)
    dependence = Dependence() if timeline else dependence_of(given["train"], old, recipe.label)
    parts, events = divide(given, recipe, timeline, split, dependence)
    notes = [*describe_rows(recipe, parts, split if len(given) < len(parts) else None)]
    notes += check_held_out(parts, recipe, old)
    new = parts["train"].source
    if waiting:
        parts = {**parts, "train": count_rows(WithWaiting(waiting, new), recipe)}
        added = sum(len(batch) for batch in waiting.batches(waiting.columns[:1]))
        notes.append(f"Training also takes the {added:,} rows that were held out last time.")
    schema = old.extend(parts["train"].source, label=recipe.label)
    schema, idle, changes = _forgetting(
        old, schema, old.extend(new) if waiting else schema, idle, forget_after
    )
    say("\n".join([*(notes := notes + changes), ""]))
    prepared = Prepared(given["train"].name, recipe, schema, parts, events, notes, dependence=dependence)
    trainer = Trainer(prepared, fitting, Devices(), None, [model.name])
    previous = trainer.measure("previous", model, [], 0)

    if retriever is not None and events is not None:
        ranking = Ranking(events, 0)
        ranking.fit_retriever(
            schema, fitting.epochs, regrown(retriever, schema.only(Schema.from_model(retriever)))
        )
        rows = ranking.training_rows(None)
        trainer.use_rows(WithWaiting(waiting, rows) if waiting and rows else rows)
        retriever = ranking.retriever
    # A blend holds an AFM, whose rate is the one that falls with the number of columns.
    names = ("afm", "dnn") if model.name == AUTO else (model.name,)
    rate = _PACE * min(default_learning_rate(name, len(schema)) for name in names)
    newer, result = trainer.fit("updated", lambda wider: regrown(model, wider), schema, default_rate=rate)
    newer, result = trainer.calibrated(newer, result)
    add_attention(result, newer, parts["test"].source)

    objections = [
        sentence
        for label, task in recipe.tasks.items()
        for sentence in _objections(result.of(label), previous.of(label), label, task)
    ]
    baselines = {
        label: constant_baseline(result.of(label), parts["train"].labels[label].mean, task)
        for label, task in recipe.tasks.items()
    }
    result.name = model.name
    extra = {"update": {"accepted": not objections, "objections": objections}}
    metrics, report = judge(prepared, newer, result, [previous, result], baselines, notes, extra)
    return Update(newer, retriever, prepared, idle, metrics, report)


def _objections(new: Result, old: Result, label: str, task: str) -> list[str]:
    sentences = []
    for metric in ("auc", "log_loss") if task == "binary" else ("rmse",):
        better, error = gain(metric, new.outcomes, old.outcomes)
        if better < -_CLEARLY_WORSE * error:
            sentences.append(
                f"On {label!r} the update is worse than the model that it would replace: its "
                f"{METRIC_NAMES[metric]} is {new.test[metric]:.4f} against {old.test[metric]:.4f}."
            )
    # On broken labels, a model that has unlearned everything has the better loss.
    if task == "binary":
        auc = METRICS["auc"](new.outcomes)
        skill, error = auc.value - 0.5, auc.error(new.outcomes.groups)
    else:
        with np.errstate(invalid="ignore", divide="ignore"):
            skill = np.corrcoef(new.outcomes.labels, new.outcomes.scores)[0, 1]
        error = len(new.outcomes.labels) ** -0.5
    if not skill > _CLEARLY_SKILLED * error:
        sentences.append(
            f"On {label!r} the update cannot be told from guessing. The new labels may be wrong, or too few."
        )
    return sentences


def _forgetting(
    old: Schema, extended: Schema, lately: Schema, idle: Idle, after: int | None
) -> tuple[Schema, Idle, list[str]]:
    """Drops the values that the last `after` updates have not seen. `lately` has counted only new rows."""
    encodings, kept_idle, notes = {name: extended.encoding(name) for name in extended.fields}, {}, []
    for name, now in encodings.items():
        before, counts_lately = old.encoding(name), getattr(lately.encoding(name), "counts", None)
        if not (isinstance(now, Vocabulary) and isinstance(before, Vocabulary) and now.values):
            continue
        assert now.counts is not None and counts_lately is not None  # noqa: PT018
        waits, known = np.zeros(len(now.values), np.int32), len(before.values)
        unseen = (counts_lately[: before.size] == before.counts)[FIRST_VALUE_INDEX:]
        waits[:known] = unseen * (idle.get(name, 0) + 1)
        kept = waits < (after or np.inf)
        kept_idle[name] = waits[kept]
        if not kept.all():
            counts = np.append(now.counts[:FIRST_VALUE_INDEX], now.counts[FIRST_VALUE_INDEX:][kept])
            encodings[name] = type(now)((now.values[place] for place in np.flatnonzero(kept)), counts)
        if len(waits) > known or not kept.all():
            notes.append(f"Column {name!r} gains {len(waits) - known:,} values and drops {np.sum(~kept):,}.")
    return Schema.from_encodings(extended, encodings), kept_idle, notes


def idle_table(idle: Mapping[str, np.ndarray]) -> pa.Table:
    return pa.table({"column": list(idle), "updates": pa.array(idle.values(), pa.list_(pa.int32()))})


def read_idle(table: Source | None) -> Idle:
    rows = () if table is None else table.to_frame().itertuples()
    return {row.column: np.asarray(row.updates) for row in rows}


def origin_of(prepared: Prepared, fitting: Fitting, parent: int | None) -> dict[str, Any]:
    """What made a run, for the record of its versions."""
    rows = {name: {"rows": part.rows, "positives": part.clicks} for name, part in prepared.parts.items()}
    settings = {**dataclasses.asdict(prepared.recipe), **dataclasses.asdict(fitting)}
    settings["model_options"] = {name: repr(value) for name, value in fitting.model_options.items()}
    return {"data": {"name": prepared.name, **rows}, "settings": settings, "parent": parent}
