"""Reads a table as the rows that a trained run scores."""

import dataclasses
import warnings
import weakref
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from keras_ctr._common.messages import option, say
from keras_ctr.evaluation.unknown_values import (
    MANY_VALUES,
    Known,
    Recognised,
    allowed_columns,
    known_columns,
    read_expiring,
    some,
)
from keras_ctr.events.behavior import check_behavior, check_columns
from keras_ctr.events.event_rows import EventRows, uniform_negatives
from keras_ctr.events.recipe import Recipe
from keras_ctr.events.timeline import Past, Timeline
from keras_ctr.features import Categorical, Schema
from keras_ctr.features.spelling import Spelling
from keras_ctr.runs.memory import LATEST_EVENTS, distinct_values
from keras_ctr.runs.tables import CATALOG, open_behavior, open_like, side_name, with_sides
from keras_ctr.tables import Source, Table
from keras_ctr.tables.join_keys import split_key

_users_by_memory: Any = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class RunReader:
    """`allowed` are the columns that the caller expects to be unknown, and `behavior` their second log."""

    recipe: Recipe
    schema: Schema
    tables: Mapping[str, Source]
    allowed: Sequence[str] = ()
    behavior: Table | None = None

    def allowing(self, unknown: Collection[str] | bool) -> "RunReader":
        """This reader, with an `allow_unknown` argument."""
        return dataclasses.replace(self, allowed=allowed_columns(unknown, self.columns))

    def with_behavior(self, behavior: Table | None) -> "RunReader":
        if behavior is not None and not self.recipe.behavior:
            raise ValueError(
                f"This run was trained without {option('behavior')}, so it cannot read one. Drop it."
            )
        return dataclasses.replace(self, behavior=behavior)

    @property
    def columns(self) -> list[str]:
        """The model's columns, and the user's if histories are built by it."""
        return list(dict.fromkeys([*self.schema, *self._known]))

    def open(self, table: Table) -> Source:
        """The table with the training file's options and spellings, joined with the run's side tables."""
        source, sides = open_like(table, self.recipe.file_options), {}
        for number, keys in enumerate(self.recipe.joins):  # Keys must be spelled alike before they meet.
            side = self.tables[side_name(number)]
            for ours, theirs in (split_key(key, side) for key in keys):
                known = self._known.get(ours)
                if known is None or known.spelling is None:
                    known = Known(ours, None, Spelling(distinct_values(side, theirs)))
                source = Recognised(source, {ours: known}, [known.name])
                side = Recognised(side, {theirs: known}, [known.name])
            sides[side_name(number)] = side
        allowed = [*self.allowed, *read_expiring(self.tables)]
        return Recognised(with_sides(source, self.recipe, sides), self._known, allowed)

    def earlier(self, earlier: Table | None, source: Source) -> Past | None:
        """The older events that fill the histories of `source`: those given, and those remembered."""
        recipe, remembered = self.recipe, self.tables.get(LATEST_EVENTS)
        if recipe.behavior:
            return Past(self._opened_behavior(earlier), remembered)
        if earlier is not None and not (recipe.histories or recipe.negatives):
            raise ValueError(f"{option('earlier')} fills histories, but this run has none. Drop it.")
        if earlier is None and remembered is None:
            if recipe.histories and not recipe.lacks_clicks(source):
                say(f"Histories come from {source.name} alone. {option('earlier')} adds older events.")
            return None
        events = None if earlier is None else self.open(earlier)
        if events is not None:
            self._check_users_meet(events, source)
        stock = self.tables.get(CATALOG) if recipe.negatives and remembered is not None else None
        return Past(events, remembered, stock)

    def _opened_behavior(self, earlier: Table | None) -> Source | None:
        if earlier is not None or self.behavior is None:
            raise ValueError(
                f"This run scores rows by what their users did just before. Pass those events with "
                f"{option('behavior')}{'' if earlier is None else ', and not with ' + option('earlier')}. If "
                "there are none beside those that it was trained on, pass a table with no rows."
            )
        log = open_behavior(self.behavior, self.recipe.file_options)
        if log.is_empty():
            return None
        check_columns(log, {"user": self.recipe.user, "item": self.recipe.item, "time": self.recipe.time})
        return self.allowing([*self.allowed, self.recipe.user or ""]).open(log)

    def check_fit(self, timeline: Timeline, past: Past | None) -> None:
        """Refuses behavior that is about other users than the timeline's rows, or on another clock."""
        if self.recipe.behavior and past is not None and past.events is not None:
            check_behavior(timeline, past.events.name, False, self.recipe.user in self.allowed)

    def rows(
        self,
        table: Table,
        earlier: Table | None,
        labelled: bool,
        extra: Sequence[str] = (),
        paired: bool = False,
    ) -> Source:
        """The model's rows, with histories, and with negatives if they are `labelled` and the log is not.

        Runs that are `paired` draw the same negatives, whatever each of them remembers.
        """
        recipe, source = self.recipe, self.open(table)
        if self._carries(source, recipe.lists):
            recipe = dataclasses.replace(recipe, lists={})
        if self._carries(source, recipe.histories):
            self._check_no_other_events(source, earlier)
            recipe, past = dataclasses.replace(recipe, histories={}), None
        else:
            past = self.earlier(earlier, source)
        samples = labelled and recipe.negatives
        if not (recipe.histories or recipe.lists or samples):
            return source
        if past is None and not labelled:
            self._warn_of_missing_clicks(source, f"Pass the log of past events with {option('earlier')}.")
        if past is not None and (paired or not samples):
            past = past._replace(stock=None)
        columns = {**dict.fromkeys(extra, Categorical()), **self.schema}
        timeline = Timeline(recipe, columns, [source], earlier=past, labelled=labelled)
        self.check_fit(timeline, past)
        return EventRows(timeline, sampler=partial(uniform_negatives, paired=paired) if samples else None)

    def past(self, events: Source) -> Timeline:
        """The events after those that the run remembers of their users."""
        if (remembered := self.tables.get(LATEST_EVENTS)) is None:
            self._warn_of_missing_clicks(events)
        needless = set(self.recipe.item_columns) - set(self.recipe.histories.values())
        columns = {
            name: kind for name, kind in self.schema.items() if name not in needless or events.has(name)
        }
        return Timeline(self.recipe, columns, [events], earlier=Past(None, remembered), labelled=False)

    def spelled(self, column: str, ids: np.ndarray) -> np.ndarray:
        """Some ids as training spelled them."""
        known = self._known.get(column)
        return (
            known.spelling.respelled(ids, np.ones(len(ids), int))
            if known and known.spelling and len(ids)
            else ids
        )

    @cached_property
    def _known(self) -> dict[str, Known]:
        """A user who has no embedding is still known by their remembered events."""
        known, user, memory = known_columns(self.schema), self.recipe.user, self.tables.get(LATEST_EVENTS)
        for name, of in self.recipe.histories.items():  # A log spells its actions as a history does.
            if of == self.recipe.action and name in known:
                known[of] = dataclasses.replace(known[name], name=of, separator=None)
        if user is None or not (self.recipe.histories or self.recipe.negatives):
            return known
        own = known.get(user) or Known(user, None, Spelling(()), recurs=False)
        if memory is None:
            return known | {user: own}
        if memory not in _users_by_memory:
            embedded = () if own.spelling is None else own.spelling.values
            _users_by_memory[memory] = Spelling([*embedded, *distinct_values(memory, user)])
        recurs = bool(self.recipe.negatives) or (own.recurs and own.spelling is not None)
        return known | {user: dataclasses.replace(own, spelling=_users_by_memory[memory], recurs=recurs)}

    def _carries(self, source: Source, built: Collection[str]) -> bool:
        """Whether the rows bring their own histories or lists, as a request does."""
        if not (carried := [name for name in built if source.has(name)]):
            return False
        if lacking := [name for name in built if name not in carried]:
            one, what, several = (
                ("list", "items", "lists")
                if built is self.recipe.lists
                else ("history", "events", "histories")
            )
            raise ValueError(
                f"{source.name} has the {one} {carried[0]!r}, but not {lacking[0]!r}, which lists the same "
                f"{what}. Add that column, or drop the {several} and the run will build them."
            )
        return True

    def _check_no_other_events(self, source: Source, earlier: Table | None) -> None:
        if earlier is not None or self.behavior is not None:
            raise ValueError(
                f"{source.name} has its own histories in {next(iter(self.recipe.histories))!r}, and "
                f"{option('behavior' if earlier is None else 'earlier')} would build others. Drop one of "
                "the two."
            )

    def _check_users_meet(self, earlier: Source, source: Source) -> None:
        """Earlier events of none of the rows' users are the wrong ones, unless those users are new."""
        user = self.recipe.user or ""
        if not self.recipe.histories or user in (*self.allowed, *read_expiring(self.tables)):
            return
        ours, theirs = (distinct_values(log, user) for log in (source, earlier))
        own, known = Spelling(ours), self._known[user].spelling
        if min(len(ours), len(theirs)) < MANY_VALUES or not own.unknown(theirs).all():
            return
        message = (
            f"No {user!r} of {option('earlier')} ({some(theirs)}) is in {source.name} ({some(ours)}), so "
            "those events fill no history."
        )
        new_in_rows, new_earlier = (
            known is None or known.unknown(users).mean() > 0.5 for users in (ours, theirs)
        )
        if (new_earlier and not new_in_rows) or not own.could_be_new(theirs[:1000]):
            raise ValueError(f"{message}\nWrite the ids alike in both, or drop {option('earlier')}.")
        if new_in_rows == new_earlier:
            warnings.warn(message, stacklevel=5)

    def _warn_of_missing_clicks(self, source: Source, advice: str = "Add that column.") -> None:
        if self.recipe.histories and self.recipe.lacks_clicks(source):
            warnings.warn(
                f"{source.name} has no column {self.recipe.label!r}, and the run remembers no events, so "
                f"every history of clicks is empty. {advice}",
                stacklevel=4,
            )
