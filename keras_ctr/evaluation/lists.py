"""How well scores order the rows that were shown together."""

import numpy as np
import pandas as pd

from keras_ctr.data.encoded_rows import NO_GROUP
from keras_ctr.evaluation.outcomes import Outcomes


def list_metrics(outcomes: Outcomes) -> dict[str, float]:
    """MRR and NDCG, as means over the `lists` that have a click. Ties are broken at random."""
    assert outcomes.lists is not None
    rows = np.flatnonzero(outcomes.lists != NO_GROUP)
    ties = np.random.default_rng(0).random(len(rows))
    rows = rows[np.lexsort((ties, -outcomes.scores[rows], outcomes.lists[rows]))]
    lists = pd.Series(outcomes.lists[rows])
    clicked = outcomes.labels[rows] > 0
    ranks, lists = lists.groupby(lists).cumcount()[clicked] + 1, lists[clicked]
    if not len(lists):
        return {"mrr": np.nan, "ndcg": np.nan, "lists": 0}
    gains, best = (
        (1 / np.log2(1 + each)).groupby(lists).sum() for each in (ranks, lists.groupby(lists).cumcount() + 1)
    )
    weights = (
        None if outcomes.weights is None else pd.Series(outcomes.weights[rows])[clicked].groupby(lists).mean()
    )
    weights = weights if weights is not None and weights.any() else None
    return {
        "mrr": float(np.average(1 / ranks.groupby(lists).min(), weights=weights)),
        "ndcg": float(np.average(gains / best, weights=weights)),
        "lists": len(gains),
    }
