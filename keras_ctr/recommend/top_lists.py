"""Each user's best items, from a log of what they did."""

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_ctr.evaluation.scoring import check_scores, check_weights
from keras_ctr.events.timeline import EARLIER, Timeline, UserBlock
from keras_ctr.features.kinds.history import MAX_HISTORY_LENGTH
from keras_ctr.recommend.lister import Lister, Lists
from keras_ctr.tables.memory import BatchSource


def top_lists(lister: Lister, timeline: Timeline, k: int) -> pd.DataFrame:
    """The user's columns come from their latest event, and the time from the log's."""
    recipe, columns = timeline.recipe, [column.name for column in lister.description.user_columns]
    now = np.concatenate([block.times[block.logs != EARLIER] for block in timeline.blocks()]).max()
    check_weights(lister.model)
    frames = []
    for block in timeline.blocks(columns):
        if not len(rows := _last_rows(block, block.logs != EARLIER)):
            continue
        given = {recipe.time or "": pa.array(np.full(len(rows), now), pa.timestamp("ns"))}
        window = block.window(_last_rows(block, block.times <= now), MAX_HISTORY_LENGTH, after=True)
        batch = block.batch(rows, columns, given, window)
        lists = Lists(*map(np.concatenate, zip(*lister.lists(BatchSource(batch)), strict=True)))
        check_scores(lists.scores)
        positions, scores = lists.items[:, :k], lists.scores[:, :k]
        users, ranks = np.nonzero(positions >= 0)
        names = block.users.values.take(block.users.codes[rows[users]]).to_numpy(zero_copy_only=False)
        cells = names, lister.catalog.names[positions[users, ranks]], ranks + 1, scores[users, ranks]
        frames.append(pd.DataFrame(dict(enumerate(cells))))
    if not frames:
        raise ValueError(
            f"Column {recipe.user!r} is empty in every row of {timeline.name}, so there is no user."
        )
    return pd.concat(frames, ignore_index=True).set_axis([recipe.user, recipe.item, "rank", "score"], axis=1)


def _last_rows(block: UserBlock, among: np.ndarray) -> np.ndarray:
    """Each known user's last."""
    rows = np.flatnonzero(among & ~block.anonymous)
    return rows[np.diff(block.user_start[rows], append=-1) != 0]
