"""What a user gets by acting on the rows whose score reaches a threshold."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from keras_ctr.evaluation.outcomes import Outcomes

_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75)


def at_shares(outcomes: Outcomes, shares: Sequence[float] | np.ndarray) -> pd.DataFrame:
    """A row for the highest threshold that takes each share of the rows. Equal scores stay together."""
    weights = np.ones(len(outcomes.labels)) if outcomes.weights is None else outcomes.weights.astype(float)
    thresholds, ranks = np.unique(-outcomes.scores, return_inverse=True)
    taken, hits = (np.cumsum(np.bincount(ranks, each)) for each in (weights, weights * outcomes.labels))
    cuts = np.unique(np.searchsorted(taken, np.multiply(shares, taken[-1] * (1 - 1e-12))))
    precision = hits[cuts] / taken[cuts]
    return pd.DataFrame(
        {
            "threshold": -thresholds[cuts],
            "share": taken[cuts] / taken[-1],
            "precision": precision,
            "recall": hits[cuts] / hits[-1],
            "lift": precision * taken[-1] / hits[-1],
        }
    )


def threshold_table(outcomes: Outcomes) -> list[list[str]]:
    rows = [
        [
            f"{row.threshold:.5f}",
            f"{row.share:.1%}",
            f"{row.precision:.3f}",
            f"{row.recall:.3f}",
            f"{row.lift:.2f}",
        ]
        for row in at_shares(outcomes, _SHARES).itertuples()
    ]
    return [["score of at least", "share of rows", "precision", "recall", "lift"], *rows]
