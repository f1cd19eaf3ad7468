"""Joins the sources' proposals into one shortlist."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

Tensor = Any

LENGTH = 100
NO_ITEM = -1
_RANK_OFFSET = 20.0


class Shortlist(NamedTuple):
    """Positions in the catalog, best first, with `NO_ITEM` as filling.

    Attributes:
        items: `(users, length)`.
        by_source: `(users, sources, length)`: what each source would have chosen alone.
    """

    items: Tensor
    by_source: Tensor


def shortlist_length(k: int) -> int:
    return max(LENGTH, 3 * k)


def proposals(scores: Tensor) -> Tensor:
    """A source's scores as `shortlist` takes them."""
    return tf.where(scores > 0, scores, -np.inf)


def shortlist(scores: Sequence[Tensor], blocked: Tensor, length: int) -> Shortlist:
    """The best of the sources' union, by reciprocal rank fusion (Cormack et al., SIGIR 2009).

        worth(item) = sum over the sources of 1 / (offset + the item's rank there)

    Ranks need no common scale, so a new source needs no weight. The catalog's first items fill a short union.

    Args:
        scores: For each source `(users, catalog)`, with -inf for an item that it does not propose.
        blocked: Boolean `(users, catalog)`: the items that must not be recommended.
        length: The size of the shortlist, at most the catalog's.
    """
    users, by_source = tf.shape(blocked)[0], []
    worth, rows = tf.where(blocked, -1.0, 0.0), tf.broadcast_to(tf.range(users)[:, None], [users, length])
    for each in scores:
        best, positions = tf.math.top_k(tf.where(blocked, -np.inf, each), length)
        votes = tf.where(best > -np.inf, 1 / (_RANK_OFFSET + np.arange(length, dtype=np.float32)), 0.0)
        worth = tf.tensor_scatter_nd_add(worth, tf.stack([rows, positions], axis=-1), votes)
        by_source.append(tf.where(best > -np.inf, positions, NO_ITEM))
    best, positions = tf.math.top_k(worth, length)
    return Shortlist(tf.where(best >= 0, positions, NO_ITEM), tf.stack(by_source, axis=1))
