"""Lets an item that has no events yet stand in the place of the known item that is most like it."""

from typing import Any

import numpy as np
import scipy.sparse
import tensorflow as tf
from sklearn.preprocessing import normalize

from keras_ctr.features import Schema
from keras_ctr.features.base import FIRST_VALUE_INDEX, UNKNOWN_INDEX
from keras_ctr.recommend.catalog import Catalog
from keras_ctr.recommend.sources.content import tf_idf

Tensor = Any

_LEAST_SIMILARITY = 0.3
_MOST_COMPARED, _CELLS_AT_ONCE = 20_000, 10_000_000  # the most popular known items; pairs
_UNPROMPTED = 1e-3


class NewItems:
    """A new item is scored as its twin, for the users whose history holds that twin.

        score = score(twin) * similarity / n        for the n-th new item of a shortlist

    The similarity is the mean of the cosines of the items' words, categories and vectors. For any other user
    the item comes last, so it only fills a list that a filter has narrowed.

    Attributes:
        first: The catalog's position from which on its items are new.
    """

    def __init__(self, catalog: Catalog, schema: Schema, item: str) -> None:
        encoded = {name: catalog.inputs[schema.input_name(name)].numpy() for name in catalog.columns}
        indices = encoded.pop(item)
        self.first, self._catalog = int(np.sum(indices >= FIRST_VALUE_INDEX)), catalog
        self.count = len(catalog) - self.first
        if not self.count:
            return
        counts = schema.encoding(item).counts[indices[: self.first]]  # type: ignore[attr-defined]
        popular = np.argsort(-counts, kind="stable")[:_MOST_COMPARED]
        places, similarities = _nearest(
            _features(encoded, schema), np.arange(self.first, len(catalog)), popular
        )
        has_twin = similarities >= _LEAST_SIMILARITY
        indices[self.first :] = np.where(has_twin, indices[places], UNKNOWN_INDEX)
        catalog.inputs[schema.input_name(item)].assign(indices)
        self._twins = tf.Variable(np.where(has_twin, indices[self.first :], -1), trainable=False)
        self._similarities = tf.Variable(
            np.append(np.ones(self.first), similarities), dtype=tf.float32, trainable=False
        )
        twins = np.where(has_twin, places, np.arange(self.first, len(catalog)))
        self._stand_ins = tf.Variable(np.append(np.arange(self.first), twins), trainable=False)

    def as_twins(self, history: Tensor) -> Tensor:
        """Canonical ids, with each new item's twin in its place."""
        positions = self._catalog.positions.lookup(history)
        is_new = (positions >= self.first) & (positions < len(self._catalog))
        twins = tf.gather(self._stand_ins, tf.where(is_new, positions, 0))
        return tf.where(is_new, tf.gather(self._catalog.ids, twins), history)

    def prompted(self, history: Tensor) -> Tensor:
        """`(users, new items)`: 1 where an encoded history holds the item's twin, and otherwise 0."""
        ordered, twins = tf.sort(history, axis=1), tf.repeat(self._twins[None], tf.shape(history)[0], axis=0)
        below, up_to = (tf.searchsorted(ordered, twins, side) for side in ("left", "right"))
        return tf.cast(up_to > below, tf.float32)

    def discounted(self, items: Tensor, scores: Tensor, prompted: Tensor) -> Tensor:
        """The scores of a shortlist's items."""
        is_new = items >= self.first
        factors = tf.maximum(
            tf.gather(prompted, tf.maximum(items - self.first, 0), batch_dims=1), _UNPROMPTED
        )
        factors *= tf.maximum(tf.gather(self._similarities, tf.maximum(items, 0)), _UNPROMPTED)
        order = tf.argsort(tf.where(is_new, -scores * factors, 1.0), axis=1, stable=True)
        return tf.where(is_new, scores * factors / tf.cast(1 + tf.argsort(order, axis=1), tf.float32), scores)


def _features(encoded: dict[str, np.ndarray], schema: Schema) -> list[Any]:
    """A matrix of unit rows for the words, one for the categories, and one for each vector."""
    found = [
        tf_idf({name: cells for name, cells in encoded.items() if schema[name].kind in kinds}, schema)
        for kinds in (("text",), ("categorical", "multi_valued"))
    ]
    found += [normalize(cells[:, :-1]) for name, cells in encoded.items() if schema[name].kind == "vector"]
    return [each for each in found if each is not None]


def _nearest(features: list[Any], new: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each new item, the first of the most similar known ones, and that similarity."""
    places, similarities = np.zeros(len(new), int), np.zeros(len(new))
    others = [each[known].T for each in features]
    for part in np.array_split(np.arange(len(new)), 1 + len(new) * len(known) // _CELLS_AT_ONCE):
        if features and len(known) and len(part):
            products = (each[new[part]] @ other for each, other in zip(features, others, strict=True))
            cosines = sum(p.toarray() if scipy.sparse.issparse(p) else p for p in products) / len(features)
            places[part], similarities[part] = (
                known[np.round(cosines, 5).argmax(axis=1)],
                np.max(cosines, axis=1),
            )
    return places, similarities.clip(max=1)
