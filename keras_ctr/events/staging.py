"""Reads and checks the logs of a timeline, as tables that all have the same columns."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_ctr._common.messages import option
from keras_ctr.events.recipe import Recipe
from keras_ctr.features import Categorical, Column
from keras_ctr.features.keys import NO_TIME, times_of
from keras_ctr.tables import Batch, Categories, Source
from keras_ctr.tables.categories import to_categories
from keras_ctr.tables.labels import labels_or_nan

EARLIER, REMEMBERED, STOCK = -1, -2, -3  # The numbers of the logs that give no rows.
_RECALLED_ROWS = 2**20


class Stager:
    """Numbers the events in the order in which they are read. The arguments are those of `Timeline`.

    Attributes:
        keys: The user's, the item's and the time's columns, as far as the recipe has them.
        stored: A plain name for each other column, since no query may hold a user's.
        described: Those of them that describe the item.
    """

    def __init__(self, recipe: Recipe, columns: Mapping[str, Column], labelled: bool) -> None:
        self.recipe, self._item, self._labelled, self._places = recipe, recipe.item or "", labelled, 0
        self.keys = [name for name in (recipe.user, recipe.item, recipe.time) if name]
        skipped = {recipe.user, recipe.item, *recipe.histories, *recipe.lists}
        skipped |= {recipe.time} if recipe.scores_given_items else set()  # A list's rows share one.
        self._kinds = {n: kind for n, kind in columns.items() if n not in skipped and not kind.sources}
        self._kinds |= {name: Categorical() for name in recipe.histories.values() if name == recipe.action}
        labels = [] if recipe.negatives or not labelled else list(recipe.tasks)
        names = [*self._kinds, *labels, *([recipe.weight] if labelled and recipe.weight else [])]
        self.stored = {name: f"c{number}" for number, name in enumerate(dict.fromkeys(names))}
        self.described = [name for name in recipe.item_columns if name in self._kinds]

    def rows(self, log: Source, number: int) -> Iterator[pa.Table]:
        """The events to make rows of. Beside a log of behavior, they have no action."""
        absent = self.recipe.action if self.recipe.behavior else None
        return self._read(log, number, [name for name in self.stored if name != absent])

    def earlier(self, log: Source) -> Iterator[pa.Table]:
        if self.recipe.behavior:
            return self._behavior(log)
        return self._read(log, EARLIER, [*self.described, *filter(None, [self.recipe.action])])

    def _read(self, log: Source, number: int, names: list[str]) -> Iterator[pa.Table]:
        recipe, item = self.recipe, self._item
        strict = self._labelled or number == EARLIER
        has_clicks = recipe.counts_clicks and (strict or log.has(recipe.label))
        request = [recipe.request] if recipe.request and recipe.lists and number != EARLIER else []
        empty = True
        for batch in log.batches([*self.keys, *request, *names, *[recipe.label] * has_clicks]):
            counts = np.full(len(batch), not recipe.lacks_clicks(log) and not recipe.behavior)
            if has_clicks:  # In rows to be scored, an empty label is an outcome that is not known yet.
                counts = self._labels(batch, recipe.label, strict) > 0
            elif recipe.negatives:  # A login or a search is no choice of an item.
                counts = batch.ids(item).present()
                if self._labelled and number != EARLIER and not counts.all():
                    batch, counts = batch.take(np.flatnonzero(counts)), counts[counts]
            if len(batch):
                empty = False
                users = _text(batch.users(recipe.user)) if recipe.user else pa.nulls(len(batch), pa.string())
                staged = self._staged(batch, number, names, users, self._times(batch), counts)
                yield _with_lists(staged, batch.ids(request[0]), number) if request else staged
        if empty:
            raise ValueError(
                f"Column {item!r} is empty in every row of {log.name}, so no row says what a user chose. "
                f"Check that {option('item')} names the right column."
            )

    def _times(self, batch: Batch) -> np.ndarray:
        """Only a history needs every row's time."""
        if not (time := self.recipe.time):
            return np.full(len(batch), NO_TIME)
        return batch.times(time) if self.recipe.histories or self.recipe.negatives else times_of(batch, time)

    def _behavior(self, log: Source) -> Iterator[pa.Table]:
        """Each event that has a user and says something, at the last instant that its rounded time allows."""
        (user, item, time), unit = self.keys, self.recipe.resolution * 10**6
        names = [name for name in self.recipe.histories.values() if name in self.stored]
        for batch in log.batches([*self.keys, *names]):
            users, times = batch.users(user), batch.times(time) // unit * unit + unit - 1
            kept = users.present() & np.any([batch.ids(name).present() for name in (item, *names)], axis=0)
            yield self._staged(batch, EARLIER, names, _text(users), times, kept).filter(kept)

    def recalled(self, remembered: Source, users: pa.Array | None) -> Iterator[pa.Table]:
        """The remembered events of these users, or of all. The others cost a small table no sorting."""
        user, _, time = self.keys
        names = [name for name in self.stored if name != time and remembered.has(name)]
        for number, batch in enumerate(remembered.batches([*self.keys, *names], _RECALLED_ROWS)):
            wanted = np.asarray(pc.is_in(batch.arrow(user), batch.arrow(user) if users is None else users))
            if wanted.any() or number == 0:  # Even a file of no rows needs its columns.
                rows = np.flatnonzero(wanted) if wanted.any() else np.array([0])
                batch, counts = batch.take(rows), np.ones(len(rows), bool)
                who, times = _text(batch.categories(user)), batch.times(time)
                yield self._staged(batch, REMEMBERED, names, who, times, counts).filter(wanted[rows])

    def stocked(self, stock: Source) -> Iterator[pa.Table]:
        names = self.described
        for batch in stock.batches([self._item, *names]):
            nobody, always = pa.nulls(len(batch), pa.string()), np.full(len(batch), np.iinfo(np.int64).min)
            yield self._staged(batch, STOCK, names, nobody, always, np.zeros(len(batch), bool))

    def _staged(
        self, batch: Batch, log: int, names: list[str], users: pa.Array, times: np.ndarray, counts: np.ndarray
    ) -> pa.Table:
        places = np.arange(self._places, self._places + len(batch))
        self._places += len(batch)
        row_names = np.asarray(batch.row_names)
        cells = {"who": users, "what": _text(batch.ids(self._item)), "at_time": times, "counts": counts}
        cells |= {
            "log": np.full(len(batch), log, np.int8),
            "place": places,
            "list": np.zeros(len(batch), np.int64),
        }
        cells["row_name"] = row_names.astype(np.int64) if row_names.dtype.kind in "iu" else places
        if self.recipe.action in self.stored:  # The column must exist even if no event has come yet.
            cells[self.stored[self.recipe.action]] = pa.nulls(len(batch), pa.string())
        return pa.table(cells | {self.stored[name]: self._plain(batch, name) for name in names})

    def _plain(self, batch: Batch, name: str) -> Any:
        if name in self._kinds:
            return self._kinds[name].plain(batch, name)
        return batch.weights(name) if name == self.recipe.weight else self._labels(batch, name, True)

    def _labels(self, batch: Batch, name: str, strict: bool) -> np.ndarray:
        read = Batch.labels if strict and not self.recipe.other_labels else labels_or_nan
        return read(batch, name, self.recipe.tasks[name])


def _with_lists(staged: pa.Table, requests: Categories, log: int) -> pa.Table:
    """Numbers the lists by a hash of the log, the user and the request. A row with no request is alone."""
    users = to_categories(staged["who"].combine_chunks())
    ours, theirs = requests.hashes(), users.hashes()
    ours = np.where(requests.present(), ours, staged["place"].to_numpy().astype(np.uint64))
    keys = pd.util.hash_array(pd.util.hash_array(ours + np.uint64(log)) + theirs).view(np.int64)
    return staged.set_column(staged.column_names.index("list"), "list", pa.array(keys | 1))


def _text(cells: Categories) -> pa.Array:
    return pc.if_else(cells.present(), cells.text(), None)
