"""Each user's best items, from a log of what they did."""

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_ctr.data.timeline import Timeline
from keras_ctr.features.kinds.history import MAX_HISTORY_LENGTH
from keras_ctr.recommending.shortlists import Shortlister, Shortlists
from keras_ctr.tables.memory import BatchSource


def top_lists(lister: Shortlister, timeline: Timeline, k: int) -> pd.DataFrame:
    """The user's columns come from their latest event, and the time from the log's."""
    recipe, columns = timeline.recipe, [column.name for column in lister.description.user_columns]
    now, frames = max(stretch.times.max() for stretch in timeline.stretches()), []
    for stretch in timeline.stretches(columns):
        rows = np.flatnonzero(np.append(np.diff(stretch.user_start), 1).astype(bool) & ~stretch.anonymous)
        if not len(rows):
            continue
        given = {recipe.time or "": pa.array(np.full(len(rows), now), pa.timestamp("ns"))}
        batch = stretch.batch(rows, columns, given, stretch.window(rows, MAX_HISTORY_LENGTH, after=True))
        lists = Shortlists(*map(np.concatenate, zip(*lister.lists(BatchSource(batch)), strict=True)))
        positions, scores = lists.best(lists.ranked, k)
        users, ranks = np.nonzero(positions >= 0)
        names = stretch.users.values.take(stretch.users.codes[rows[users]]).to_numpy(zero_copy_only=False)
        cells = names, lister.catalog.names[positions[users, ranks]], ranks + 1, scores[users, ranks]
        frames.append(pd.DataFrame(dict(enumerate(cells))))
    if not frames:
        raise ValueError(
            f"Column {recipe.user!r} is empty in every row of {timeline.name}, so there is no user."
        )
    return pd.concat(frames, ignore_index=True).set_axis([recipe.user, recipe.item, "rank", "score"], axis=1)
