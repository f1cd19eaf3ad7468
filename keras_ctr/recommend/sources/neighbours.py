"""Sources that count which items are taken near each other."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
import tensorflow as tf

from keras_ctr.layers.common import register
from keras_ctr.recommend.sources.base import Histories, Interactions, Items, Source, Tensor, read

_MOST_NEIGHBOURS, _FEWEST_NEIGHBOURS, _MOST_CELLS = 200, 10, 6_000_000
_PAIRS_AT_ONCE = 5_000_000
_LATEST_EVENTS = 64
_SCALES, _SHORTLIST_SCALE = (0.3, 2, 8, 32), 4
_FAINT = 0.003


class Neighbours(Source):
    """Keeps each item's best neighbours, so that memory grows with the catalog and not with its square.

        N[i, j] = sum exp(-steps / reach) / (count(i)^0.5 count(j)^0.3)     over a user's i and j, steps apart
        score(j) = sum_t exp(-age_t / scale) N[item_t, j]

    Args:
        width: The neighbours that each item keeps.
    """

    signal_count = len(_SCALES)
    directions: ClassVar[tuple[int, ...]]  # 1 counts the j that come after i, and -1 those before it
    reach: ClassVar[float]

    def __init__(self, items: int, width: int, **kwargs: Any) -> None:
        super().__init__(items, **kwargs)
        self.width = width
        self.neighbours = self._table("neighbours", (items, width), "int32")
        self.strengths = self._table("strengths", (items, width))

    @classmethod
    def for_items(cls, items: Items, name: str) -> Self:
        width = np.clip(_MOST_CELLS // items.size, _FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS)
        return cls(items.size, min(int(width), items.size), name=name)

    def fit(self, events: Interactions, items: Items) -> None:
        counts = np.bincount(events.items, minlength=self.items).clip(1)
        neighbours = np.zeros((self.items, self.width), np.int32)
        strengths = np.zeros((self.items, self.width), np.float32)
        for pairs in self._pairs(events, counts):
            values = pairs.data / counts[pairs.row] ** 0.5 / counts[pairs.col] ** 0.3
            # Rows are in order, and within each the strongest now come first.
            order = np.argsort(pairs.row - values / (2 * values.max(initial=1)), kind="stable")
            places = np.arange(len(order)) - np.searchsorted(pairs.row, pairs.row)
            best, places = order[places < self.width], places[places < self.width]
            neighbours[pairs.row[best], places] = pairs.col[best]
            strengths[pairs.row[best], places] = values[best]
        by_index = np.argsort(neighbours, axis=1)  # so that `signals` can search a row
        self.neighbours.assign(np.take_along_axis(neighbours, by_index, axis=1))
        self.strengths.assign(np.take_along_axis(strengths, by_index, axis=1))

    def _pairs(self, events: Interactions, counts: np.ndarray) -> Iterator[scipy.sparse.coo_array]:
        """The rows of N before they are divided, for a few items at a time."""
        steps = np.outer(self.directions, np.arange(1, 3 * self.reach + 2, dtype=np.int32)).ravel()
        weights = np.exp(-(np.abs(steps) - 1) / self.reach).astype(np.float32)
        blocks = (np.cumsum(counts) * len(steps) // _PAIRS_AT_ONCE).astype(np.int32)[events.items]
        for block in np.unique(blocks):
            own = np.flatnonzero(blocks == block)[:, None]
            others = (own + steps).clip(0, len(blocks) - 1)
            is_pair = (others == own + steps) & (events.users[others] == events.users[own])
            is_pair &= events.items[others] != events.items[own]
            rows, columns = np.nonzero(is_pair)
            cells = events.items[own[rows, 0]], events.items[others[is_pair]]
            yield scipy.sparse.csr_array((weights[columns], cells), (self.items, self.items)).tocoo()

    def scores(self, history: Tensor) -> Tensor:
        events = Histories.of(history, _LATEST_EVENTS)
        neighbours, strengths = (
            tf.gather(read(each), events.items) for each in (self.neighbours, self.strengths)
        )
        return events.totals(neighbours, strengths * events.weights([_SHORTLIST_SCALE]), self.items)

    def signals(self, history: Tensor, candidates: Tensor) -> Tensor:
        events = Histories.of(history, _LATEST_EVENTS)
        neighbours, wanted = (
            tf.gather(read(self.neighbours), events.items),
            tf.gather(candidates, events.owners),
        )
        places = tf.minimum(tf.searchsorted(neighbours, wanted), self.width - 1)
        is_neighbour = tf.gather(neighbours, places, batch_dims=1) == wanted
        strengths = tf.gather(
            tf.reshape(self.strengths.value, [-1]), events.items[:, None] * self.width + places
        )
        terms = tf.where(is_neighbour, strengths, 0.0)[..., None] * events.weights(_SCALES)[:, None]
        sums = tf.math.unsorted_segment_sum(terms, events.owners, events.users)
        return tf.math.log1p(sums / _FAINT)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "width": self.width}


@register
class Follows(Neighbours):
    """The items that users take right after those of the history."""

    directions, reach = (1,), 1.0


@register
class FollowsLater(Neighbours):
    """The items that users take some time after those of the history."""

    directions, reach = (1,), 4.0


@register
class Precedes(Neighbours):
    """The items that users take right before those of the history."""

    directions, reach = (-1,), 1.0


@register
class SharesUsers(Neighbours):
    """The items that the same users take, some time before or after."""

    directions, reach = (1, -1), 6.0
