"""The source of what is popular now."""

from typing import Any

import numpy as np
import tensorflow as tf

from keras_ctr.layers.common import register
from keras_ctr.recommend.sources.base import Histories, Interactions, Items, Source, Tensor, read

# Shares of the log. An event counts exp(-share of the events that came after it / span).
_SPANS = (np.inf, 0.2, 0.05, 0.01)
_SHORTLIST_SPAN = 2


@register
class Popular(Source):
    """The items with the most events lately. It is all that a user with no history gets.

    The ranker also learns the length of the history, and how popular its items are.
    """

    signal_count = len(_SPANS) + 3

    def __init__(self, items: int, **kwargs: Any) -> None:
        super().__init__(items, **kwargs)
        self.counts = self._table("counts", (items, len(_SPANS)))

    def fit(self, events: Interactions, items: Items) -> None:
        ordered = np.sort(events.times)
        later = 1 - np.searchsorted(ordered, events.times, side="right") / max(len(ordered), 1)
        counts = [np.bincount(events.items, np.exp(-later / span), self.items) for span in _SPANS]
        self.counts.assign(np.stack(counts, axis=1))

    def scores(self, history: Tensor) -> Tensor:
        return tf.broadcast_to(self.counts.value[:, _SHORTLIST_SPAN], [tf.shape(history)[0], self.items])

    def signals(self, history: Tensor, candidates: Tensor) -> Tensor:
        events = Histories.of(history)
        popularity = tf.math.log1p(tf.gather(read(self.counts), events.items)[:, 0])
        terms = tf.stack(
            [tf.ones_like(popularity), popularity, popularity * (1 - tf.sign(events.ages))], axis=1
        )
        length, total, last = tf.unstack(
            tf.math.unsorted_segment_sum(terms, events.owners, events.users), 3, 1
        )
        of_users = tf.stack([tf.math.log1p(length), total / tf.maximum(length, 1), last], axis=1)
        of_items = tf.math.log1p(tf.gather(read(self.counts), candidates))
        return tf.concat([of_items, tf.repeat(of_users[:, None], tf.shape(candidates)[1], axis=1)], axis=-1)
