"""The source of what a user has had before."""

from typing import Any, Self

import numpy as np
import tensorflow as tf

from keras_ctr.layers.common import register
from keras_ctr.recommend.sources.base import Histories, Interactions, Items, Source, Tensor, read

_SCALES, _SHORTLIST_SCALE = (4, 16, 64, 256, np.inf), 256


@register
class OwnItems(Source):
    """The items of the history itself, in a log where users come back to items.

        score(j) = sum_t [item_t = j] exp(-age_t / scale)

    The ranker also learns how often the item's other users came back to it.
    """

    signal_count = len(_SCALES) + 2

    def __init__(self, items: int, **kwargs: Any) -> None:
        super().__init__(items, **kwargs)
        self.returns = self._table("returns", (items,))

    @classmethod
    def for_items(cls, items: Items, name: str) -> Self | None:
        return cls(items.size, name=name) if items.repeats else None

    def fit(self, events: Interactions, items: Items) -> None:
        pairs = np.unique(events.users.astype(np.int64) * self.items + events.items)
        takes, takers = (
            np.bincount(each, minlength=self.items) for each in (events.items, pairs % self.items)
        )
        usual = len(events.items) / max(len(pairs), 1)
        self.returns.assign(np.log((takes + 3 * usual + 1e-6) / (takers + 3)))

    def scores(self, history: Tensor) -> Tensor:
        events = Histories.of(history)
        return events.totals(events.items[:, None], events.weights([_SHORTLIST_SCALE]), self.items)

    def signals(self, history: Tensor, candidates: Tensor) -> Tensor:
        events = Histories.of(history)
        counts = events.totals_at(events.items[:, None], events.weights(_SCALES)[:, None], candidates)
        returns = tf.gather(read(self.returns), candidates)[..., None]
        return tf.concat([tf.math.log1p(counts), tf.sign(counts[..., -1:]), returns], axis=-1)
