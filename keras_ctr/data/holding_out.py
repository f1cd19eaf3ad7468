"""Divides the user's files into training, validation and test rows, so that the last stand for fresh rows.

Rows with a time are split by it. Others are split at random, with copies and groups kept on one side.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from keras_ctr._common.messages import option, options
from keras_ctr.events.event_log import EventLog
from keras_ctr.events.event_rows import EventRows, uniform_negatives
from keras_ctr.events.recipe import Recipe
from keras_ctr.events.splits import later_moments, periods
from keras_ctr.events.timeline import Timeline
from keras_ctr.features.dependence import Dependence
from keras_ctr.features.keys import NO_TIME, times_of
from keras_ctr.tables import Batch, Source
from keras_ctr.tables.labels import labels_or_nan

PARTS = ("train", "valid", "test")
_WORDS = {"train": "training", "valid": "validation", "test": "test"}
_NO_PART = 255
_MOST_HELD_OUT, _HELD_OUT_OF_BASKETS = 0.25, 0.2


class LabelFacts(NamedTuple):
    mean: float
    variance: float
    share: float  # of the rows that have the label


class Part(NamedTuple):
    source: Source
    rows: int
    clicks: int
    labels: dict[str, LabelFacts]


def choose_split(split: str | None, recipe: Recipe) -> str:
    if split == "time" and not recipe.time:
        raise ValueError(
            f"{option('split', 'time')} needs the column of times. Name it with {option('time')}."
        )
    if split == "last" and not (recipe.time and recipe.user):
        raise ValueError(f"{option('split', 'last')} needs {options('user', 'time')}.")
    # Split by time, training would miss the latest items, which are the ones to recommend.
    return split or ("last" if recipe.negatives else "time" if recipe.time else "random")


def split_rows(
    recipe: Recipe,
    given: dict[str, Source],
    split: str,
    wanted: Sequence[str] = PARTS,
    dependence: Dependence | None = None,
) -> dict[str, Part]:
    """Returns the wanted parts. Those that `given` lacks are taken out of its training rows.

    Files stay on disk, with one byte a row in memory to say which part each row is in.
    """
    sources, whole = dict(given), given["train"]
    if held_out := [name for name in wanted if name not in given]:
        parts = _parts(whole, recipe, held_out, split, dependence)
        sources |= {name: _rows_in(whole, parts, n) for n, name in enumerate(["train", *held_out])}
    return {name: count_rows(sources[name], recipe, name, name in held_out) for name in wanted}


class EventSplit:
    """The same for a timeline of the `given` logs.

    Attributes:
        parts: The rows of each part, with uniform negatives if the log has no label.
    """

    def __init__(self, timeline: Timeline, given: Sequence[str], split: str) -> None:
        recipe, logs = timeline.recipe, np.concatenate([stretch.logs for stretch in timeline.stretches()])
        self.timeline, self._by_time = timeline, split == "time"
        self._places = np.array([*map(PARTS.index, given), _NO_PART], np.uint8)[logs]
        if held_out := [name for name in PARTS if name not in given]:
            places = np.array([PARTS.index(name) for name in ("train", *held_out)], np.uint8)
            self._places[logs == 0] = places[_parts(EventRows(timeline, logs == 0), recipe, held_out, split)]
        self.parts = {}
        for name in PARTS:
            sampler = partial(uniform_negatives, on_offer=self.on_offer(name)) if recipe.negatives else None
            rows = EventRows(timeline, self.part(name), sampler)
            self.parts[name] = count_rows(rows, recipe, name, name in held_out)

    def part(self, name: str) -> np.ndarray:
        """Which events are in a part."""
        return self._places == PARTS.index(name)

    def on_offer(self, name: str) -> np.ndarray:
        """Which items can be a part's negatives. Split by time, an item that arrives later is none yet."""
        offered = np.full(len(self.timeline.catalog) + 1, not self._by_time)
        for stretch in self.timeline.stretches() if self._by_time else ():
            places = stretch.of(self._places)
            offered[stretch.items[(places <= PARTS.index(name)) | (places == _NO_PART)]] = True
        return offered[:-1]


def _parts(
    whole: Source, recipe: Recipe, held_out: list[str], split: str, dependence: Dependence | None = None
) -> np.ndarray:
    """For each row 0 if it stays, and otherwise the number of its held-out part."""
    count = len(held_out)
    if split == "random" and dependence and (groups := dependence.keys(whole)) is not None:
        is_first = np.zeros(len(groups), bool)
        is_first[np.unique(groups, return_index=True)[1]] = True
        parts = _at_random(whole.subset(is_first.__getitem__), recipe, count)[0][groups]
    elif split == "random":
        parts, clicks = _at_random(whole, recipe, count)
        advice = f"Check that {option('label')} names the right column."
        if not recipe.negatives:
            _check_classes(recipe, recipe.label, clicks, len(parts), whole.name, advice)
    elif split == "time":
        assert recipe.time
        times = np.concatenate([times_of(batch, recipe.time) for batch in whole.batches([recipe.time])])
        parts, known = np.zeros(len(times), np.uint8), times != NO_TIME
        parts[known] = periods(times[known], [1 - count / 10, *[0.1] * count], recipe.time)
    else:
        parts = _last_moments(whole, recipe, count)
    for number, name in enumerate(["train", *held_out]):
        if not (parts == number).any():
            raise ValueError(
                f"Splitting the {len(parts):,} rows of {whole.name} leaves no {_WORDS[name]} rows. "
                f"Pass more rows, or rows of your own with {option(name if number else held_out[0])}."
            )
    return parts


def _rows_in(whole: Source, parts: np.ndarray, number: int) -> Source:
    def keep(rows: np.ndarray) -> np.ndarray:
        if rows[-1] >= len(parts):
            raise ValueError(f"{whole.name} has grown since it was split. Train on a copy that stays still.")
        return parts[rows] == number

    return whole.subset(keep)


def _at_random(source: Source, recipe: Recipe, held_out: int) -> tuple[np.ndarray, int]:
    """Of each ten rows of a class, gives one to each held-out part, so rare clicks reach them all.

    Returns each row's part, and the number of clicks.
    """
    if recipe.negatives:  # There is one class, and a basket stays whole.
        assert recipe.user and recipe.time  # noqa: PT018
        baskets = (batch.frame() for batch in source.batches([recipe.user, recipe.time]))
        tenths = np.concatenate(
            [_draws(pd.util.hash_pandas_object(b, index=False), recipe) * 10 // 1 for b in baskets]
        )
        return np.where(tenths < held_out, tenths + 1, 0).astype(np.uint8), len(tenths)
    seen: Counter[bool] = Counter()
    parts = []
    for batch in source.batches([recipe.label]):
        clicked = (_labels(batch, recipe, recipe.label) > 0) & (recipe.task == "binary")
        turn = np.empty(len(batch), np.int64)
        for kind in (False, True):
            members = np.flatnonzero(clicked == kind)
            turn[members] = seen[kind] + np.arange(len(members))
            seen[kind] += len(members)
        # A hash, unlike a generator, does not depend on where the batches happen to end.
        draw = pd.util.hash_array(turn // 10 * 2 + clicked + (recipe.seed << 32)).astype(np.int64) >> 8
        first = draw % 10
        second = (first + 1 + draw // 10 % 9) % 10
        parts.append(
            np.select([turn % 10 == first, turn % 10 == second], [1, 2 * (held_out - 1)]).astype(np.uint8)
        )
    return np.concatenate(parts), seen[True]


def _draws(keys: Any, recipe: Recipe) -> np.ndarray:
    """A number from 0 to 1 for each 64-bit key."""
    return (pd.util.hash_array(np.asarray(keys) + np.uint64(recipe.seed)) >> 40).astype(np.float32) / 2**24


def _last_moments(source: Source, recipe: Recipe, held_out: int) -> np.ndarray:
    """Users' last moments, but never their first. Where baskets make that too much, only some users'."""
    assert recipe.user and recipe.time  # noqa: PT018
    if isinstance(source, EventRows):
        groups = ((s.users.values.take(s.users.codes[r]), s.times[r]) for s, r in source.events())
    else:
        log = EventLog(source.to_frame([recipe.user, recipe.time]))
        groups = iter([(log.text(recipe.user), log.times(recipe.time))])  # type: ignore[assignment]
    parts, draws = [], []
    for text, times in groups:
        names = text.to_numpy(zero_copy_only=False)
        users = pd.util.hash_array(names)
        stays = (names == "") | (later_moments(users, -times) == 0)
        parts.append(
            np.where(stays, 0, np.maximum(held_out - later_moments(users, times), 0)).astype(np.uint8)
        )
        draws.append(_draws(users[parts[-1] > 0], recipe))
    part, draw = np.concatenate(parts), np.concatenate(draws)
    if len(draw) > _MOST_HELD_OUT * len(part):
        part[part > 0] *= draw <= np.quantile(draw, _HELD_OUT_OF_BASKETS * len(part) / len(draw))
    return part


def count_rows(source: Source, recipe: Recipe, name: str = "train", held_out: bool = False) -> Part:
    rows, totals = 0, {label: np.zeros(5) for label in recipe.tasks}
    for batch in source.batches(filter(None, [*recipe.tasks, recipe.weight])):
        rows += len(batch)
        weights = batch.weights(recipe.weight) if recipe.weight else np.ones(len(batch))
        for label in totals:
            labels = _labels(batch, recipe, label).astype(np.float64)
            known = ~np.isnan(labels)
            moments = (labels[known] ** power @ weights[known] for power in (0, 1, 2))
            totals[label] += np.sum(labels > 0), known.sum(), *moments
    advice = f"Pass more rows, or rows of your own with {option(name)}." if held_out else "Add the others."
    facts = {}
    for label, (clicks, count, weight, total, squares) in totals.items():
        _check_classes(recipe, label, int(clicks), int(count), f"the {_WORDS[name]} set", advice)
        mean = float(total / (weight or 1))
        facts[label] = LabelFacts(mean, max(float(squares / (weight or 1)) - mean**2, 0), float(count / rows))
    return Part(source, rows, int(totals[recipe.label][0]), facts)


def _labels(batch: Batch, recipe: Recipe, label: str) -> np.ndarray:
    return (labels_or_nan if recipe.other_labels else Batch.labels)(batch, label, recipe.tasks[label])


def _check_classes(recipe: Recipe, label: str, clicks: int, rows: int, where: str, advice: str) -> None:
    if not rows:
        raise ValueError(f"Column {label!r} is empty in every row of {where}.\n{advice}")
    if recipe.tasks[label] == "binary" and clicks in (0, rows):
        if recipe.negatives:
            advice = (
                f"Users have had every item, so no negative can be drawn. Check {options('user', 'item')}."
            )
        elif clicks:
            advice += f" For positive events only, give `train` {options('user', 'item', 'time')}, no label."
        raise ValueError(
            f"Column {label!r} is {int(clicks > 0)} in all {rows:,} rows of {where}, but both clicks "
            f"and non-clicks are needed.\n{advice}"
        )
