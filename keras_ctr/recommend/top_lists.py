"""Each user's best items, from a log of what they did."""

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_ctr.evaluation.scoring import check_scores, check_weights
from keras_ctr.events.timeline import EARLIER, Stretch, Timeline
from keras_ctr.features.kinds.history import MAX_HISTORY_LENGTH
from keras_ctr.recommend.lister import Lister, Lists
from keras_ctr.tables.memory import BatchSource


def top_lists(lister: Lister, timeline: Timeline, k: int) -> pd.DataFrame:
    """The user's columns come from their latest event, and the time from the log's."""
    recipe, columns = timeline.recipe, [column.name for column in lister.description.user_columns]
    now = np.concatenate([stretch.times[stretch.logs != EARLIER] for stretch in timeline.stretches()]).max()
    check_weights(lister.model)
    frames = []
    for stretch in timeline.stretches(columns):
        if not len(rows := _last_rows(stretch, stretch.logs != EARLIER)):
            continue
        given = {recipe.time or "": pa.array(np.full(len(rows), now), pa.timestamp("ns"))}
        window = stretch.window(_last_rows(stretch, stretch.times <= now), MAX_HISTORY_LENGTH, after=True)
        batch = stretch.batch(rows, columns, given, window)
        lists = Lists(*map(np.concatenate, zip(*lister.lists(BatchSource(batch)), strict=True)))
        check_scores(lists.scores)
        positions, scores = lists.items[:, :k], lists.scores[:, :k]
        users, ranks = np.nonzero(positions >= 0)
        names = stretch.users.values.take(stretch.users.codes[rows[users]]).to_numpy(zero_copy_only=False)
        cells = names, lister.catalog.names[positions[users, ranks]], ranks + 1, scores[users, ranks]
        frames.append(pd.DataFrame(dict(enumerate(cells))))
    if not frames:
        raise ValueError(
            f"Column {recipe.user!r} is empty in every row of {timeline.name}, so there is no user."
        )
    return pd.concat(frames, ignore_index=True).set_axis([recipe.user, recipe.item, "rank", "score"], axis=1)


def _last_rows(stretch: Stretch, among: np.ndarray) -> np.ndarray:
    """Each known user's last."""
    rows = np.flatnonzero(among & ~stretch.anonymous)
    return rows[np.diff(stretch.user_start[rows], append=-1) != 0]
