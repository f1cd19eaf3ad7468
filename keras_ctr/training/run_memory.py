"""What a run keeps of its rows, to read later ones by: users' latest events, and which ids expire."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_ctr.data.timeline import Timeline
from keras_ctr.evaluation.unknown_values import expiring_columns
from keras_ctr.tables import Batch, Source, open_table
from keras_ctr.training.preparation import Prepared

LATEST_EVENTS, EXPIRING = "latest_events", "expiring"


def remembered_tables(prepared: Prepared, older: Mapping[str, Source] | None = None) -> dict[str, Source]:
    """The entries of `Run.tables` after a training, or after an update of a run with the `older` ones."""
    older, tables = older or {}, {}
    if expiring := {*read_expiring(older), *expiring_columns(prepared.parts["test"].source, prepared.schema)}:
        tables[EXPIRING] = open_table({"column": sorted(expiring)})
    if prepared.events and prepared.recipe.histories:
        events = _latest_events(prepared.events.timeline, older.get(LATEST_EVENTS))
        tables |= {LATEST_EVENTS: open_table(events)} if len(events) else {}
    return tables


def read_expiring(tables: Mapping[str, Source]) -> list[str]:
    return distinct_values(tables[EXPIRING], "column").tolist() if EXPIRING in tables else []


def distinct_values(source: Source, column: str) -> np.ndarray:
    parts = [batch.categories(column).values for batch in source.batches([column])]
    values = pa.chunked_array(parts).unique().to_numpy(zero_copy_only=False)
    return values[values != ""]


def _latest_events(timeline: Timeline, older: Source | None) -> pd.DataFrame:
    """The timeline has taken in the older events of its own users. The other users keep theirs."""
    latest = timeline.latest_events()
    user, _, time = latest.column_names[:3]

    def events_of(batch: Batch) -> pa.Table:
        cells = {name: batch.categories(name).text() for name in latest.column_names if name != time}
        cells[time] = pa.array(batch.times(time), pa.timestamp("ns"))
        return pa.table(cells).select(latest.column_names).cast(latest.schema)

    if older is not None:
        kept = pa.concat_tables(map(events_of, older.batches(latest.column_names)))
        others = pc.invert(pc.is_in(kept[user], latest[user].unique()))
        latest = pa.concat_tables([kept.filter(others), latest])
    return latest.to_pandas(types_mapper=pd.ArrowDtype)
