"""Event logs sorted by user and time on disk, and read back a few whole users at a time."""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from keras_ctr.events.event_log import MISSING_CODE, SortedEvents, run_starts
from keras_ctr.events.recipe import Recipe
from keras_ctr.events.staging import EARLIER, REMEMBERED, STOCK, Stager
from keras_ctr.features import Column
from keras_ctr.features.keys import NO_TIME
from keras_ctr.features.kinds.shown import MAX_LIST_LENGTH
from keras_ctr.features.kinds.time import as_request_times
from keras_ctr.tables import Batch, Categories, Source
from keras_ctr.tables.categories import to_categories
from keras_ctr.tables.lists import Windows
from keras_ctr.tables.scratch import Scratch, write_parquet

BLOCK_ROWS = 32_768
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
        log = {REMEMBERED} AS remembered, coalesce(code, {MISSING_CODE}) AS code
    FROM events LEFT JOIN items USING (what) LEFT JOIN lists USING (list) WHERE log <> {STOCK}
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
        self.recipe, self.name, stager = recipe, logs[0].name, Stager(recipe, columns, labelled)
        self._keys, self.stored, described = stager.keys, stager.stored, stager.described
        past = earlier if isinstance(earlier, Past) else Past(earlier)
        self._scratch = Scratch()
        self._path, staged = self._scratch.folder / "sorted.parquet", self._scratch.folder / "staged"
        staged.mkdir()
        for number, log in enumerate(logs):
            write_parquet(stager.rows(log, number), staged / f"log{number}.parquet")
        if past.events is not None:
            write_parquet(stager.earlier(past.events), staged / "earlier.parquet")
        with self._scratch.connect() as database:
            if past.remembered is not None:
                logged = database.read_parquet(list(map(str, staged.iterdir())), union_by_name=True)
                users = pa.table(logged.select("who").distinct())["who"].combine_chunks()
                write_parquet(
                    stager.recalled(past.remembered, None if past.everyone else users),
                    staged / "remembered.parquet",
                )
            if past.stock is not None:
                write_parquet(stager.stocked(past.stock), staged / "stock.parquet")
            database.read_parquet(list(map(str, staged.iterdir())), union_by_name=True).create_view("staged")
            may_repeat = past.remembered is not None if recipe.behavior else any(past)
            database.sql(_WITHOUT_COPIES if may_repeat else "FROM staged").create_view("events")
            stored = "".join(f", {self.stored[name]}" for name in described)
            usual = "count(*) DESC," if recipe.negatives else ""
            wanted = not recipe.scores_given_items
            database.execute(
                _CATALOG.format(wanted=wanted, described=stored, usual=usual, remembered=REMEMBERED)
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

    def last_rows(self, among: np.ndarray) -> np.ndarray:
        """Each known user's last."""
        rows = np.flatnonzero(among & ~self.anonymous)
        return rows[np.diff(self.user_start[rows], append=-1) != 0]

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
