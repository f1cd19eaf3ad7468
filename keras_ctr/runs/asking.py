"""Asks a run for lists: of users, of sessions, of similar items, and for its export."""

import dataclasses
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_ctr._common.checks import whole_number
from keras_ctr._common.messages import option, options
from keras_ctr.events.sessions import as_session
from keras_ctr.events.staging import EARLIER
from keras_ctr.events.timeline import Timeline
from keras_ctr.export.description import Description
from keras_ctr.export.lists import Filters, after_items, check_known, ids_of, without_events
from keras_ctr.export.samples import Sample
from keras_ctr.export.saving import Recommending
from keras_ctr.features import Schema
from keras_ctr.options import MAX_TOP_K
from keras_ctr.recommend.lister import Lister
from keras_ctr.recommend.measuring import NextBaskets, summarized
from keras_ctr.recommend.passed import PASSED, Passed, passed_events, stored_events
from keras_ctr.recommend.ranker import sources_of
from keras_ctr.recommend.reasons import MAX_EXPLAINED_PAIRS, reasons
from keras_ctr.recommend.remembered import RememberedUsers
from keras_ctr.recommend.shortlist import LENGTH
from keras_ctr.recommend.signatures import from_ids
from keras_ctr.recommend.top_lists import Part, of_events, of_request, top_lists
from keras_ctr.runs.lists import RunParts, lister_of
from keras_ctr.runs.memory import LATEST_EVENTS, PROFILES
from keras_ctr.runs.offer import keyed_table, overlaid, sides_of
from keras_ctr.runs.reader import RunReader
from keras_ctr.runs.tables import CATALOG, open_like
from keras_ctr.tables import Source, Table, open_table
from keras_ctr.tables.joining import Joined


class Asking:
    """One question to a run that recommends."""

    def __init__(self, run: RunParts, allow_unknown: Collection[str] | bool = False) -> None:
        if CATALOG not in run.tables:
            raise ValueError(
                "This run has no catalog to recommend from. Train on an event log with one label at most, "
                f"with {options('user', 'item', 'time')}, and without {options('behavior', 'request')}."
            )
        self._run, self._recipe, model = run, run.recipe, run.recommender or run.model
        self._user, self._item = run.recipe.user or "", run.recipe.item or ""
        self._schema, self._has_sources = Schema.from_model(model), bool(sources_of(model))
        self._reader = RunReader(run.recipe, self._schema, run.tables).allowing(allow_unknown)

    def recommend(
        self,
        events: Table | None,
        users: Any,
        filters: Filters,
        catalog: Table | None,
        exclude_seen: bool | None,
    ) -> pd.DataFrame:
        if (events is None) == (users is None):
            raise ValueError(
                f"Pass the users' ids with {option('users')}, or a table of their events, but not both."
            )
        whole_number("k", filters.k, 1, MAX_TOP_K)
        given = None if catalog is None else self._keyed(self._reader.allowing(True).open(catalog))
        spelled: dict[str, Any] = {name: self._item_ids(getattr(filters, name)) for name in ("allow", "deny")}
        if given is not None:
            ids, allow = given[0].to_pylist(), spelled["allow"]
            spelled["allow"] = ids if allow is None else list({*ids} & {*allow})
        lister, names, parts = self._users(events, users, filters.k, given, exclude_seen)
        return top_lists(
            lister, names, parts, dataclasses.replace(filters, **spelled), [self._user, self._item]
        )

    def similar(self, items: Any, filters: Filters) -> pd.DataFrame:
        lister = self._lister(self._offer(), [], filters.k)
        items = lister.catalog.names if items is None else pd.unique(self._item_ids(items))
        check_known(items, pd.Index(items).isin(lister.catalog.names))
        request = after_items(items)
        if (deny := self._item_ids(filters.deny)) is not None:
            request["deny"] = np.hstack([request["deny"], np.tile(deny, (len(items), 1))])
        filters = dataclasses.replace(filters, allow=self._item_ids(filters.allow))
        parts = of_request(lister, self._remembered(lister, None), request)
        return top_lists(lister, items, parts, filters, [self._item, "similar"])

    def explain(self, table: Table, events: Table | None) -> pd.DataFrame:
        source = open_like(table, self._recipe.file_options)
        cells = {"user": self._user, "item": self._item}
        batch = next(source.batches(cells.values(), MAX_EXPLAINED_PAIRS + 1))
        if len(batch) > MAX_EXPLAINED_PAIRS:
            raise ValueError(f"Lists of up to {MAX_EXPLAINED_PAIRS:,} rows can be explained. Pass fewer.")
        pairs = pd.DataFrame(
            {role: batch.ids(name).text().to_numpy(zero_copy_only=False) for role, name in cells.items()}
        )
        lister, names, parts = self._users(events, pairs["user"] if events is None else None, 1)
        check_known(pairs["item"].to_numpy(), pairs["item"].isin(lister.catalog.names).to_numpy())
        return reasons(lister, pairs, names, parts)

    def evaluate(self, table: Table, earlier: Table, k: int) -> pd.DataFrame:
        reader, before = self._reader, self._reader.open(earlier)
        timeline = Timeline(self._recipe, self._schema, [reader.open(table)], earlier=before)
        logs = np.concatenate([block.logs for block in timeline.blocks()])
        if not (baskets := NextBaskets(timeline, logs == 0)):
            raise ValueError(f"No user of {timeline.name} has earlier events in {before.name}.")
        passed = Passed(list(passed_events(timeline, until=logs == 0)))
        lister = lister_of(self._run, self._offer(reader.past(before).catalog), passed, k=k)
        figures, _ = baskets.of_lister(self._run.metrics["model"], lister, k)
        figures |= baskets.of_baselines(logs == EARLIER, k, lister.exclude_seen)
        return pd.DataFrame.from_dict(summarized(figures, k), orient="index")

    def signatures(self, k: int, with_users: bool, sample: Sample, served: Description) -> Recommending:
        recipe, lister = self._recipe, self._lister(self._offer(), self._passed() if with_users else [], k)
        users = self._remembered(lister, None, everyone=with_users)
        roles = ("label", "task", "user", "item", "time", "histories", "negatives", "action", "untimed")
        return from_ids(
            lister, users, k, {"recipe": {name: getattr(recipe, name) for name in roles}}, sample, served
        )

    def _users(
        self,
        events: Table | None,
        users: Any,
        k: int,
        catalog: pa.Table | None = None,
        exclude_seen: bool | None = None,
    ) -> tuple[Lister, np.ndarray, Iterator[Part]]:
        if events is None:
            if LATEST_EVENTS not in self._run.tables:
                raise ValueError(
                    "This run remembers no events, so pass the users' events, and not their ids."
                )
            names = pd.unique(ids_of(users))
            lister = self._lister(self._offer(given=catalog), self._passed(), k, exclude_seen)
            ids = self._reader.spelled(self._user, names)
            return lister, names, of_request(lister, self._remembered(lister, ids), without_events(ids))
        source = self._session(events)
        timeline = self._reader.past(source)
        passed = [*(() if self._recipe.lacks_clicks(source) else passed_events(timeline)), *self._passed()]
        lister = self._lister(self._offer(timeline.catalog, catalog), passed, k, exclude_seen)
        return lister, *of_events(lister, timeline)

    def _session(self, events: Table) -> Source:
        """What the events do not say of their users and items, the run may remember."""
        source = self._reader.open(as_session(open_like(events, self._recipe.file_options), self._recipe))
        for key, name in ((self._item, CATALOG), (self._user, PROFILES)):
            if name in self._run.tables and not all(map(source.has, self._run.tables[name].columns)):
                source = Joined(source, self._run.tables[name], [key], warns=False)
        return source

    def _offer(self, logged: pa.Table | None = None, given: pa.Table | None = None) -> pa.Table:
        """A model of a log without labels has only ever seen each item with its most usual columns."""
        items = self._keyed(self._run.tables[CATALOG])
        for side in sides_of(self._item, self._recipe, self._schema, self._run.tables):
            items = overlaid(items, side, adds=self._has_sources)
        if logged is not None and len(logged):
            items = overlaid(items, logged, replaces=not self._recipe.negatives)
        return items if given is None else overlaid(items, given)

    def _keyed(self, source: Source) -> pa.Table:
        return keyed_table(source, self._item, self._schema)

    def _item_ids(self, ids: Any) -> np.ndarray | None:
        return None if ids is None else self._reader.spelled(self._item, ids_of(ids))

    def _passed(self) -> list[pa.Table]:
        return list(stored_events(self._run.tables[PASSED])) if PASSED in self._run.tables else []

    def _lister(
        self, offer: pa.Table, passed: list[pa.Table], k: int, exclude_seen: bool | None = None
    ) -> Lister:
        """A long list takes several shortlists of the usual length, so it does not depend on `k`."""
        k = min(k, LENGTH // 3) if self._has_sources else k
        return lister_of(self._run, offer, Passed(passed) if passed else None, k=k, exclude_seen=exclude_seen)

    def _remembered(
        self, lister: Lister, users: np.ndarray | None, everyone: bool = False
    ) -> RememberedUsers:
        tables = self._run.tables if everyone or users is not None else {}
        profiles = self._profiles() if PROFILES in tables else None
        columns = lister.description.user_columns
        return RememberedUsers(
            self._recipe, self._schema, columns, lister.catalog, tables.get(LATEST_EVENTS), profiles, users
        )

    def _profiles(self) -> Source:
        table = keyed_table(self._run.tables[PROFILES], self._user, self._schema)
        for side in sides_of(self._user, self._recipe, self._schema, self._run.tables):
            table = overlaid(table, side)
        return open_table(table)
