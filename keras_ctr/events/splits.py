"""Splits of an event log that keep the future out of training."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from keras_ctr.events.event_log import EventLog
from keras_ctr.tables import Table


def split_by_time(
    rows: Table, *, time: str, fractions: Sequence[float] = (0.8, 0.1, 0.1)
) -> tuple[pd.DataFrame, ...]:
    """Cut a log into consecutive periods: by default training, validation and test.

    Rows with the same time stay together, so each cut moves to the nearest change of time that
    leaves no part empty.

    Args:
        rows: The log, in any order. It is read into memory.
        time: The column of times: datetimes, ISO text or numbers.
        fractions: The share of the rows in each period, earliest first.

    Returns:
        A DataFrame for each fraction. Rows keep their order and index.

    Examples:
        >>> [len(part) for part in split_by_time({"time": range(20)}, time="time")]
        [16, 2, 2]
    """
    shares = np.asarray(fractions, float)
    if shares.ndim != 1 or not (shares > 0).all() or not np.isclose(shares.sum(), 1):
        raise ValueError(f"Got fractions={fractions!r}. Pass positive shares that add up to 1.")
    log = EventLog(rows)
    period = periods(log.times(time), shares, time)
    return tuple(log.frame.take(np.flatnonzero(period == n)) for n in range(len(shares)))


def periods(times: np.ndarray, shares: Sequence[float] | np.ndarray, column: str) -> np.ndarray:
    """The number of each time's period."""
    ordered = np.sort(times)
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
    if len(starts) < len(shares):
        raise ValueError(
            f"Column {column!r} holds {len(starts)} distinct time(s), too few for {len(shares)} periods. "
            "Pass a finer time column, or split the rows at random."
        )
    period, cut = np.zeros(len(times), np.uint8), 0
    for done, share in enumerate(np.cumsum(shares)[:-1], start=1):
        nearest = int(np.abs(starts - share * len(times)).argmin())
        cut = min(max(nearest, cut + 1), len(starts) - (len(shares) - done))
        period += times >= ordered[starts[cut]]
    return period


def split_last(rows: Table, *, user: str, time: str) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Hold out each user's last event for test, and the one before it for validation.

    A user's rows at one time count as one event, so a positive stays with its sampled negatives.
    A user with one event appears only in test. Rows with no user go to training.

    Args:
        rows: The log, in any order. It is read into memory.
        user: The column of user ids.
        time: The column of times: datetimes, ISO text or numbers.

    Returns:
        The training, validation and test rows. Rows keep their order and index.

    Examples:
        >>> log = {"user": ["a"] * 4, "time": [4, 3, 2, 1]}
        >>> [part["time"].tolist() for part in split_last(log, user="user", time="time")]
        [[2, 1], [3], [4]]
    """
    log = EventLog(rows)
    ordered = log.sort(user, time)
    later = ordered.in_row_order(np.where(ordered.anonymous, 2, ordered.events.later_baskets()))
    parts = later >= 2, later == 1, later == 0
    return tuple(log.frame.take(np.flatnonzero(chosen)) for chosen in parts)
