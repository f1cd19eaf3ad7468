"""Sources that compare what the items' own columns say."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
import tensorflow as tf
from sklearn.feature_extraction.text import TfidfTransformer

from keras_ctr.features import Schema
from keras_ctr.features.base import FIRST_VALUE_INDEX
from keras_ctr.layers.common import register
from keras_ctr.recommend.sources.base import Histories, Interactions, Items, Source, Tensor, read

_MOST_TOKENS = 24  # of an item. The most telling are kept.
_LATEST_EVENTS = 64
_SCALES, _SHORTLIST_SCALE = (0.3, 2, 8, 32), 2
_FAINT = 0.05


def tf_idf(encoded: Mapping[str, np.ndarray], schema: Schema) -> Any:
    """A sparse unit row for each item, from encoded columns of words or categories, if they hold any."""
    blocks = []
    for column, cells in encoded.items():
        indices = cells.reshape(len(cells), -1)
        known, shape = indices >= FIRST_VALUE_INDEX, (len(cells), schema.outline(column).size)
        blocks.append(
            scipy.sparse.csr_array((np.ones(known.sum()), (np.nonzero(known)[0], indices[known])), shape)
        )
    if not any(block.nnz for block in blocks):
        return None
    return TfidfTransformer(sublinear_tf=True).fit_transform(scipy.sparse.hstack(blocks, "csr"))


class SimilarContent(Source):
    """Compares the TF-IDF vectors of the items' words or categories.

        score(j) = sum_t exp(-age_t / scale) cos(item_t, j)

    Among items that are alike, the popular ones reach the shortlist first.

    Args:
        width: The tokens that each item keeps.
        vocabulary: The number of distinct tokens.
    """

    signal_count = len(_SCALES)
    kinds: ClassVar[tuple[str, ...]]  # of the columns that it reads

    def __init__(self, items: int, width: int, vocabulary: int, **kwargs: Any) -> None:
        super().__init__(items, **kwargs)
        self.width, self.vocabulary = width, vocabulary
        self.tokens = self._table("tokens", (items, width), "int32")
        self.values = self._table("values", (items, width))
        self.priors = self._table("priors", (items,))

    @classmethod
    def for_items(cls, items: Items, name: str) -> Self | None:
        columns = [n for n in items.encoded if n != items.column and items.schema[n].kind in cls.kinds]
        if (matrix := tf_idf({column: items.encoded[column] for column in columns}, items.schema)) is None:
            return None
        vectors = matrix.tocoo()
        order = np.lexsort((-vectors.data, vectors.row))
        places = np.arange(len(order)) - np.searchsorted(vectors.row, vectors.row)
        best, places = order[places < _MOST_TOKENS], places[places < _MOST_TOKENS]
        source = cls(items.size, int(places.max()) + 1, vectors.shape[1], name=name)
        for table, cells in ((source.tokens, vectors.col), (source.values, vectors.data)):
            kept = np.zeros(table.shape, table.dtype)
            kept[vectors.row[best], places] = cells[best]
            table.assign(kept)
        return source

    def fit(self, events: Interactions, items: Items) -> None:
        self.priors.assign((1 + np.bincount(events.items, minlength=self.items)) ** 0.1)

    def scores(self, history: Tensor) -> Tensor:
        events = Histories.of(history, _LATEST_EVENTS)
        tokens, values = self._of(events.items)
        profiles = events.totals(tokens, values * events.weights([_SHORTLIST_SCALE]), self.vocabulary)
        places = tf.where(self.values.value > 0)
        cells = tf.stack([places[:, 0], tf.cast(tf.gather_nd(read(self.tokens), places), tf.int64)], axis=1)
        vectors = tf.SparseTensor(
            cells, tf.gather_nd(read(self.values), places), [self.items, self.vocabulary]
        )
        return (
            tf.transpose(tf.sparse.sparse_dense_matmul(vectors, tf.transpose(profiles))) * self.priors.value
        )

    def signals(self, history: Tensor, candidates: Tensor) -> Tensor:
        events = Histories.of(history, _LATEST_EVENTS)
        (tokens, values), (wanted, wanted_values) = self._of(events.items), self._of(candidates)
        weighted = values[..., None] * events.weights(_SCALES)[:, None]
        profiles = events.totals_at(tokens, weighted, tf.reshape(wanted, [events.users, -1]))
        profiles = tf.reshape(profiles, [events.users, -1, self.width, len(_SCALES)])
        return tf.math.log1p(tf.reduce_sum(profiles * wanted_values[..., None], axis=2) / _FAINT)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "width": self.width, "vocabulary": self.vocabulary}

    def _of(self, items: Tensor) -> tuple[Tensor, Tensor]:
        return tf.gather(read(self.tokens), items), tf.gather(read(self.values), items)


@register
class SimilarText(SimilarContent):
    """The items whose titles share words with those of the history."""

    kinds = ("text",)


@register
class SimilarCategories(SimilarContent):
    """The items that share categories or tags with those of the history."""

    kinds = ("categorical", "multi_valued")
