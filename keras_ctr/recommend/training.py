"""Trains a recommender on an event log, in five steps.

1. Each user's last basket is held out for the test, and the baskets before it for the ranker.
2. The sources count the rest, and shortlist the catalog for the ranker's baskets.
3. The ranker learns to pick each basket out of its shortlist. A fifth of the users judge it.
4. The sources count all but the test, and the lists are measured.
5. The sources count everything.
"""

import contextlib
import json
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_ctr._common.messages import say, to_json
from keras_ctr._cpu.switch import without_kernels
from keras_ctr.data.training_rows import TrainingRows
from keras_ctr.evaluation.report import render_lists_report
from keras_ctr.events.timeline import Timeline
from keras_ctr.features import Column, Schema
from keras_ctr.model_choice import AUTO, Builder
from keras_ctr.models.rebuilding import rebuilt_on
from keras_ctr.options import Fitting
from keras_ctr.recommend.columns import describe_items
from keras_ctr.recommend.fitting import fit_ranker
from keras_ctr.recommend.holding_out import Choices
from keras_ctr.recommend.lister import Lister
from keras_ctr.recommend.measuring import NextBaskets, against_random_items, summarized
from keras_ctr.recommend.passed import Passed, passed_events
from keras_ctr.recommend.ranker import (
    assemble,
    default_rankers,
    ranker_of,
    ranker_schema,
    sources_of,
    sum_of_signals,
)
from keras_ctr.recommend.shortlist import shortlist_length
from keras_ctr.recommend.sources import Popular, Source
from keras_ctr.recommend.sources.base import Items
from keras_ctr.recommend.training_lists import TrainingLists, standardise, training_lists
from keras_ctr.recommend.verdict import PREVIOUS, verdict_on
from keras_ctr.tables import Table
from keras_ctr.training.trained import Trained

_FEWEST_LISTS = 50
_OVER_CHANCE = 2.0


class RecommenderSettings(NamedTuple):
    """`rankers` are functions from a schema to a model, by name. With none, the default ones are tried."""

    k: int
    sources: Mapping[str, type[Source]]
    rankers: Mapping[str, Builder]
    fitting: Fitting
    split: str | None = None
    tensorboard: Path | None = None


class Earlier(NamedTuple):
    """What an update goes on from: a run's model and its name, whether it has a trained ranker, and its lists."""

    model: keras.Model
    name: str
    has_ranker: bool
    lister: Callable[[Table, Passed], Lister] | None


def train_recommender(
    rows: TrainingRows, kinds: Mapping[str, Column], settings: RecommenderSettings, earlier: Earlier | None
) -> Trained:
    timeline, notes = rows.timeline, list(rows.plan.notes)
    assert timeline is not None
    if derived := [name for name, kind in kinds.items() if kind.sources]:
        notes.append(
            f"The sources count the events, so the derived columns {', '.join(derived)} are left out."
        )
    raw = {name: kind for name, kind in kinds.items() if name not in derived}
    items = describe_items(timeline, raw, Schema.from_model(earlier.model) if earlier else None)
    choices = Choices(timeline)
    test = _test_events(rows, choices, "time" if earlier else settings.split)
    targets = choices.for_ranker(test)
    counts = {"train": choices.chosen & ~test & ~targets, "valid": targets, "test": test}
    sizes = {name: dict.fromkeys(("rows", "positives"), int(mask.sum())) for name, mask in counts.items()}
    notes.insert(
        0,
        "Events: {:,} for the sources, {:,} more for the ranker and {:,} for testing.".format(
            *(size["rows"] for size in sizes.values())
        ),
    )
    say("\n".join(["", items.schema.summary(), "", *notes, ""]))

    known = (
        {source.name: type(source) for source in sources_of(earlier.model)}
        if earlier and earlier.has_ranker
        else {}
    )
    sources = [s for name, kind in (known or settings.sources).items() if (s := kind.for_items(items, name))]
    _count(sources, choices, test | targets, items)
    lists = training_lists(timeline, targets, sources, items)
    goes_on = earlier if known and list(known) == [source.name for source in sources] else None
    sources, ranker, records = _ranker(lists, sources, items, settings, goes_on, timeline.recipe.seed)
    if not records:
        notes.append(_why_untrained(targets.any() or test.any()))
        say(notes[-1])
    model = assemble(items.schema, items.column, sources, ranker)
    name = model.name = goes_on.name if goes_on else ranker.name if settings.rankers and records else AUTO
    metrics: dict[str, Any] = {"model": name, "valid": against_random_items(model, timeline, targets)}

    _count(sources, choices, test, items)
    figures = _measure(name, model, timeline, items, test, choices.chosen & ~test, settings.k, earlier)
    metrics["top_k"] = summarized(figures, settings.k)
    metrics["test"] = against_random_items(model, timeline, test) | metrics["top_k"].get(name, {})
    # Whoever chooses the test events may mean to measure on them again.
    if test.any() and "test" not in rows.given and settings.split is None:
        notes.append("Once the lists were measured, the sources also counted the test events.")
        _count(sources, choices, np.zeros_like(test), items)

    hit_rates, used = lists.hit_rates if lists else {}, [source.name for source in sources]
    metrics["models"], metrics["left_out"] = records, rows.plan.left_out
    metrics["sources"] = {
        each: {"used": each in used, "hit_rate": hit_rates.get(each)}
        for each in {**hit_rates, **dict.fromkeys(used)}
    }
    metrics |= verdict_on(
        name, figures, settings.k, is_update=earlier is not None, notes=notes[-1:] * (not records)
    )
    report = partial(render_lists_report, rows.given["train"].name, notes, items.schema)
    return Trained(model, json.loads(to_json(metrics)), report, sizes, {})


def _test_events(rows: TrainingRows, choices: Choices, split: str | None) -> np.ndarray:
    if "test" in rows.given:
        return choices.of_log(list(rows.given).index("test"))
    return choices.latest_of_log(0) if split == "time" else choices.for_testing()


def _count(sources: list[Source], choices: Choices, held_out: np.ndarray, items: Items) -> None:
    events = choices.without(held_out)
    for source in sources:
        source.fit(events, items)


def _ranker(
    lists: TrainingLists | None,
    sources: list[Source],
    items: Items,
    settings: RecommenderSettings,
    earlier: Earlier | None,
    seed: int,
) -> tuple[list[Source], keras.Model, dict[str, Any]]:
    """The sources to keep, the best ranker on validation, and a record of each ranker that was trained."""
    if lists is None or len(lists) < _FEWEST_LISTS or lists.validates.all():
        sources = sources if lists else [source for source in sources if isinstance(source, Popular)]
        return sources, sum_of_signals(ranker_schema(items.schema, (), sources)), {}
    if earlier:
        for source, old in zip(sources, sources_of(earlier.model), strict=True):
            source.center.assign(old.center)
            source.spread.assign(old.spread)
        trained = ranker_of(earlier.model)
        columns = [name for name in Schema.from_model(trained) if name in items.schema]
        candidates = {earlier.name: (partial(rebuilt_on, trained), columns)}
    else:
        sources = _better_than_chance(sources, lists, items)
        standardise(sources, lists.signals)
        columns = [name for name in items.schema if name != items.user]
        candidates = {name: (build, columns) for name, build in settings.rankers.items()}
        candidates = candidates or default_rankers(items)  # type: ignore[assignment]

    say(f"Training a ranker on {len(lists):,} shortlists that hold the user's next item.")
    rankers, records = {}, {}
    for name, (build, columns) in candidates.items():
        started, schema = time.monotonic(), ranker_schema(items.schema, columns, sources)
        keras.utils.set_random_seed(seed)
        if not isinstance(ranker := build(schema), keras.Model):
            raise TypeError(f"The function {name} must return a keras.Model, but returned {ranker!r}.")
        ranker.name, board = name, settings.tensorboard
        callbacks = [keras.callbacks.TensorBoard(str(board / name), write_graph=False)] if board else []
        with contextlib.nullcontext() if schema.sequences else without_kernels():
            epochs = fit_ranker(ranker, lists, sources, items, settings.fitting, seed, callbacks)
        losses = [epoch["val_loss"] for epoch in epochs]
        rankers[name] = ranker
        records[name] = {
            "valid": {"loss": float(np.nanmin(losses))},
            "parameters": ranker.count_params(),
            "seconds": time.monotonic() - started,
            "best_epoch": int(np.nanargmin(losses)) + 1,
            "epochs": epochs,
        }
    return sources, rankers[min(records, key=lambda name: records[name]["valid"]["loss"])], records


def _better_than_chance(sources: list[Source], lists: TrainingLists, items: Items) -> list[Source]:
    """Drops a source whose own shortlists find little more than random ones would."""
    useless = [
        source
        for source in sources
        if not isinstance(source, Popular) and lists.hit_rates[source.name] < _OVER_CHANCE * lists.chance < 1
    ]
    if useless:
        names = ", ".join(source.name for source in useless)
        say(f"Leaving out the sources {names}, which do little better than chance.")
    return [source for source in sources if source not in useless]


def _why_untrained(has_sequences: bool) -> str:
    if not has_sequences:
        return (
            "No user has events at two different times, so nothing shows what follows what. Every user gets "
            "the popular items."
        )
    return "Too few users have a next item that a shortlist holds, so no ranker is trained."


def _measure(
    name: str,
    model: keras.Model,
    timeline: Timeline,
    items: Items,
    test: np.ndarray,
    known: np.ndarray,
    k: int,
    earlier: Earlier | None,
) -> dict[str, np.ndarray]:
    """For the model, each source, the baselines and any earlier run: the figures of each test user."""
    if not (baskets := NextBaskets(timeline, test, Choices.TEST_USERS)):
        return {}
    passed = Passed(list(passed_events(timeline, until=test)))
    columns, length = list(items.encoded), shortlist_length(k)
    lister = Lister(model, timeline.catalog, columns, length, not items.repeats, passed=passed)
    figures = baskets.of_lister(name, lister, k) | baskets.of_baselines(known, k, lister.exclude_seen)
    if earlier and earlier.lister:
        figures[PREVIOUS] = baskets.of_lister(PREVIOUS, earlier.lister(timeline.catalog, passed), k)[PREVIOUS]
    return figures
