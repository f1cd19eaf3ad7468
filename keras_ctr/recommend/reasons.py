"""Why an item is in a user's list: which of their own earlier items raise its score."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy.special import logit

from keras_ctr.recommend.lister import Lister
from keras_ctr.recommend.ranker import history_of
from keras_ctr.recommend.top_lists import Part

MAX_EXPLAINED_PAIRS = 100_000
_LATEST_ITEMS = 50
_NO_SUCH_ITEM = b"(left out)"


def reasons(lister: Lister, pairs: pd.DataFrame, users: np.ndarray, parts: Iterable[Part]) -> pd.DataFrame:
    """For each pair and each of the user's latest items, how far the logit falls if that item were unknown.

    Args:
        lister: What made the lists.
        pairs: The columns `user` and `item`.
        users: An id for each user of the parts.
        parts: Their raw columns.
    """
    history, lines = history_of(lister.schema, lister.item), []
    specs = {
        column.name: tf.TensorSpec([None] * (1 + column.is_list), column.dtype) for column in lister.layout
    }
    score = tf.function(
        lambda raw, items: lister.score(lister.as_read(raw), items),
        input_signature=[specs, tf.TensorSpec([None, None], tf.int32)],
        autograph=False,
    )
    each_user = (
        {name: each[n] for name, each in raw.items()} for raw, _ in parts for n in range(len(raw[history]))
    )
    rows_of = pairs.groupby("user").indices
    for user, raw in zip(users, each_user, strict=True):
        rows, events = rows_of.get(user, ()), raw[history].numpy()
        latest = pd.Series(events[events != b""][::-1][: lister.schema.input_spec(history)[0][0]])
        latest = latest.drop_duplicates()[:_LATEST_ITEMS]
        if not len(rows) or not len(latest):
            continue
        variants = np.where(events == np.array([None, *latest], object)[:, None], _NO_SUCH_ITEM, events)
        raw = {name: tf.repeat(each[None], len(variants), axis=0) for name, each in raw.items()}
        items = pairs["item"].to_numpy()[rows]
        positions = tf.repeat(
            lister.catalog.positions.lookup(tf.constant(items))[None], len(variants), axis=0
        )
        logits = logit(
            score(raw | {history: tf.constant(variants)}, positions)
            .numpy()
            .clip(1e-7, 1 - 1e-7)
            .astype(float)
        )
        columns = {
            "row": np.tile(rows, len(latest)),
            "kind": "history",
            "column": history,
            "value": latest.map(bytes.decode).repeat(len(rows)).to_numpy(),
            "events_ago": latest.index.repeat(len(rows)) + 1,
            "other_value": np.tile(items, len(latest)),
            "contribution": (logits[:1] - logits[1:]).ravel(),
        }
        lines.append(pd.DataFrame(columns))
    if not lines:
        return pd.DataFrame(
            columns=["row", "kind", "column", "value", "events_ago", "other_value", "contribution"]
        )
    return pd.concat(lines).sort_values(["row", "contribution"], ascending=[True, False], ignore_index=True)
