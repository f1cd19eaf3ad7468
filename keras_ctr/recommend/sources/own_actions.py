"""The source of what a user has looked at, in a log with actions and a goal."""

from typing import Any, Self

import numpy as np
import tensorflow as tf
from keras import ops

from keras_ctr.features.base import FIRST_VALUE_INDEX
from keras_ctr.layers.common import register
from keras_ctr.recommend.sources.base import Histories, Interactions, Items, Source, Tensor

_ACTIONS = 10  # with missing and unknown. The rarest share the last.
_SCALES, _SHORTLIST_SCALE = (2, 16, np.inf), 16


@register
class OwnActions(Source):
    """The items of the history itself. The ranker learns what each action on one is worth.

        score(j) = sum_t [item_t = j] exp(-age_t / scale)

    Its history holds `10 * item + action` for each event.
    """

    signal_count = len(_SCALES) * _ACTIONS

    @classmethod
    def for_items(cls, items: Items, name: str) -> Self | None:
        return cls(items.size, name=name) if items.action else None

    def history(self, items: Tensor, actions: Any) -> Tensor:
        return items * _ACTIONS + ops.minimum(actions, _ACTIONS - 1)

    def fit(self, events: Interactions, items: Items) -> None:
        pass

    def scores(self, history: Tensor) -> Tensor:
        events = Histories.of(history // _ACTIONS)
        return events.totals(events.items[:, None], events.weights([_SHORTLIST_SCALE]), self.items)

    def signals(self, history: Tensor, candidates: Tensor) -> Tensor:
        events = Histories.of(history)
        wanted = tf.reshape(candidates[..., None] * _ACTIONS + tf.range(_ACTIONS), [events.users, -1])
        counts = events.totals_at(events.items[:, None], events.weights(_SCALES)[:, None], wanted)
        is_item = tf.cast(candidates[..., None] >= FIRST_VALUE_INDEX, tf.float32)
        return tf.math.log1p(tf.reshape(counts, [events.users, -1, self.signal_count])) * is_item
