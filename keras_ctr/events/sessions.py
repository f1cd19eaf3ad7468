"""Gives a log the user and time columns that it lacks, so that it can be sorted as any other."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_ctr.events.recipe import Recipe
from keras_ctr.tables import Batch, Source
from keras_ctr.tables.source import View

SESSION = "(session)"  # the user of events that name none
_FIRST_SECOND, _SPAN, _AFTER_ANY_LOG = 10**9, 2**29, 4 * 10**9


class _Completed(View):
    def __init__(self, whole: Source, name: str, needs: list[str]) -> None:
        super().__init__(whole)
        self._added, self._needs = name, needs

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self._whole.columns, self._added]))

    def _batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        start = 0
        for batch in self._whole.batches(
            [*(name for name in columns if name != self._added), *self._needs], rows
        ):
            added = {self._added: self._cells(batch, start)} if self._added in columns else {}
            yield dataclasses.replace(batch, cells={name: {**batch.cells, **added}[name] for name in columns})
            start += len(batch)

    def _cells(self, batch: Batch, start: int) -> Any:
        raise NotImplementedError


class _OneUser(_Completed):
    def _cells(self, batch: Batch, start: int) -> Any:
        return pa.repeat(SESSION, len(batch))


class _InRowOrder(_Completed):
    def _cells(self, batch: Batch, start: int) -> Any:
        return pa.array(_AFTER_ANY_LOG + start + np.arange(len(batch)))


class _InRandomOrder(_Completed):
    """A file may be sorted by item, and a model of its order would learn which id comes next."""

    def _cells(self, batch: Batch, start: int) -> Any:
        users, items = (batch.categories(name).hashes() for name in self._needs)
        return pa.array(_FIRST_SECOND + (pd.util.hash_array(users + 3 * items) % _SPAN).astype(np.int64))


def in_random_order(log: Source, time: str, user: str, item: str) -> Source:
    """A log without times, with a column of some that depend only on each event's user and item."""
    return _InRandomOrder(log, time, [user, item])


def as_session(events: Source, recipe: Recipe) -> Source:
    """Events that name no user are one visitor's, and those without times have just happened, in order."""
    user, item, time = recipe.user or "", recipe.item or "", recipe.time or ""
    if not events.has(user) or not any(batch.users(user).present().any() for batch in events.batches([user])):
        events = _OneUser(events, user, [item])
    if recipe.untimed:
        return in_random_order(events, time, user, item)
    return (
        events if events.has(time) or time in recipe.histories.values() else _InRowOrder(events, time, [item])
    )
