"""The times of a row and of its user's behavior. They decide which events the row may see."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_ctr.features.base import MISSING_INDEX, Columns, Encode, Tensor
from keras_ctr.features.kinds.history import Ages, ReadTimes
from keras_ctr.features.kinds.time import (
    MISSING_TIME,
    Time,
    age_rows,
    in_milliseconds,
    request_times,
    request_to_milliseconds,
)


@dataclass(frozen=True)
class Now(Time):
    """A `Time` that keeps its milliseconds, since events are compared with it."""

    kind = "now"

    def read(self, batch: Any, name: str, columns: Columns) -> dict[str, Any]:
        return {name: request_times(batch.numbers(name))}

    def shown(self, cells: np.ndarray) -> np.ndarray:
        return super().shown(request_to_milliseconds(cells) // 1000)


@dataclass(frozen=True, kw_only=True)
class EventTimes(Ages):
    """The first column of a sequence of behavior. An event that is not strictly earlier than `of` is dropped.

    So is one that has nothing but a time, as padding does. One without an item, such as a search, stays.

    Args:
        user: The column that says whose events a table's rows get.
        resolution: The milliseconds to which the log rounds its times. An event logged as 10:05 may have
            happened at 10:05:59, so only a row from 10:06 on sees it.
    """

    user: str
    resolution: int = 1

    kind = "event_times"

    def real_events(self, lists: Mapping[str, Any], batch: Any) -> np.ndarray:
        name, *others = lists
        _, _, ages = self.events(lists[name], batch, name)
        return (ages != MISSING_TIME) & np.any([lists[other].items.present() for other in others], axis=0)

    def events(self, lists: Any, batch: Any, name: str) -> ReadTimes:
        times, rows = request_times(batch.item_numbers(name, lists)), lists.rows()
        now = request_to_milliseconds(request_times(batch.numbers(self.of)))[rows]
        then = request_to_milliseconds(times)[lists.items.codes]
        if (reversed_ := (np.diff(then) < 0) & (then[1:] > 0) & (np.diff(rows) == 0)).any():
            raise ValueError(
                f"Column {name!r} is not in order in {batch.where(rows[reversed_.argmax()])}. List the "
                "oldest event first."
            )
        start = then // self.resolution * self.resolution
        is_earlier = (then >= 0) & (start + self.resolution <= now)
        return ReadTimes(lists, times, np.where(is_earlier, (now - start) // 1000, MISSING_TIME))

    def prepare(self, raw: Mapping[str, Tensor], name: str) -> Tensor:
        import tensorflow as tf

        now, then = in_milliseconds(raw[self.of])[:, None], in_milliseconds(raw[name])
        in_order = tf.reduce_all((then[:, 1:] >= then[:, :-1]) | (then[:, 1:] <= 0))
        check = tf.debugging.Assert(in_order, [f"Input {name} is not in order. List the oldest event first."])
        with tf.control_dependencies([check]):
            start = then // self.resolution * self.resolution
        is_earlier = (then >= 0) & (start + self.resolution <= now)
        return tf.where(is_earlier, (now - start) // 1000, tf.constant(MISSING_TIME, tf.int64))

    def encoder(self, of_owner: Encode) -> Encode:
        import tensorflow as tf

        return lambda ages: tf.where(ages < 0, MISSING_INDEX, age_rows(ages))

    def real_positions(self, encoded: list[Tensor]) -> Tensor:
        import tensorflow as tf

        times, *others = (tf.not_equal(each, MISSING_INDEX) for each in encoded)
        return times & tf.reduce_any(others, axis=0)
