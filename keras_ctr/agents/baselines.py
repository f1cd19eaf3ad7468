"""Policies without a model, to compare an agent with."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from keras_ctr.agents.exploration import ranking
from keras_ctr.agents.slate import Slate

# An item starts as if it had been shown this often, at the overall click rate.
PRIOR_VIEWS = 10


class RandomPolicy:
    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def recommend(self, state: Mapping[str, Any], candidates: pd.DataFrame, k: int, **_: Any) -> Slate:
        return Slate("", candidates.take(self._rng.permutation(len(candidates))[:k]))

    def observe(self, slate: Slate, clicks: np.ndarray) -> None:
        """Learns nothing."""


class PopularityPolicy:
    """Shows the items with the best click rate so far, counted after every slate."""

    def __init__(self, log: pd.DataFrame, item: str, label: str) -> None:
        self._item = item
        self._views = Counter(log[item].tolist())
        self._clicks = Counter(log.loc[log[label] == 1, item].tolist())
        self._prior_clicks = PRIOR_VIEWS * log[label].mean()

    def recommend(self, state: Mapping[str, Any], candidates: pd.DataFrame, k: int, **_: Any) -> Slate:
        items = candidates[self._item].tolist()
        rates = [(self._clicks[i] + self._prior_clicks) / (self._views[i] + PRIOR_VIEWS) for i in items]
        return Slate("", candidates.take(ranking(np.array(rates))[:k]))

    def observe(self, slate: Slate, clicks: np.ndarray) -> None:
        items = slate.items[self._item].to_numpy()
        self._views.update(items.tolist())
        self._clicks.update(items[clicks == 1].tolist())
