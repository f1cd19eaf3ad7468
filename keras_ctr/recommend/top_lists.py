"""Each user's best items, from a log of what they did or from what a run remembers of them."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import tensorflow as tf

from keras_ctr._common.messages import progress
from keras_ctr.evaluation.scoring import check_scores, check_weights
from keras_ctr.events.staging import EARLIER
from keras_ctr.events.timeline import Timeline
from keras_ctr.export.lists import USER_INPUTS, Filters, Request, as_frame
from keras_ctr.features.kinds.history import MAX_HISTORY_LENGTH
from keras_ctr.recommend.lister import Lister
from keras_ctr.recommend.remembered import RememberedUsers
from keras_ctr.tables.ahead import map_ahead
from keras_ctr.tables.memory import BatchSource

# Some users' raw columns, with any filters that differ between them.
Part = tuple[dict[str, tf.Tensor], Request]


def top_lists(
    lister: Lister, names: np.ndarray, parts: Iterable[Part], filters: Filters, columns: list[str]
) -> pd.DataFrame:
    """`names` has an entry for each user of the parts, and `columns` name them and their items."""
    request, items, scores = filters.request(lister.filters.names), [], []
    check_weights(lister.model)
    lister.trace()
    with progress("Making lists", len(names)) as advance:
        for ids, of_ids in map_ahead(lambda part: lister.top(part[0], request | part[1], filters.k), parts):
            items.append(np.vectorize(bytes.decode, [object])(ids.numpy()))
            scores.append(of_ids.numpy())
            advance(len(ids))
    empty = np.zeros((0, filters.k))
    check_scores(joined := np.concatenate([empty, *scores]))
    return as_frame(names, np.concatenate([empty.astype(object), *items]), joined, columns)


def of_request(lister: Lister, users: RememberedUsers, request: Request) -> Iterator[Part]:
    """`request` holds `USER_INPUTS`, and may hold filters with a row a user."""
    inputs = [column.name for column in USER_INPUTS]
    specs = {
        name: tf.TensorSpec([None] * request[name].ndim, tf.as_dtype(request[name].dtype)) for name in inputs
    }
    raw_columns = tf.function(users.request, input_signature=[specs], autograph=False)
    for start in range(0, len(request["user"]), lister.users_at_once):
        part = {name: values[start : start + lister.users_at_once] for name, values in request.items()}
        yield raw_columns({name: tf.constant(part.pop(name)) for name in inputs}), part


def of_events(lister: Lister, timeline: Timeline) -> tuple[np.ndarray, Iterator[Part]]:
    """The log's users. Their columns come from their latest event, and the time from the log's."""
    recipe, columns = timeline.recipe, [column.name for column in lister.description.user_columns]
    names, latest = [], []
    for block in timeline.blocks():
        names.append(block.users.text().take(block.last_rows(block.logs != EARLIER)))
        latest.append(block.times[block.logs != EARLIER].max(initial=np.iinfo(np.int64).min))
    now: Any = np.iinfo(np.int64).max if recipe.untimed else max(latest)

    def parts() -> Iterator[Part]:
        for block in timeline.blocks(columns):
            if len(rows := block.last_rows(block.logs != EARLIER)):
                given = {recipe.time or "": pa.array(np.full(len(rows), now), pa.timestamp("ns"))}
                window = block.window(block.last_rows(block.times <= now), MAX_HISTORY_LENGTH, after=True)
                yield from (
                    (raw, {})
                    for raw in lister.requests(BatchSource(block.batch(rows, columns, given, window)))
                )

    return pa.concat_arrays(names).to_numpy(zero_copy_only=False), parts()
