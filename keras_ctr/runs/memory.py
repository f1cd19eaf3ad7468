"""What a run keeps of an event log, to read later rows by: each user's latest events."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_ctr.events.staging import EARLIER
from keras_ctr.events.timeline import Timeline
from keras_ctr.features import Schema
from keras_ctr.recommend.passed import PASSED, passed_events, stored_events
from keras_ctr.runs.offer import keyed_table, overlaid
from keras_ctr.tables import Source, open_table
from keras_ctr.tables.stored import stored_copy

LATEST_EVENTS, PROFILES = "latest_events", "profiles"
# An update counts its sources afresh from these, and a list leaves their items out.
EVENTS_TO_RECOMMEND_BY = 10_000


def remembered_tables(timeline: Timeline, older: Mapping[str, Source], recommends: bool) -> dict[str, Source]:
    """The entries of `Run.tables` after a training, or after an update of a run with the `older` ones."""
    recipe, tables = timeline.recipe, {}
    if recipe.histories:
        length = EVENTS_TO_RECOMMEND_BY if recommends else recipe.max_history
        tables[LATEST_EVENTS] = stored_copy(
            _latest_events(timeline, length, older.get(LATEST_EVENTS)), "memory"
        )
    if recommends and not recipe.repeats:
        before = stored_events(older[PASSED]) if PASSED in older else ()
        tables[PASSED] = stored_copy(itertools.chain(passed_events(timeline), before), "memory")
    return {name: table for name, table in tables.items() if table is not None}


def profiles(timeline: Timeline, schema: Schema, older: Source | None) -> dict[str, Source]:
    """Each user's latest values of the columns that are neither an item's nor a history, if there are any."""
    recipe = timeline.recipe
    others = {recipe.user, recipe.item, recipe.time, recipe.action, *recipe.item_columns, *recipe.histories}
    if not (names := [name for name in schema.raw_columns if name not in others]):
        return {}
    names, parts = [recipe.user or "", *names], []
    for block in timeline.blocks(names):
        rows = block.last_rows(block.logs != EARLIER)
        parts.append(pa.table(dict(block.batch(rows, names).cells)).select(names))
    table = pa.concat_tables(parts)
    table = table if older is None else overlaid(keyed_table(older, names[0], schema), table)
    return {PROFILES: open_table(table)} if len(table) else {}


def distinct_values(source: Source, column: str) -> np.ndarray:
    parts = [batch.categories(column).values for batch in source.batches([column])]
    values = pa.chunked_array(parts).unique().to_numpy(zero_copy_only=False)
    return values[values != ""]


def _latest_events(timeline: Timeline, length: int, older: Source | None) -> Iterator[pa.Table]:
    """The timeline has taken in the older events of its own users. The other users keep theirs."""
    users = []
    for latest in timeline.latest_events(length):
        users.append(latest[0].combine_chunks().unique())
        yield latest
    if older is not None:
        names, known = latest.column_names, pa.concat_arrays(users)
        for batch in older.batches(names):
            cells = {name: batch.categories(name).text() for name in names if name != names[2]}
            cells[names[2]] = pa.array(batch.times(names[2]), pa.timestamp("ns"))
            yield pa.table(cells).select(names).filter(pc.invert(pc.is_in(cells[names[0]], known)))
