"""What every source of candidates offers, and what it learns from."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf

from keras_ctr.features import Schema
from keras_ctr.features.base import FIRST_VALUE_INDEX

Tensor = Any


def read(table: keras.Variable) -> Tensor:
    """A table to gather from. After one gather from a variable itself, TensorFlow copies it at every read."""
    return tf.convert_to_tensor(table.value)


class Interactions(NamedTuple):
    """The events that a source learns from, sorted by user and then by time.

    Attributes:
        users: A number that a user's events share. An event with no user has a number of its own.
        items: Each event's index in the item's vocabulary.
        times: Nanoseconds since 1970.
    """

    users: np.ndarray
    items: np.ndarray
    times: np.ndarray

    def take(self, rows: np.ndarray) -> "Interactions":
        return Interactions(*(column[rows] for column in self))


class Items(NamedTuple):
    """What is known of the items before any event is counted.

    Attributes:
        schema: The columns of a user, an item and a history.
        user: The user's id.
        column: The item's id. Its vocabulary holds the whole catalog.
        encoded: For each column that describes the item, its encoded input for each index of that vocabulary.
        repeats: Whether users come back to items.
        action: The column of actions, if the log has a goal.
    """

    schema: Schema
    user: str
    column: str
    encoded: Mapping[str, np.ndarray]
    repeats: bool
    action: str | None = None

    @property
    def size(self) -> int:
        return self.schema.outline(self.column).size


class Histories(NamedTuple):
    """The known items of a batch of histories, without padding.

    Attributes:
        users: The number of histories.
        owners: For each event, the number of its history.
        items: Its index in the item's vocabulary.
        ages: The number of events that came after it, as a float.
    """

    users: Tensor
    owners: Tensor
    items: Tensor
    ages: Tensor

    @classmethod
    def of(cls, encoded: Tensor, latest: int | None = None) -> "Histories":
        """From an encoded `History`, whose events are oldest first and padded on the right."""
        lengths = tf.reduce_sum(tf.cast(encoded > 0, tf.int32), axis=1, keepdims=True)
        ages = lengths - 1 - tf.range(tf.shape(encoded)[1])
        is_kept = (encoded >= FIRST_VALUE_INDEX) & (ages < (latest or tf.int32.max))
        places = tf.cast(tf.where(is_kept), tf.int32)
        kept_ages = tf.cast(tf.gather_nd(ages, places), tf.float32)
        return cls(tf.shape(encoded)[0], places[:, 0], tf.gather_nd(encoded, places), kept_ages)

    def weights(self, scales: Sequence[float]) -> Tensor:
        """`(events, scales)`: `exp(-age / scale)`."""
        return tf.exp(-self.ages[:, None] / tf.constant(scales, tf.float32))

    def means(self, vectors: Tensor, scales: Sequence[float]) -> Tensor:
        """`(users, dimensions, scales)`: each user's mean of `(events, dimensions)`, with those weights."""
        weights = self.weights(scales)[:, None]
        sums, totals = (
            tf.math.unsorted_segment_sum(x, self.owners, self.users)
            for x in (vectors[..., None] * weights, weights)
        )
        return tf.math.divide_no_nan(sums, totals)

    def totals(self, keys: Tensor, values: Tensor, size: int) -> Tensor:
        """`(users, size)`: each user's sum of `values` by key. Both are `(events, n)`."""
        flat = tf.cast(self.owners[:, None], tf.int64) * size + tf.cast(keys, tf.int64)
        # A segment sum would also visit each of the many empty segments.
        sums = tf.scatter_nd(flat[..., None], values, [tf.cast(self.users, tf.int64) * size])
        return tf.reshape(sums, [self.users, size])

    def totals_at(self, keys: Tensor, values: Tensor, wanted: Tensor) -> Tensor:
        """The same for the `wanted` keys of each user alone, in memory that does not grow with the catalog.

        Args:
            keys: `(events, n)`.
            values: `(events, n, channels)`.
            wanted: `(users, m)`. The result is `(users, m, channels)`.
        """

        def by_user(users: Tensor, own_keys: Tensor) -> Tensor:
            return tf.reshape(tf.cast(users[:, None], tf.int64) * 2**31 + tf.cast(own_keys, tf.int64), [-1])

        given, asked = by_user(self.owners, keys), by_user(tf.range(self.users), wanted)
        distinct, slots = tf.unique(tf.concat([asked, given], axis=0))
        asked_slots, given_slots = tf.split(slots, [tf.size(asked), tf.size(given)])
        flat_values = tf.reshape(values, [-1, values.shape[-1]])
        sums = tf.math.unsorted_segment_sum(flat_values, given_slots, tf.size(distinct))
        return tf.gather(sums, tf.reshape(asked_slots, tf.shape(wanted)))


class Source(keras.Layer):
    """Scores items for a history. It is a layer, so that a model saves and exports what it has counted.

    A subclass makes its weights in `__init__`, from its config alone, and writes three methods. `fit` fills
    the weights, `scores` proposes items, and `signals` tells the ranker about the shortlisted ones.

    Args:
        items: The size of the item's vocabulary.
    """

    signal_count: ClassVar[int]

    def __init__(self, items: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.items = items
        self.center = self._table("center", (self.signal_count,))
        self.spread = self._table("spread", (self.signal_count,), initializer="ones")
        self.vote = self._table("vote", (), initializer="ones")  # its weight in a shortlist
        self.built = True

    @classmethod
    def for_items(cls, items: Items, name: str) -> Self | None:
        """The source for this catalog, or None if it would have nothing to go by."""
        return cls(items.size, name=name)

    def history(self, items: Tensor, actions: Tensor | None) -> Tensor:
        """What this source takes as a history, from the encoded ones of the items and of any actions."""
        return items

    def take_over(self, earlier: Self, rows: np.ndarray) -> None:
        """Starts an update from an earlier run's source. `rows` pairs each item's index with its old one."""
        for name in ("vote", "center", "spread"):
            getattr(self, name).assign(getattr(earlier, name))

    def fit(self, events: Interactions, items: Items) -> None:
        """Learns from these events. Unless a source says otherwise, it forgets any fit before."""
        raise NotImplementedError

    def scores(self, history: Tensor) -> Tensor:
        """`(users, items)` for encoded histories. Higher is better, and 0 means nothing to say."""
        raise NotImplementedError

    def signals(self, history: Tensor, candidates: Tensor) -> Tensor:
        """`(users, n, signal_count)` for `(users, n)` candidates."""
        raise NotImplementedError

    def encoded(self, signals: Tensor) -> Tensor:
        """Standardises `(rows, signal_count)`, as the encoded input of a `Vector` that is never missing."""
        return tf.pad((signals - self.center.value) / self.spread.value, [[0, 0], [0, 1]])

    def call(self, history: Tensor, candidate: Tensor) -> Tensor:
        return self.for_candidates(history, candidate)

    def for_candidates(self, history: Tensor, candidates: Tensor) -> Tensor:
        """A row for each of the flat `candidates`, of which each history has equally many in a row."""
        signals = self.signals(history, tf.reshape(candidates, [tf.shape(history)[0], -1]))
        return self.encoded(tf.reshape(signals, [-1, self.signal_count]))

    def compute_output_spec(self, history: Tensor, candidate: Tensor) -> Tensor:
        return keras.KerasTensor((candidate.shape[0], self.signal_count + 1))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "items": self.items}

    def _table(
        self, name: str, shape: tuple[int, ...], dtype: str = "float32", initializer: str = "zeros"
    ) -> Any:
        return self.add_weight(name=name, shape=shape, dtype=dtype, initializer=initializer, trainable=False)
