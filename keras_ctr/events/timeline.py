"""Event logs sorted by user and time on disk, and read back a few whole users at a time."""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from keras_ctr._common.messages import option
from keras_ctr.events.event_log import MISSING_CODE, SortedEvents, run_starts
from keras_ctr.events.recipe import Recipe
from keras_ctr.features import Categorical, Column
from keras_ctr.features.keys import NO_TIME, times_of
from keras_ctr.features.kinds.shown import MAX_LIST_LENGTH
from keras_ctr.features.kinds.time import as_request_times
from keras_ctr.tables import Batch, Categories, Source
from keras_ctr.tables.categories import to_categories
from keras_ctr.tables.labels import labels_or_nan
from keras_ctr.tables.lists import Windows
from keras_ctr.tables.scratch import Scratch, write_parquet

EARLIER = -1
BLOCK_ROWS = 32_768
_RECALLED_ROWS = 2**20
_REMEMBERED, _STOCK = -2, -3  # The logs of a `Past`, while they are staged.
_KEYS = ["who", "code", "at_time", "counts", "log", "place", "remembered", "row_name", "list"]

_WITHOUT_COPIES = """
    SELECT * FROM staged old WHERE log >= 0 OR NOT EXISTS (
        SELECT 1 FROM staged new
        WHERE new.log > old.log AND new.counts AND new.who = old.who AND new.at_time = old.at_time
        AND new.what IS NOT DISTINCT FROM old.what)"""
_CATALOG = """
    CREATE TABLE items AS SELECT (row_number() OVER (ORDER BY what) - 1)::INTEGER AS code, *
    FROM (
        SELECT min(min(at_time)) OVER (PARTITION BY what) AS arrival, what {described}
        FROM events WHERE {wanted} AND what IS NOT NULL AND log <> {remembered} GROUP BY what {described}
        QUALIFY 1 = row_number() OVER (
            PARTITION BY what ORDER BY {usual} max(at_time::HUGEINT * 1099511627776 + place) DESC))"""
# A list has the time of its earliest row, so that no click in it is history to another of its rows.
_LISTS = """
    CREATE TABLE lists AS SELECT list, min(at_time) AS shown, count(*) AS length, min(row_name) AS first_row
    FROM staged WHERE list <> 0 GROUP BY list"""
_TOO_LONG = f"SELECT length, first_row FROM lists WHERE length > {MAX_LIST_LENGTH} ORDER BY first_row LIMIT 1"
_SORTED = f"""
    SELECT events.* REPLACE (greatest(log, {EARLIER})::TINYINT AS log, coalesce(shown, at_time) AS at_time),
        log = {_REMEMBERED} AS remembered, coalesce(code, {MISSING_CODE}) AS code
    FROM events LEFT JOIN items USING (what) LEFT JOIN lists USING (list) WHERE log <> {_STOCK}
    ORDER BY who NULLS LAST, coalesce(shown, events.at_time), list, place"""


class Past(NamedTuple):
    """What came before the logs of a timeline. An event that stands in several places counts once.

    Attributes:
        events: A log like the others, or the log of behavior if the recipe has one.
        remembered: What `Timeline.latest_events` gave. It only fills the histories of users who have others.
        stock: A catalog of items that existed before all the events.
        everyone: Whether to take in the remembered events of all users.
    """

    events: Source | None = None
    remembered: Source | None = None
    stock: Source | None = None
    everyone: bool = False


class Timeline:
    """Several logs as one, so that histories run across them. Every cell is checked as it is read.

    Args:
        recipe: The run's recipe.
        columns: The model's columns, and any others to keep.
        logs: The events to make rows of.
        earlier: Events that only fill histories and supply negatives. One that is in both counts once.
        labelled: Whether the rows need their labels. If those are sampled, a row needs an item to be kept.

    Attributes:
        catalog: The item and its columns, from each item's latest row. An item's code is its place here. With
            negatives they are its most usual ones, since one row's price may say who bought it.
        arrivals: The time of each item's first row.
    """

    def __init__(
        self,
        recipe: Recipe,
        columns: Mapping[str, Column],
        logs: Sequence[Source],
        *,
        earlier: Source | Past | None = None,
        labelled: bool = True,
    ) -> None:
        assert recipe.item
        self.recipe, self.name, self._labelled = recipe, logs[0].name, labelled
        self._item, self._keys = (
            recipe.item,
            [name for name in (recipe.user, recipe.item, recipe.time) if name],
        )
        skipped = {recipe.user, recipe.item, *recipe.histories, *recipe.lists}
        skipped |= {recipe.time} if recipe.scores_given_items else set()  # A list's rows share one.
        self._kinds = {n: kind for n, kind in columns.items() if n not in skipped and not kind.sources}
        self._kinds |= {name: Categorical() for name in recipe.histories.values() if name == recipe.action}
        labels = [] if recipe.negatives or not labelled else list(recipe.tasks)
        names = [*self._kinds, *labels, *([recipe.weight] if labelled and recipe.weight else [])]
        self.stored = {name: f"c{number}" for number, name in enumerate(dict.fromkeys(names))}
        described = [name for name in recipe.item_columns if name in self._kinds]
        collected = [*described, *([recipe.action] if recipe.action and recipe.goal else [])]

        past = earlier if isinstance(earlier, Past) else Past(earlier)
        self._scratch, self._places = Scratch(), 0
        self._path, staged = self._scratch.folder / "sorted.parquet", self._scratch.folder / "staged"
        staged.mkdir()
        for number, log in enumerate(logs):
            write_parquet(
                self._read(
                    log, number, [name for name in self.stored if name != recipe.action or recipe.goal]
                ),
                staged / f"log{number}.parquet",
            )
        if past.events is not None:
            events = (
                self._behavior(past.events)
                if recipe.behavior
                else self._read(past.events, EARLIER, collected)
            )
            write_parquet(events, staged / "earlier.parquet")
        with self._scratch.connect() as database:
            if past.remembered is not None:
                logged = database.read_parquet(list(map(str, staged.iterdir())), union_by_name=True)
                users = pa.table(logged.select("who").distinct())["who"].combine_chunks()
                write_parquet(
                    self._recalled(past.remembered, None if past.everyone else users),
                    staged / "remembered.parquet",
                )
            if past.stock is not None:
                write_parquet(self._stocked(past.stock, described), staged / "stock.parquet")
            database.read_parquet(list(map(str, staged.iterdir())), union_by_name=True).create_view("staged")
            may_repeat = past.remembered is not None if recipe.behavior else any(past)
            database.sql(_WITHOUT_COPIES if may_repeat else "FROM staged").create_view("events")
            stored = "".join(f", {self.stored[name]}" for name in described)
            usual = "count(*) DESC," if recipe.negatives else ""
            wanted = not recipe.scores_given_items
            database.execute(
                _CATALOG.format(wanted=wanted, described=stored, usual=usual, remembered=_REMEMBERED)
            )
            database.execute(_LISTS)
            self._check_lengths(database.sql(_TOO_LONG).fetchall())
            items = pa.table(database.sql("SELECT * EXCLUDE (code) FROM items ORDER BY code"))
            database.sql(_SORTED).write_parquet(str(self._path), row_group_size=BLOCK_ROWS)
        shutil.rmtree(staged)
        self.arrivals = items["arrival"].to_numpy()
        self.catalog = (
            items.drop_columns("arrival").rename_columns([recipe.item, *described]).combine_chunks()
        )
        self.stored = {**self.stored, **({recipe.user: "who"} if recipe.user else {}), recipe.item: "what"}
        self.rows = pyarrow.parquet.read_metadata(self._path).num_rows

    def _check_lengths(self, too_long: list[tuple[int, int]]) -> None:
        for length, row in too_long:
            raise ValueError(
                f"Row {row} of {self.name} is in a list of {length:,} rows, and the limit is "
                f"{MAX_LIST_LENGTH:,}. Check that {self.recipe.request!r} names the rows shown together."
            )

    def _read(self, log: Source, number: int, names: list[str]) -> Iterator[pa.Table]:
        recipe, item = self.recipe, self._item
        strict = self._labelled or number == EARLIER
        has_clicks = recipe.counts_clicks and (strict or log.has(recipe.label))
        request = [recipe.request] if recipe.request and recipe.lists and number != EARLIER else []
        empty = True
        for batch in log.batches([*self._keys, *request, *names, *[recipe.label] * has_clicks]):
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
        (user, item, time), unit = self._keys, self.recipe.resolution * 10**6
        names = [name for name in self.recipe.histories.values() if name in self.stored]
        for batch in log.batches([*self._keys, *names]):
            users, times = batch.users(user), batch.times(time) // unit * unit + unit - 1
            kept = users.present() & np.any([batch.ids(name).present() for name in (item, *names)], axis=0)
            yield self._staged(batch, EARLIER, names, _text(users), times, kept).filter(kept)

    def _recalled(self, remembered: Source, users: pa.Array | None) -> Iterator[pa.Table]:
        """The remembered events of these users, or of all. The others cost a small table no sorting."""
        user, _, time = self._keys
        names = [name for name in self.stored if name != time and remembered.has(name)]
        for number, batch in enumerate(remembered.batches([*self._keys, *names], _RECALLED_ROWS)):
            wanted = np.asarray(pc.is_in(batch.arrow(user), batch.arrow(user) if users is None else users))
            if wanted.any() or number == 0:  # Even a file of no rows needs its columns.
                rows = np.flatnonzero(wanted) if wanted.any() else np.array([0])
                batch, counts = batch.take(rows), np.ones(len(rows), bool)
                who, times = _text(batch.categories(user)), batch.times(time)
                yield self._staged(batch, _REMEMBERED, names, who, times, counts).filter(wanted[rows])

    def _stocked(self, stock: Source, names: list[str]) -> Iterator[pa.Table]:
        for batch in stock.batches([self._item, *names]):
            nobody, always = pa.nulls(len(batch), pa.string()), np.full(len(batch), np.iinfo(np.int64).min)
            yield self._staged(batch, _STOCK, names, nobody, always, np.zeros(len(batch), bool))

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

    def blocks(self, columns: Iterable[str] = ()) -> Iterator["UserBlock"]:
        """Consecutive whole users, with what it takes to make these columns."""
        collected = {**self.recipe.histories, **self.recipe.lists}
        columns = [*columns, *([self.recipe.action or ""] if self.recipe.goal else [])]
        needed = {self.stored.get(collected.get(name, name)) for name in columns} - {None}
        held: list[pa.RecordBatch] = []
        first = 0
        with pyarrow.parquet.ParquetFile(self._path, pre_buffer=False) as file:
            for read in file.iter_batches(BLOCK_ROWS, columns=list({*_KEYS, *needed}), use_threads=False):
                last, shown = read["who"][-1], read["list"][-1]
                if last.is_valid:
                    cut = read["who"].index(last).as_py()
                else:
                    cut = read["list"].index(shown).as_py() if shown.as_py() else len(read)
                if cut:
                    table, held = pa.Table.from_batches([*held, read[:cut]]), []
                    yield UserBlock(self, table.combine_chunks(), first)
                    first += len(table)
                held += [read[cut:]] if cut < len(read) else []
        if held:
            yield UserBlock(self, pa.Table.from_batches(held).combine_chunks(), first)

    def latest_events(self, length: int) -> Iterator[pa.Table]:
        """Each user's latest events that enter a history: user, item, time and what a history collects."""
        names = list(dict.fromkeys([*self._keys, *self.recipe.histories.values()]))
        for block in self.blocks(names):
            rows = np.flatnonzero(block.is_latest(length) & ~block.anonymous)
            times = {self._keys[2]: pa.array(block.times[rows], pa.timestamp("ns"))}
            yield pa.table(dict(block.batch(rows, names, times).cells)).select(names)


def _with_lists(staged: pa.Table, requests: Categories, log: int) -> pa.Table:
    """Numbers the lists by a hash of the log, the user and the request. A row with no request is alone."""
    users = to_categories(staged["who"].combine_chunks())
    ours, theirs = (
        pd.util.hash_array(each.values.to_numpy(zero_copy_only=False), categorize=False)[each.codes]
        for each in (requests, users)
    )
    ours = np.where(requests.present(), ours, staged["place"].to_numpy().astype(np.uint64))
    keys = pd.util.hash_array(pd.util.hash_array(ours + np.uint64(log)) + theirs).view(np.int64)
    return staged.set_column(staged.column_names.index("list"), "list", pa.array(keys | 1))


def _text(cells: Categories) -> pa.Array:
    return pc.if_else(cells.present(), cells.text(), None)


class UserBlock(SortedEvents):
    """The events of some consecutive users of a timeline, with their columns.

    Attributes:
        first: The timeline's position of the first row.
        items: Each row's code in the catalog.
        logs: The number of each row's log, or `EARLIER`.
        places: Each row's position in the logs before they were sorted.
        remembered: Whether a row stands only among a run's remembered events.
        lists: A number that the rows of one list share, or 0.
    """

    def __init__(self, timeline: Timeline, table: pa.Table, first: int) -> None:
        self.timeline, self._table, self.first = timeline, table, first
        self.items, times, counts, self.logs, self.places, self.remembered, self._row_names, self.lists = (
            table[name].to_numpy() for name in _KEYS[1:]
        )
        self.users = to_categories(table["who"].chunk(0))
        self.anonymous = ~self.users.present()
        users = np.where(self.anonymous, -1 - np.arange(len(table)), self.users.codes)
        super().__init__(users, times, counts)
        self._events: dict[str, Categories] = {}
        self._shown: dict[str, Categories] = {}

    @cached_property
    def counted_items(self) -> np.ndarray:
        """What `window` indexes."""
        return self.items[self.counts]

    @cached_property
    def goals(self) -> np.ndarray:
        """Which events a recommender predicts: those that enter a history, or of those the goal's."""
        recipe, chosen = self.timeline.recipe, self.counts & (self.items >= 0)
        if not recipe.goal:
            return chosen
        actions = self._table[self.timeline.stored[recipe.action or ""]]
        return chosen & pc.equal(actions, recipe.goal).fill_null(False).to_numpy()

    @property
    def had(self) -> np.ndarray:
        """After which events a user has had the item. With a goal, a view is not one."""
        return self.goals if self.timeline.recipe.goal else self.items >= 0

    def of(self, per_row: np.ndarray) -> np.ndarray:
        """This block's part of an array over the whole timeline."""
        return per_row[self.first : self.first + len(self)]

    def batch(
        self,
        rows: np.ndarray,
        columns: Iterable[str],
        given: Mapping[str, Any] | None = None,
        window: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> Batch:
        """The rows with their histories. `given` holds columns that take the place of the log's."""
        recipe, stored, cells = self.timeline.recipe, self.timeline.stored, dict(given or {})
        window = window or self.window(rows, recipe.max_history)
        for name in (name for name in columns if name not in cells):
            if name in recipe.histories:
                cells[name] = Windows(self._counted(recipe.histories[name]), *window)
            elif name in recipe.lists:
                cells[name] = self._listed(recipe.lists[name], rows)
            elif name in stored:
                cells[name] = self._table[stored[name]].take(rows)
            else:
                assert name == recipe.time
                times = self.times[rows]
                cells[name] = pa.array(times, pa.timestamp("ns"), mask=times == NO_TIME)
        return Batch(cells, self._row_names[rows], self.timeline.name)

    def _counted(self, column: str) -> Categories:
        if column not in self._events:
            recipe = self.timeline.recipe
            if column != recipe.time:
                cells = self._table[self.timeline.stored[column]].chunk(0)
            elif recipe.behavior:
                unit = recipe.resolution
                cells = pa.array(as_request_times(self.times // (unit * 10**6) * unit))
            else:
                cells = pa.array(self.times // 10**9)
            self._events[column] = to_categories(cells.filter(self.counts))
        return self._events[column]

    def _listed(self, column: str, rows: np.ndarray) -> Windows:
        if column not in self._shown:
            cells = self._table[self.timeline.stored[column]].chunk(0)
            self._shown[column] = to_categories(cells.filter(self.lists != 0))
        before, starts = np.append(0, np.cumsum(self.lists != 0)), run_starts(self.lists)
        stops = np.searchsorted(starts, starts[rows], side="right")
        return Windows(self._shown[column], before[starts[rows]], before[stops])
