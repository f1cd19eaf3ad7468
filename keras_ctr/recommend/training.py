"""Trains a recommender on an event log, in five steps.

1. The last baskets are held out for the test, and those before them for the ranker.
2. The sources count the rest, and shortlist the catalog for the ranker's baskets.
3. The ranker learns to pick each basket out of its shortlist. A fifth of the users validate it.
4. The sources count all but the test, and the lists are measured.
5. The sources count everything.

An update keeps the ranker, and so skips steps 2 and 3.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import pandas as pd

from keras_ctr._common.messages import say, to_json
from keras_ctr.data.training_rows import TrainingRows
from keras_ctr.evaluation.report import Notes, render_lists_report
from keras_ctr.events.timeline import Timeline
from keras_ctr.features import Column, Schema
from keras_ctr.model_choice import AUTO, Builder
from keras_ctr.options import Fitting
from keras_ctr.recommend.choosing import Chosen, best_ranker, better_than_chance
from keras_ctr.recommend.columns import describe_items
from keras_ctr.recommend.details import examples, list_details
from keras_ctr.recommend.holding_out import MOST_BASKETS, Choices
from keras_ctr.recommend.lister import Lister, goal_of
from keras_ctr.recommend.measuring import NextBaskets, against_random_items, summarized
from keras_ctr.recommend.passed import Passed, passed_events
from keras_ctr.recommend.ranker import (
    Candidate,
    assemble,
    continued,
    default_rankers,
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
_NO_SEQUENCES = (
    "No user has events at two different times, so nothing shows what follows what. Every user gets the "
    "popular items."
)
_FEW_SEQUENCES = "Too few users have a next item that a shortlist holds, so no ranker is trained."


class RecommenderSettings(NamedTuple):
    """`rankers` are functions from a schema to a model, by name. With none, the default ones are tried."""

    k: int
    sources: Mapping[str, type[Source]]
    rankers: Mapping[str, Builder]
    fitting: Fitting
    split: str | None = None
    tensorboard: Path | None = None
    callbacks: Sequence[keras.callbacks.Callback] = ()


class Earlier(NamedTuple):
    """What an update goes on from: a run's model, its name, the records of its rankers, and its lists."""

    model: keras.Model
    name: str
    records: dict[str, Any]
    lister: Callable[[Table, Passed], Lister] | None


def train_recommender(
    rows: TrainingRows, kinds: Mapping[str, Column], settings: RecommenderSettings, earlier: Earlier | None
) -> Trained:
    timeline, raw = rows.timeline, {name: kind for name, kind in kinds.items() if not kind.sources}
    assert timeline is not None
    items = describe_items(timeline, raw, Schema.from_model(earlier.model) if earlier else None)
    choices = Choices(timeline)
    by_time = settings.split == "time" or (choices.has_regulars and settings.split != "last")
    test = _test_events(rows, choices, by_time or earlier is not None)
    rounds = choices.rounds(test, by_time and choices.has_regulars)
    parts = {"train": choices.chosen & ~rounds[-1].hidden, "valid": rounds[-1].targets, "test": test}
    notes = [
        f"Of {choices.chosen.sum():,} events, {test.sum():,} are held out for the test.",
        *rows.plan.notes,
    ]
    if derived := [name for name in kinds if name not in raw]:
        notes.append(
            f"The sources count the events, so the derived columns {', '.join(derived)} are left out."
        )
    say("\n".join(["", items.schema.summary(), "", *notes, ""]))

    sources, start = _sources(items, settings, earlier)
    if start:
        lists, ranker, records = None, continued(start.model, sources, items), start.records
    else:
        lists = training_lists(timeline, choices, rounds, sources, items)
        sources, (ranker, records) = _ranker(lists, sources, items, settings, timeline.recipe.seed)
    why = [] if records else [_FEW_SEQUENCES if choices.has_sequences() else _NO_SEQUENCES]
    for sentence in why:
        say(sentence)
    model = assemble(items, sources, ranker)
    name = model.name = start.name if start else ranker.name if records and settings.rankers else AUTO
    valid = {} if start else against_random_items(model, timeline, parts["valid"])

    _count(sources, choices, test, items)
    figures, users = _measure(name, model, timeline, items, test, choices.chosen & ~test, settings.k, earlier)
    top = summarized(figures, settings.k)
    metrics: dict[str, Any] = {
        "model": name,
        "test": against_random_items(model, timeline, test) | top.get(name, {}),
        "valid": valid,
        "top_k": top,
        "models": records,
        "lists": list_details(users, figures[name][:, -1], items.schema, timeline.catalog) if figures else {},
        "sources": _records_of(sources, lists),
        **verdict_on(name, figures, settings.k, is_update=earlier is not None, notes=why),
    }
    # Whoever chooses the test events may mean to measure on them again.
    if test.any() and "test" not in rows.given and settings.split is None:
        notes.append("Once the lists were measured, the sources also counted the test events.")
        _count(sources, choices, np.zeros_like(test), items)
    shown = examples(users, items.schema, timeline.catalog) if figures else []
    report = partial(render_lists_report, rows.given["train"].name, Notes(why, notes), items.schema, shown)
    sizes = {part: dict.fromkeys(("rows", "positives"), int(mask.sum())) for part, mask in parts.items()}
    return Trained(model, json.loads(to_json(metrics)), report, sizes, {})


def _test_events(rows: TrainingRows, choices: Choices, by_time: bool) -> np.ndarray:
    if "test" in rows.given:
        return choices.of_log(list(rows.given).index("test"))
    return choices.latest(choices.of_log(0)) if by_time else choices.last_baskets(choices.chosen)


def _sources(
    items: Items, settings: RecommenderSettings, earlier: Earlier | None
) -> tuple[list[Source], Earlier | None]:
    """New sources, and the earlier run if its ranker can go on with them."""
    old = sources_of(earlier.model) if earlier and earlier.records else []
    kinds = {source.name: type(source) for source in old} or settings.sources
    sources = [source for name, kind in kinds.items() if (source := kind.for_items(items, name))]
    if earlier is None or len(old) != len(sources):
        return sources, None
    vocabulary = Schema.from_model(earlier.model).encoding(items.column)
    rows = items.schema.encoding(items.column).matching_rows(vocabulary)
    assert rows is not None
    for source, before in zip(sources, old, strict=True):
        source.take_over(before, rows)
    return sources, earlier


def _ranker(
    lists: TrainingLists | None,
    sources: list[Source],
    items: Items,
    settings: RecommenderSettings,
    seed: int,
) -> tuple[list[Source], Chosen]:
    """The sources to keep, and the ranker that reads them."""
    if lists is None or len(lists) < _FEWEST_LISTS or lists.validates.all():
        sources = sources if lists else [source for source in sources if isinstance(source, Popular)]
        return sources, Chosen(sum_of_signals(ranker_schema(items.schema, (), sources)), {})
    sources = better_than_chance(sources, lists)
    standardise(sources, lists.signals)
    columns = [name for name in items.schema if name != items.user]
    named = {name: Candidate(build, columns) for name, build in settings.rankers.items()}
    candidates = named or default_rankers(items)
    return sources, best_ranker(
        candidates, lists, sources, items, settings.fitting, seed, settings.tensorboard, settings.callbacks
    )


def _count(sources: list[Source], choices: Choices, hidden: np.ndarray, items: Items) -> None:
    events = choices.without(hidden)
    for source in sources:
        source.fit(events, items)


def _records_of(sources: list[Source], lists: TrainingLists | None) -> dict[str, dict[str, Any]]:
    used = [source.name for source in sources]
    hit_rates = lists.hit_rates if lists else dict.fromkeys(used)
    return {name: {"used": name in used, "hit_rate": rate} for name, rate in hit_rates.items()}


def _measure(
    name: str,
    model: keras.Model,
    timeline: Timeline,
    items: Items,
    test: np.ndarray,
    known: np.ndarray,
    k: int,
    earlier: Earlier | None,
) -> tuple[dict[str, np.ndarray], pd.DataFrame]:
    """For the model, each source, the baselines and any earlier run: the figures of each test user."""
    if not (baskets := NextBaskets(timeline, test, MOST_BASKETS)):
        return {}, pd.DataFrame()
    passed = Passed(list(passed_events(timeline, until=test)))
    columns, length = list(items.encoded), shortlist_length(k)
    lister = Lister(
        model,
        timeline.catalog,
        columns,
        length,
        not items.repeats,
        passed=passed,
        goal=goal_of(timeline.recipe),
    )
    figures, users = baskets.of_lister(name, lister, k)
    figures |= baskets.of_baselines(known, k, lister.exclude_seen)
    if earlier and earlier.lister:
        figures[PREVIOUS] = baskets.of_lister(PREVIOUS, earlier.lister(timeline.catalog, passed), k)[0][
            PREVIOUS
        ]
    return figures, users
