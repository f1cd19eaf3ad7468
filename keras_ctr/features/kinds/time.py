"""A point in time, as its hour and its weekday."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_ctr.features.base import FIRST_AGE_ROW, MISSING_INDEX, Column, Columns, Encode, Encoding, Tensor

MISSING_TIME = -1
EXAMPLE_TIME = 1_767_225_600
_TOO_MANY_SECONDS = 9 * 10**9  # From here on, a time is in a finer unit.
_FINER_UNITS = 3

# The rows of a time's table. Hours run from 0 to 24, and the first age is the unknown one.
_HOURS, _WEEKDAYS, _AGES, _END = 1, 26, FIRST_AGE_ROW - 1, FIRST_AGE_ROW + 32


def _seconds(numbers: np.ndarray) -> np.ndarray:
    for _ in range(_FINER_UNITS):
        numbers = np.where(numbers >= _TOO_MANY_SECONDS, numbers / 1000, numbers)
    return numbers


def whole_seconds(numbers: np.ndarray) -> np.ndarray:
    seconds = _seconds(numbers)
    return np.where(np.abs(seconds) < _TOO_MANY_SECONDS, np.floor(seconds), MISSING_TIME).astype(np.int64)


def request_times(numbers: np.ndarray) -> np.ndarray:
    """Whole milliseconds. A plain counter stays in seconds, which its milliseconds would be taken for."""
    milliseconds = np.floor(_seconds(numbers) * 1000 + 1e-3)  # A float64 is off by less than a microsecond.
    is_date = (milliseconds >= _TOO_MANY_SECONDS) & (milliseconds < 1000 * _TOO_MANY_SECONDS)
    return np.where(is_date, milliseconds, whole_seconds(numbers)).astype(np.int64)


def as_request_times(milliseconds: np.ndarray) -> np.ndarray:
    return np.where(milliseconds >= _TOO_MANY_SECONDS, milliseconds, milliseconds // 1000)


def request_to_milliseconds(times: np.ndarray) -> np.ndarray:
    return np.where(times >= _TOO_MANY_SECONDS, times, times * 1000)


def in_milliseconds(times: Tensor) -> Tensor:
    import tensorflow as tf

    for _ in range(_FINER_UNITS - 1):
        times = tf.where(times >= 1000 * _TOO_MANY_SECONDS, times // 1000, times)
    return tf.where(times >= _TOO_MANY_SECONDS, times, times * 1000)


def in_seconds(times: Tensor) -> Tensor:
    import tensorflow as tf

    for _ in range(_FINER_UNITS):
        times = tf.where(times >= _TOO_MANY_SECONDS, times // 1000, times)
    return times


def age_rows(seconds: Tensor) -> Tensor:
    """The row of `min(31, floor(log2(1 + seconds)))`."""
    import tensorflow as tf

    bounds = [2.0**power - 1 for power in range(_END - _AGES - 1)]
    return _AGES + tf.raw_ops.Bucketize(input=tf.cast(seconds, tf.float64), boundaries=bounds)


@dataclass(frozen=True)
class Clock(Encoding):
    """Encodes a time as two fractional rows: its hour and its weekday."""

    size, fingerprint = _END, "clock"
    dtype, shape, fractional = "float32", (2,), True
    zero_rows = (MISSING_INDEX, _AGES)

    def record(self, outline: bool) -> dict[str, Any]:
        return {}  # There is nothing to learn.

    def encoder(self, lookup: Callable[..., Encode]) -> Encode:
        import tensorflow as tf

        def encode(times: Tensor) -> Tensor:
            seconds = in_seconds(times)
            days = seconds // 86_400
            hours = tf.cast(seconds - days * 86_400, tf.float32) / 3600
            weekdays = tf.cast(days + 3 - (days + 3) // 7 * 7, tf.float32)  # 1970 began on a Thursday.
            rows = tf.stack([_HOURS + hours, _WEEKDAYS + weekdays], axis=-1)
            return tf.where(tf.equal(times, MISSING_TIME)[..., None], float(MISSING_INDEX), rows)

        return encode

    @staticmethod
    def rows(encoded: Tensor, training: bool) -> tuple[Tensor, None]:
        from keras import ops

        return ops.transpose(encoded, (0, 2, 1)), None


@dataclass(frozen=True)
class Time(Column):
    """A point in time, embedded as its hour of the day plus its weekday, both in UTC.

    A table may hold datetimes, ISO text, or seconds or milliseconds since 1970. A request holds whole seconds
    or milliseconds, and -1 for a missing time. The date itself is not shown to the model, since every later
    one lies outside what it was trained on.

    Examples:
        >>> from keras_ctr import Schema
        >>> Schema({"timestamp": Time()}).summary().splitlines()[-1]
        'timestamp  time  hour and weekday'
    """

    kind, raw_dtype = "time", "int64"

    def first_encoding(self) -> Encoding:
        return Clock()

    def learner(self, name: str, columns: Columns, known: Encoding | None, label: str | None) -> None:
        return None

    def load_encoding(self, record: dict[str, Any]) -> Encoding:
        return Clock()

    def describe(self, encoding: Encoding) -> str:
        return "hour and weekday"

    def read(self, batch: Any, name: str, columns: Columns) -> dict[str, Any]:
        return {name: whole_seconds(batch.numbers(name))}

    def plain(self, batch: Any, name: str) -> np.ndarray:
        return batch.numbers(name)

    def distinct(self, cells: np.ndarray) -> np.ndarray:
        return cells

    def request(self, cells: np.ndarray) -> np.ndarray:
        return cells

    def shown(self, cells: np.ndarray) -> np.ndarray:
        return np.where(cells == MISSING_TIME, "", cells.astype("datetime64[s]").astype(str)).astype(object)[
            :, None
        ]

    def examples(self, encoding: Encoding) -> list[Any]:
        return [EXAMPLE_TIME, EXAMPLE_TIME + 45_000, EXAMPLE_TIME + 200_000, None]
