"""Joins the sources' proposals into one shortlist."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

Tensor = Any

LENGTH = 100
NO_ITEM = -1
_RANK_OFFSET, _PRIOR_TARGETS = 20.0, 3.0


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


def votes_for(found: np.ndarray) -> np.ndarray:
    """From the baskets' worth of targets in each source's own shortlists. Few of those give equal votes.

    With equal votes, several weak sources that agree would crowd out the best one's items.
    """
    return ((found + _PRIOR_TARGETS) / (found.max() + _PRIOR_TARGETS)) ** 2


def proposals(scores: Tensor) -> Tensor:
    """A source's scores as `shortlist` takes them."""
    return tf.where(scores > 0, scores, -np.inf)


def shortlist(scores: Sequence[Tensor], votes: Sequence[Tensor], blocked: Tensor, length: int) -> Shortlist:
    """The best of the sources' union, by reciprocal rank fusion (Cormack et al., SIGIR 2009).

        worth(item) = sum over the sources of the source's vote / (offset + the item's rank there)

    Ranks need no common scale. The catalog's first items fill a short union.

    Args:
        scores: For each source `(users, catalog)`, with -inf for an item that it does not propose.
        votes: Each source's weight.
        blocked: Boolean `(users, catalog)`: the items that must not be recommended.
        length: The size of the shortlist, at most the catalog's.
    """
    users, by_source = tf.shape(blocked)[0], []
    worth, rows = tf.where(blocked, -1.0, 0.0), tf.broadcast_to(tf.range(users)[:, None], [users, length])
    for each, vote in zip(scores, votes, strict=True):
        best, positions = tf.math.top_k(tf.where(blocked, -np.inf, each), length)
        shares = tf.where(best > -np.inf, vote / (_RANK_OFFSET + np.arange(length, dtype=np.float32)), 0.0)
        worth = tf.tensor_scatter_nd_add(worth, tf.stack([rows, positions], axis=-1), shares)
        by_source.append(tf.where(best > -np.inf, positions, NO_ITEM))
    best, positions = tf.math.top_k(worth, length)
    return Shortlist(tf.where(best >= 0, positions, NO_ITEM), tf.stack(by_source, axis=1))
