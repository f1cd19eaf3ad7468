"""What a row's own history and list say about it, in TensorFlow's operations so that an export holds them.

A row's values are `(users, candidates)`, and its history's or list's `(users, length)`. Ids are hashes of raw
values, with 0 for none, so a match never depends on a vocabulary. Events are oldest first, and `times` holds
their encoded ages. A result is a position among a signal's knots, from 1, or 0 where there is nothing to say.
Stored models depend on these definitions.
"""

from collections.abc import Callable

import tensorflow as tf

from keras_ctr.features.base import FIRST_AGE_ROW, Tensor
from keras_ctr.features.quantiles import MISSING_NUMBER

_STEPS = 8


def event_count(times: Tensor) -> Tensor:
    return _doublings(_count(times > 0))[:, None]


def idle_time(times: Tensor) -> Tensor:
    return _age(_at_latest(times, times[:, None] > 0))


def last_action(times: Tensor, actions: Tensor) -> Tensor:
    return _at_latest(actions, times[:, None] > 0)


def match_count(own: Tensor, history: Tensor) -> Tensor:
    return _doublings(_count(_matches(own, history)))


def match_age(own: Tensor, history: Tensor, times: Tensor) -> Tensor:
    return _age(_at_latest(times, _matches(own, history)))


def match_steps(own: Tensor, history: Tensor, times: Tensor) -> Tensor:
    """How many events came after the latest match."""
    return _steps_back(_matches(own, history), times)


def match_action(own: Tensor, history: Tensor, actions: Tensor) -> Tensor:
    return _at_latest(actions, _matches(own, history))


def event_matches(own: Tensor, history: Tensor, times: Tensor) -> Tensor:
    """`(users, candidates, length)`: each event as a `match_count` of 0 or 1."""
    return tf.where(times[:, None] > 0, 1 + tf.cast(_matches(own, history), tf.int32), 0)


def list_length(items: Tensor) -> Tensor:
    return _doublings(_count(tf.not_equal(items, 0)))[:, None]


def list_spread(numbers: Tensor, items: Tensor) -> Tensor:
    """The list's highest number against its lowest, as in `over_median`."""
    ordered, count = _ordered(numbers, items)
    return _ratio(tf.gather(ordered, tf.maximum(count - 1, 0), batch_dims=1), ordered[:, :1])


def over_median(own: Tensor, numbers: Tensor, items: Tensor) -> Tensor:
    """`(x - m) / (|x| + |m|)` for the list's median `m`, which no unit changes."""
    ordered, count = _ordered(numbers, items)
    middles = tf.gather(ordered, tf.maximum(tf.concat([count - 1, count], 1), 0) // 2, batch_dims=1)
    return _ratio(own, tf.reduce_sum(middles / 2, axis=1, keepdims=True))


def list_rank(own: Tensor, numbers: Tensor, items: Tensor) -> Tensor:
    """The share of the list that is lower, with ties as half."""
    ordered, count = _ordered(numbers, items)
    share = _rank(ordered, own) / tf.cast(tf.maximum(count, 1), tf.float32)
    return tf.where(_is_number(own) & (count > 0), 1 + _STEPS * share, 0.0)


def visit_steps(items: Tensor, history: Tensor, times: Tensor) -> Tensor:
    """A visit is the user's latest event on any item of the list."""
    return _steps_back(_in_list(items, history), times)


def visit_age(items: Tensor, history: Tensor, times: Tensor) -> Tensor:
    return _age(_at_latest(times, _in_list(items, history)))


def visit_action(items: Tensor, history: Tensor, actions: Tensor) -> Tensor:
    return _at_latest(actions, _in_list(items, history))


def over_visit(own: Tensor, numbers: Tensor, items: Tensor, history: Tensor) -> Tensor:
    """As `over_median`, against the number of the visited item."""
    return _ratio(own, _visited(numbers, items, history))


def rank_from_visit(own: Tensor, numbers: Tensor, items: Tensor, history: Tensor) -> Tensor:
    """How many places of the list the number lies above or below that of the visited item."""
    (ordered, _), visited = _ordered(numbers, items), _visited(numbers, items, history)
    distance = _rank(ordered, own) - _rank(ordered, visited)
    position = 1 + _STEPS + tf.sign(distance) * tf.minimum(1.5 * _log2(1 + tf.abs(distance)), _STEPS)
    return tf.where(_is_number(own) & _is_number(visited), position, 0.0)


def _visited(numbers: Tensor, items: Tensor, history: Tensor) -> Tensor:
    """The lowest, if the item is in the list twice."""
    item = _at_latest(history, _in_list(items, history))
    known = _matches(item, items)[:, 0] & _is_number(numbers)
    return tf.reduce_min(tf.where(known, numbers, MISSING_NUMBER), axis=1, keepdims=True)


def _in_list(items: Tensor, history: Tensor) -> Tensor:
    ordered = _sorted(items)
    below, up_to = (tf.searchsorted(ordered, history, side) for side in ("left", "right"))
    return ((up_to > below) & tf.not_equal(history, 0))[:, None]


def _matches(own: Tensor, history: Tensor) -> Tensor:
    return tf.equal(tf.where(tf.equal(own, 0), tf.constant(-1, tf.int64), own)[:, :, None], history[:, None])


def _latest(chosen: Tensor) -> Tensor:
    """The number, from 1, of the latest chosen event, or 0."""
    return tf.reduce_max(tf.cast(chosen, tf.int32) * tf.range(1, tf.shape(chosen)[2] + 1), axis=2)


def _at_latest(values: Tensor, chosen: Tensor) -> Tensor:
    return tf.gather(tf.pad(values, [[0, 0], [1, 0]]), _latest(chosen), batch_dims=1)


def _steps_back(chosen: Tensor, times: Tensor) -> Tensor:
    latest = _latest(chosen)
    return tf.where(latest > 0, _doublings(_count(times > 0)[:, None] - latest), 0.0)


def _age(rows: Tensor) -> Tensor:
    return tf.cast(tf.maximum(rows - FIRST_AGE_ROW + 1, 0), tf.float32)


def _ordered(numbers: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
    """A list's numbers in rising order, and their count. A place without an item is padding."""
    known = _is_number(numbers) & tf.not_equal(items, 0)
    return _sorted(tf.where(known, numbers, MISSING_NUMBER)), _count(known)[:, None]


def _sorted(values: Tensor) -> Tensor:
    return -tf.math.top_k(-values, tf.shape(values)[1]).values


def _rank(ordered: Tensor, values: Tensor) -> Tensor:
    values = tf.where(_is_number(values), values, 0.0)
    below, up_to = (tf.searchsorted(ordered, values, side) for side in ("left", "right"))
    return tf.cast(below + up_to, tf.float32) / 2


def _ratio(own: Tensor, other: Tensor) -> Tensor:
    known = _is_number(own) & _is_number(other)
    own, other = (tf.cast(tf.where(known, each, 0.0), tf.float64) for each in (own, other))
    ratio = tf.cast((own - other) / tf.maximum(tf.abs(own) + tf.abs(other), 1e-300), tf.float32)
    return tf.where(known, 1 + _STEPS * (1 + ratio), 0.0)


def _is_number(values: Tensor) -> Tensor:
    return tf.abs(values) < MISSING_NUMBER


def _count(chosen: Tensor) -> Tensor:
    return tf.reduce_sum(tf.cast(chosen, tf.int32), axis=-1)


def _doublings(counts: Tensor) -> Tensor:
    return 1 + tf.minimum(_log2(1 + tf.cast(counts, tf.float32)), 10)


def _log2(values: Tensor) -> Tensor:
    return tf.math.log(values) / tf.math.log(2.0)


FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    function.__name__: function
    for function in (
        *(event_count, idle_time, last_action),
        *(match_count, match_age, match_steps, match_action, event_matches),
        *(list_length, list_spread, over_median, list_rank),
        *(visit_steps, visit_age, visit_action, over_visit, rank_from_visit),
    )
}
