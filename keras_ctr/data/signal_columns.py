"""The columns that a log of behavior and the rows' lists add to a plan."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from keras_ctr._common.messages import option
from keras_ctr.events.behavior import resolution_of
from keras_ctr.events.recipe import Recipe
from keras_ctr.features import Categorical, Column, History, Numeric
from keras_ctr.features.kinds.event_times import EventTimes, Now
from keras_ctr.features.kinds.shown import ShownItems, ShownNumbers
from keras_ctr.features.kinds.signal import EventSignal, LastAction, Signal
from keras_ctr.features.sample import codes_of, comparable
from keras_ctr.tables import Source
from keras_ctr.tables.source import unused_name

_SAMPLED_ROWS = 100_000
_NEARLY_ALL = 0.9
_MOST_LISTED_NUMBERS = 8  # Each adds up to five fields.


def with_signals(
    source: Source,
    behavior: Source | None,
    recipe: Recipe,
    kinds: Mapping[str, Column],
    given: Collection[str],
) -> tuple[Recipe, dict[str, Column]]:
    """`given` names the columns whose kinds the user has chosen."""
    if behavior and recipe.time:
        recipe = dataclasses.replace(recipe, resolution=resolution_of(behavior, recipe.time))
    added = _AddedColumns(recipe, kinds, [*source.columns, *(behavior.columns if behavior else ())])
    lists = _sample_lists(source, recipe, kinds) if recipe.request else _Lists([], [], [])
    added.kinds |= {name: Numeric() for name in lists.positions if name not in given}
    if behavior:
        added.add_behavior(behavior)
    if recipe.request:
        added.add_lists(
            [name for name in lists.numbers if isinstance(added.kinds[name], Numeric)], lists.positions
        )
    histories = {**recipe.histories, **added.histories}
    recipe = dataclasses.replace(recipe, histories=histories, lists=added.lists, list_columns=lists.varying)
    return recipe, added.kinds


class _AddedColumns:
    """Gathers new columns under names that neither the table nor the plan has.

    Attributes:
        kinds: The plan's columns, and the new ones after them.
        histories, lists: Each new history and list, with the column that it collects.
    """

    def __init__(self, recipe: Recipe, kinds: Mapping[str, Column], taken: Iterable[str]) -> None:
        assert recipe.item
        if not kinds.get(recipe.item, Numeric()).is_id:
            raise ValueError(
                f"{option('behavior' if recipe.behavior else 'request')} compares items, so column "
                f"{recipe.item!r} must be read as their ids."
            )
        self._recipe, self._item, self._taken = recipe, recipe.item, set(taken)
        self.kinds = dict(kinds)
        self.histories: dict[str, str] = {}
        self.lists: dict[str, str] = {}

    def add_behavior(self, behavior: Source) -> None:
        """The events, and how often, how lately and how the row's item and its columns are in them."""
        recipe, length = self._recipe, self._recipe.max_history
        assert recipe.user and recipe.time  # noqa: PT018
        sequence = unused_name("behavior", {kind.sequence or "" for kind in self.kinds.values()})
        self.kinds[recipe.time] = Now()
        kind = EventTimes(recipe.time, length, sequence, user=recipe.user, resolution=recipe.resolution)
        times = self._add_history(kind)
        described = [name for name in recipe.item_columns if behavior.has(name)]
        ids = [self._item, *(name for name in described if isinstance(self.kinds.get(name), Categorical))]
        histories = {name: self._add_history(History(name, length, sequence)) for name in ids}
        self._add("events", Signal("event_count", [times]))
        self._add("idle_time", Signal("idle_time", [times]))
        if action := recipe.action:
            actions = self._add_history(History(action, length, sequence))
            self.kinds[action] = LastAction("last_action", [times, actions])
        for name, history in histories.items():
            count = self._add(f"{name}_count", Signal("match_count", [name, history]))
            self._add(f"{name}_age", Signal("match_age", [name, history, times]))
            self._add(f"{name}_steps", Signal("match_steps", [name, history, times]))
            if action:
                self._add(f"{name}_action", Signal("match_action", [name, history, actions], of=action))
            each = EventSignal(
                "event_matches", [name, history, times], count, sequence=sequence, max_length=length
            )
            self._add(f"{name}_matches", each)

    def add_lists(self, numbers: list[str], positions: list[str]) -> None:
        """The row's list, where its numbers stand in it, and where the user last acted in it."""
        recipe = self._recipe
        assert recipe.request
        items = self._add_list(ShownItems(self._item, by=recipe.request, user=recipe.user))
        of = {column: name for name, column in self.histories.items()}
        if recipe.behavior:
            visit, times = [items, of[self._item]], of[recipe.time or ""]
            self._add("visit_steps", Signal("visit_steps", [*visit, times]))
            self._add("visit_age", Signal("visit_age", [*visit, times]))
            if action := recipe.action:
                self._add("visit_action", Signal("visit_action", [*visit, of[action]], of=action))
        for name in numbers:
            compared = [name, self._add_list(ShownNumbers(name, items=items)), items]
            is_amount = name not in positions  # A ratio of positions says nothing that their ranks do not.
            self._add(f"{name}_rank", Signal("list_rank", compared))
            if is_amount:
                self._add(f"{name}_over_median", Signal("over_median", compared))
            if recipe.behavior:
                self._add(f"{name}_from_visit", Signal("rank_from_visit", [*compared, of[self._item]]))
            if recipe.behavior and is_amount:
                self._add(f"{name}_over_visit", Signal("over_visit", [*compared, of[self._item]]))

    def _add(self, name: str, kind: Column) -> str:
        name = unused_name(name, {*self._taken, *self.kinds})
        self.kinds[name] = kind
        return name

    def _add_history(self, kind: History) -> str:
        self.histories[name := self._add(f"{kind.of}_history", kind)] = kind.of
        return name

    def _add_list(self, kind: ShownItems | ShownNumbers) -> str:
        self.lists[name := self._add(f"{kind.of}_list", kind)] = kind.of
        return name


class _Lists(NamedTuple):
    """What a sample of the rows says of their lists.

    Attributes:
        varying: The columns that differ within a list.
        positions: Those of them that number a list's rows.
        numbers: Those that are read against their list: the positions, and the most telling other numbers.
    """

    varying: list[str]
    positions: list[str]
    numbers: list[str]


def _sample_lists(source: Source, recipe: Recipe, kinds: Mapping[str, Column]) -> _Lists:
    assert recipe.request
    names = [n for n, kind in kinds.items() if not kind.sources and not kind.sequence and n != recipe.time]
    keys = [name for name in (recipe.request, recipe.user) if name]
    batch = next(source.batches([*keys, *names, recipe.label], _SAMPLED_ROWS))
    batch = batch.take(np.flatnonzero(batch.ids(recipe.request).present()))
    if not len(batch):
        raise ValueError(
            f"Column {recipe.request!r} is empty, so it names no list. Drop {option('request')}."
        )
    lists = pd.MultiIndex.from_arrays([batch.users(name).codes for name in keys]).factorize()[0]
    values = pd.DataFrame({name: codes_of(comparable(batch, name, kinds[name])) for name in names})
    varying = [name for name, most in values.groupby(lists).nunique().max().items() if most > 1]
    scalars = [name for name in varying if kinds[name].is_scalar and name != recipe.item]
    positions = [name for name in scalars if counts_rows(batch.label_numbers(name), lists)]
    numbers = [name for name in varying if isinstance(kinds[name], Numeric) and name not in positions]
    if len(numbers) > _MOST_LISTED_NUMBERS:
        ranks = pd.DataFrame({name: batch.numbers(name) for name in numbers}).groupby(lists).rank(pct=True)
        telling = ranks.corrwith(pd.Series(batch.label_numbers(recipe.label))).abs().fillna(0)
        numbers = list(telling.nlargest(_MOST_LISTED_NUMBERS).index)
    return _Lists(varying, positions, [*positions, *numbers])


def counts_rows(numbers: np.ndarray, lists: np.ndarray) -> bool:
    """Whether the numbers run through nearly every list in steps of one, as positions do."""
    facts = pd.Series(numbers).groupby(lists).agg(["min", "max", "nunique", "size"])
    runs = (facts["max"] - facts["min"] + 1 == facts["size"]) & (facts["nunique"] == facts["size"])
    return bool(runs[facts["size"] > 1].mean() > _NEARLY_ALL)
