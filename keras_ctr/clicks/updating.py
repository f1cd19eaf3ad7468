"""Trains a model further on new rows, and compares the result with the model before."""

from collections.abc import Mapping

import keras
import numpy as np
import pyarrow as pa

from keras_ctr._common.messages import say
from keras_ctr.clicks.baselines import constant_baseline
from keras_ctr.clicks.encoding import encode_held_out, encode_parts
from keras_ctr.clicks.preparation import Prepared, describe_rows, divide, held_out_parts
from keras_ctr.clicks.trainer import Trainer
from keras_ctr.clicks.verdict import with_verdict
from keras_ctr.clicks.waiting_rows import WAITING, WithWaiting
from keras_ctr.data.holding_out import count_rows
from keras_ctr.data.training_rows import TrainingRows
from keras_ctr.evaluation.intervals import METRICS, gain
from keras_ctr.evaluation.results import METRIC_NAMES, Result
from keras_ctr.evaluation.unknown_values import EXPIRING, read_expiring
from keras_ctr.features import Schema
from keras_ctr.features.base import FIRST_VALUE_INDEX
from keras_ctr.features.vocabulary import Vocabulary
from keras_ctr.models.rebuilding import rebuilt_on
from keras_ctr.options import Fitting
from keras_ctr.tables import Source, open_table
from keras_ctr.training.hardware import Devices
from keras_ctr.training.trained import Trained

IDLE = "idle"
FITTING = Fitting(epochs=5, patience=1)
_PACE = 0.5  # of the rate that the model started with
_CLEARLY_WORSE, _CLEARLY_SKILLED = 1.645, 3.0  # standard errors

Idle = dict[str, np.ndarray]  # By column: for each known value, the updates since it was last seen.


def update_clicks(
    model: keras.Model,
    rows: TrainingRows,
    tables: Mapping[str, Source],
    forget_after: int | None,
    fitting: Fitting,
) -> Trained:
    """`tables` are the run's. The rows that its own training held out join the new training rows."""
    given, plan, timeline = rows
    recipe, dependence, waiting = plan.recipe, plan.dependence, tables.get(WAITING)
    old, split = Schema.from_model(model), "time" if recipe.time else "random"
    parts, idle = divide(given, recipe, timeline, split, dependence), _read_idle(tables.get(IDLE))
    notes = [*describe_rows(recipe, parts, split if len(given) < len(parts) else None)]
    for_previous = encode_held_out(parts["valid"].source, parts["test"].source, recipe, old)
    notes += for_previous.drift
    new = parts["train"].source
    if waiting:
        parts = {**parts, "train": count_rows(WithWaiting(waiting, new), recipe.tasks, recipe.weight)}
        added = sum(len(batch) for batch in waiting.batches(waiting.columns[:1]))
        notes.append(f"Training also takes the {added:,} rows that were held out last time.")
    schema = old.extend(parts["train"].source, label=recipe.label)
    schema, idle, changes = _forgetting(
        old, schema, old.extend(new) if waiting else schema, idle, forget_after
    )
    say("\n".join([*(notes := notes + changes), ""]))
    encoded = encode_parts(parts, recipe, schema, fitting.negative_sample_rate)
    prepared = Prepared(
        given["train"].name,
        recipe,
        schema,
        parts,
        encoded,
        held_out_parts(given, parts),
        notes,
        dependence=dependence,
    )
    trainer = Trainer(prepared, fitting, Devices(), None, [model.name])
    previous = trainer.measure("previous", model, [], 0, for_previous)

    newer, result = trainer.fit("updated", lambda wider: rebuilt_on(model, wider), schema, rate_factor=_PACE)
    newer, result = trainer.calibrated(newer, result)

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
    trained = with_verdict(prepared, newer, result, [previous, result], baselines, notes, extra)
    if expiring := {*read_expiring(tables), *read_expiring(trained.tables)}:
        trained.tables[EXPIRING] = open_table({"column": sorted(expiring)})
    if idle:
        trained.tables[IDLE] = open_table(_idle_table(idle))
    return trained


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
    """Drops the values that the last `after` updates have not seen.

    `extended` is `old` extended by all the training rows, and `lately` by the new ones alone.
    """
    encodings = {name: extended.encoding(name) for name in extended if extended[name].owner(name) == name}
    kept_idle, notes = {}, []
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


def _idle_table(idle: Mapping[str, np.ndarray]) -> pa.Table:
    return pa.table({"column": list(idle), "updates": pa.array(idle.values(), pa.list_(pa.int32()))})


def _read_idle(table: Source | None) -> Idle:
    rows = () if table is None else table.to_frame().itertuples()
    return {row.column: np.asarray(row.updates) for row in rows}
