"""Sources that give each item a vector, and compare it with the history's."""

from typing import Any, Self

import numpy as np
import scipy.sparse
import tensorflow as tf
from scipy.ndimage import gaussian_filter1d
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from keras_ctr.layers.common import register
from keras_ctr.recommend.sources.base import Histories, Interactions, Items, Source, Tensor, read

_DIMENSIONS = 48
_LATEST_EVENTS = 64
_SCALES, _SHORTLIST_SCALE = (0.3, 2, 8, 32), 4


class Embeddings(Source):
    """Compares vectors, and so reaches items that no user has had together with the history's.

    similarity(j) = v_j . mean_t v_(item_t)        with the weights exp(-age_t / scale)
    score(j) = similarity(j) prior_j
    """

    signal_count = len(_SCALES)

    def __init__(self, items: int, **kwargs: Any) -> None:
        super().__init__(items, **kwargs)
        self.vectors = self._table("vectors", (items, _DIMENSIONS))
        self.priors = self._table("priors", (items,))

    def scores(self, history: Tensor) -> Tensor:
        users = self._means(history, [_SHORTLIST_SCALE])[..., 0]
        return tf.maximum(tf.matmul(users, self.vectors.value, transpose_b=True), 0) * self.priors.value

    def signals(self, history: Tensor, candidates: Tensor) -> Tensor:
        return tf.matmul(tf.gather(read(self.vectors), candidates), self._means(history, _SCALES))

    def _means(self, history: Tensor, scales: Any) -> Tensor:
        """`(users, dimensions, scales)`."""
        events = Histories.of(history, _LATEST_EVENTS)
        return events.means(tf.gather(read(self.vectors), events.items), scales)


@register
class SameTaste(Embeddings):
    """The items that similar users take: cosines in a truncated SVD of who took what."""

    def fit(self, events: Interactions, items: Items) -> None:
        vectors, counts = (
            np.zeros(self.vectors.shape, np.float32),
            np.bincount(events.items, minlength=self.items),
        )
        if len(events.items):
            _, users, lengths = np.unique(events.users, return_inverse=True, return_counts=True)
            weights = ((1 + lengths[users]) * (1 + counts[events.items])) ** -0.5
            shape = len(lengths), self.items
            taken = scipy.sparse.csr_array((weights.astype(np.float32), (users, events.items)), shape)
            factors = randomized_svd(taken, min(_DIMENSIONS, *shape), n_iter=4, random_state=0)[2].T
            vectors[:, : factors.shape[1]] = normalize(factors) * (counts[:, None] > 0)
        self.vectors.assign(vectors)
        self.priors.assign(counts**0.25)


@register
class SimilarVectors(Embeddings):
    """The items whose `Vector` columns are like those of the history: cosines in a truncated SVD of those."""

    @classmethod
    def for_items(cls, items: Items, name: str) -> Self | None:
        blocks = [
            cells[:, :-1] for column, cells in items.encoded.items() if items.schema[column].kind == "vector"
        ]
        if not blocks:
            return None
        given, source = np.hstack(blocks), cls(items.size, name=name)
        given = (
            given @ randomized_svd(given, _DIMENSIONS, random_state=0)[2].T
            if given.shape[1] > _DIMENSIONS
            else given
        )
        source.vectors.assign(np.pad(normalize(given), [(0, 0), (0, _DIMENSIONS - given.shape[1])]))
        return source

    def fit(self, events: Interactions, items: Items) -> None:
        self.priors.assign((1 + np.bincount(events.items, minlength=self.items)) ** 0.03)


@register
class SamePeriod(Embeddings):
    """The items that were popular in the same periods as the history's, such as a season's or a year's.

    An item's vector is its share of events in each of the log's periods, scaled so that 1 is chance.
    """

    def fit(self, events: Interactions, items: Items) -> None:
        periods = (
            np.searchsorted(np.sort(events.times), events.times) * _DIMENSIONS // max(len(events.times), 1)
        )
        counts = np.zeros(self.vectors.shape, np.float32)
        np.add.at(counts, (events.items, periods), 1)
        shares = normalize(gaussian_filter1d(counts, 0.7) + 0.5 / _DIMENSIONS, "l1")
        self.vectors.assign(shares * _DIMENSIONS**0.5)
        self.priors.assign(counts.sum(axis=1))

    def signals(self, history: Tensor, candidates: Tensor) -> Tensor:
        return tf.math.log(super().signals(history, candidates) + 0.05)
