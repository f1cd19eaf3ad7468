"""Joins the sources' proposals into one shortlist."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

Tensor = Any

LENGTH = 100
NO_ITEM = -1
_RANK_OFFSET, _PRIOR_TARGETS = 20.0, 3.0
_BLOCK = 32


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


def shortlist(
    scores: Sequence[Tensor], votes: Sequence[Tensor], blocked: Tensor, length: int, floor: float = 0.0
) -> Shortlist:
    """The best of the sources' union, by reciprocal rank fusion (Cormack et al., SIGIR 2009).

        worth(item) = sum over the sources of the source's vote / (offset + the item's rank there)

    Ranks need no common scale. The catalog's first items fill a short union.

    Args:
        scores: For each source `(users, catalog)`, of which it proposes those above the `floor`. They may
            come in several blocks of columns, and after columns that are no items. Each is then copied once.
        votes: Each source's weight.
        blocked: Boolean `(users, catalog)`: the items that must not be recommended.
        length: The size of the shortlist, at most the catalog's.
        floor: The score that says nothing.
    """
    blocks = [tf.nest.flatten(each) for each in scores]
    width, size = sum(block.shape[1] for block in blocks[0]), blocked.shape[1]
    penalty = tf.pad(
        tf.where(blocked, -np.inf, 0.0), [(0, 0), (width - size, -width % _BLOCK)], constant_values=-np.inf
    )
    found = (_top(tf.concat([*each, penalty[:, width:]], axis=1) + penalty, length) for each in blocks)
    best, columns = (tf.stack(each, 1) for each in zip(*found, strict=True))
    shares = tf.stack(list(votes))[:, None] / (_RANK_OFFSET + np.arange(length, dtype=np.float32))
    rows = tf.broadcast_to(tf.range(tf.shape(blocked)[0])[:, None, None], tf.shape(columns))
    cells = tf.stack([rows, columns], axis=-1)
    worth, chosen = _top(
        tf.tensor_scatter_nd_add(penalty, cells, tf.where(best > floor, shares, 0.0)), length
    )
    first = width - size
    return Shortlist(
        tf.where(worth >= 0, chosen - first, NO_ITEM), tf.where(best > floor, columns - first, NO_ITEM)
    )


def _top(scores: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """`top_k`. The best items lie in the blocks with the best maxima, and those are far quicker to find."""
    if scores.shape[1] < 4 * _BLOCK * length:
        return tuple(tf.math.top_k(scores, length))
    blocks = tf.reshape(scores, [-1, scores.shape[1] // _BLOCK, _BLOCK])
    chosen = tf.sort(tf.math.top_k(tf.reduce_max(blocks, axis=2), length).indices)
    best, places = tf.math.top_k(
        tf.reshape(tf.gather(blocks, chosen, batch_dims=1), [-1, length * _BLOCK]), length
    )
    return best, tf.gather(chosen, places // _BLOCK, batch_dims=1) * _BLOCK + places % _BLOCK
