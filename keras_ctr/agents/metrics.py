"""Measures of a slate, and of a run of them."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

HOUR = 3600.0
DAY = 24 * HOUR


def precision_at_k(clicks: np.ndarray, k: int) -> float:
    """Clicks in the first `k` slots, divided by `k`."""
    return float(clicks[:k].sum()) / k


def ndcg(clicks: np.ndarray) -> float:
    """How near the top the clicked items stood: 1 if they came first, NaN if there are none."""
    if not clicks.any():
        return math.nan
    discounts = 1 / np.log2(np.arange(2, len(clicks) + 2))
    return float(clicks @ discounts / discounts[: int(clicks.sum())].sum())


def intra_list_similarity(topics: Sequence[Any]) -> float:
    """The mean cosine between the items' bags of topics, over all pairs. Lower is more varied.

    Examples:
        >>> round(intra_list_similarity(["sport", "sport", "arts", "arts"]), 3)  # 2 of 6 pairs
        0.333
    """
    bags = [_bag(cell) for cell in topics]
    cosines = [len(a & b) / math.sqrt(len(a) * len(b) or 1) for a, b in combinations(bags, 2)]
    return sum(cosines) / len(cosines) if cosines else math.nan


def returned(requests: pd.DataFrame) -> pd.Series:
    """For requests in time order, 1 where the user came back within a day. NaN in the run's last day."""
    time = requests["time"]
    gap = time.groupby(requests["user"]).shift(-1) - time
    return (gap <= DAY).astype(float).where(time <= time.max() - DAY)


def summarize(requests: pd.DataFrame) -> dict[str, float]:
    """The means over some rows of what `run_policy` returned."""
    return {
        "ctr": requests["clicks"].sum() / requests["shown"].sum(),
        "precision": requests["precision"].mean(),
        "ndcg": requests["ndcg"].mean(),
        "similarity": requests["similarity"].mean(),
        "return_rate": requests["returned"].mean(),
    }


def _bag(cell: Any) -> set[Any]:
    if isinstance(cell, str):
        return set(cell.split("|")) - {""}
    if isinstance(cell, list | tuple | np.ndarray):
        return set(cell)
    return set() if pd.isna(cell) else {cell}
