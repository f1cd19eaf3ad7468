"""Fills each list from ranked shortlists, within the request's quotas."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_ctr.recommend.filters import Quotas
from keras_ctr.recommend.ragged import marked
from keras_ctr.recommend.shortlist import NO_ITEM

Tensor = Any


class _Lists(NamedTuple):
    items: Tensor
    scores: Tensor
    filled: Tensor
    counts: Tensor  # of each token of the quotas


def fill_lists(
    rank: Callable[[Tensor], tuple[Tensor, Tensor]],
    blocked: Tensor,
    quotas: Quotas,
    k: Tensor,
    width: Tensor,
    at_once: int,
) -> tuple[Tensor, Tensor]:
    """Takes the best items that the quotas allow, and has new shortlists made until the lists are full.

    Args:
        rank: From the blocked items to a shortlist's items and scores, best first.
        blocked: Boolean `(users, catalog)`.
        quotas: The limits.
        k: The length of each user's list.
        width: The width of the result, at least the largest `k`.
        at_once: The most items to take from one shortlist, whose tail is a poor choice.

    Returns:
        Positions in the catalog, filled with `NO_ITEM`, and their scores. Each is `(users, width)`.
    """
    users, size = tf.shape(blocked)[0], tf.shape(blocked)[1]

    def still_blocked(lists: _Lists) -> Tensor:
        rows = tf.broadcast_to(tf.range(users)[:, None], [users, width])
        taken = marked(rows, lists.items + 1, users, size + 1)[:, 1:] > 0
        return blocked | taken | ~quotas.allow(lists.counts, tf.repeat(quotas.tokens[None], users, axis=0))

    def next_round(lists: _Lists, is_first: Tensor, _: Tensor) -> tuple[Any, ...]:
        items, scores = rank(tf.cond(is_first, lambda: blocked, lambda: still_blocked(lists)))
        fuller = _pick(lists, items, scores, quotas, tf.minimum(k, lists.filled + at_once))
        return fuller, False, tf.reduce_any((fuller.filled < k) & (fuller.filled > lists.filled))

    empty = _Lists(
        tf.fill([users, width], NO_ITEM),
        tf.fill([users, width], -np.inf),
        tf.zeros([users], tf.int32),
        tf.zeros([users, quotas.size], tf.int32),
    )
    lists, _, _ = _loop(lambda *state: state[2], next_round, (empty, tf.constant(True), tf.constant(True)))
    scores, order = tf.math.top_k(lists.scores, width)
    items = tf.gather(lists.items, order, batch_dims=1)
    return items, tf.where(tf.equal(items, NO_ITEM), 0.0, scores)


def _pick(lists: _Lists, items: Tensor, scores: Tensor, quotas: Quotas, wanted: Tensor) -> _Lists:
    tokens, places = tf.gather(quotas.tokens, tf.maximum(items, 0)), tf.range(tf.shape(items)[1])
    users, width = tf.unstack(tf.shape(lists.items))

    def pick(lists: _Lists, is_open: Tensor) -> tuple[_Lists, Tensor]:
        is_open &= quotas.allow(lists.counts, tokens)
        takes, first = (
            tf.reduce_any(is_open, axis=1),
            tf.reduce_min(tf.where(is_open, places, places[-1]), axis=1),
        )
        item, score, own = (tf.gather(each, first, batch_dims=1) for each in (items, scores, tokens))
        is_next = takes[:, None] & tf.equal(tf.range(width), lists.filled[:, None])
        rows = tf.broadcast_to(tf.range(users)[:, None], tf.shape(own))
        fuller = _Lists(
            tf.where(is_next, item[:, None], lists.items),
            tf.where(is_next, score[:, None], lists.scores),
            lists.filled + tf.cast(takes, tf.int32),
            lists.counts + marked(rows, own, users, quotas.size) * tf.cast(takes, tf.int32)[:, None],
        )
        return fuller, is_open & (places > first[:, None]) & (fuller.filled < wanted)[:, None]

    is_open = tf.not_equal(items, NO_ITEM) & (lists.filled < wanted)[:, None]
    return _loop(lambda _, is_open: tf.reduce_any(is_open), pick, (lists, is_open))[0]


def _loop(goes_on: Callable[..., Tensor], step: Callable[..., Any], state: tuple[Any, ...]) -> Any:
    shapes = tf.nest.map_structure(lambda each: tf.TensorShape([None] * each.shape.rank), state)
    return tf.while_loop(goes_on, step, state, shape_invariants=shapes, parallel_iterations=1)
