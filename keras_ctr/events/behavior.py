"""Checks that a log of behavior is about the same users as the rows, and on the same clock."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from keras_ctr._common.messages import option
from keras_ctr.events.staging import EARLIER
from keras_ctr.events.timeline import Timeline, UserBlock
from keras_ctr.tables import Source

_MANY_USERS = 10  # Fewer may all be new.
_SECOND, _MINUTE = 10**9, 60 * 10**9
_YEAR = 365 * 1440 * _MINUTE
_FIRST_DATE = 9 * 10**6 * _SECOND  # Below this, times are a plain counter.
_RESOLUTIONS = (86_400_000, 3_600_000, 60_000, 1000, 1)  # in milliseconds
_TIMES_TO_TELL = 10  # Fewer may be round by chance.
_UNIT_FACTOR = 100

# Zones lie whole quarters of an hour apart.
_SHIFTS = np.arange(-14 * 4, 14 * 4 + 1) * 15 * _MINUTE
_NEAR = 2 * _MINUTE
_ROWS_TO_ALIGN, _FEWEST_ALIGNED, _CLEARLY_MORE = 5_000, 20, 3


def check_columns(behavior: Source, roles: Mapping[str, str | None]) -> None:
    for role, name in roles.items():
        if name and not behavior.has(name):
            raise ValueError(
                f"The {role} column {name!r} is missing from {behavior.name}, whose columns are "
                f"{', '.join(behavior.columns[:30])}.\nGive it the same name in both tables."
            )


def resolution_of(behavior: Source, time: str) -> int:
    """The milliseconds to which a log has rounded its times."""
    times = np.unique(next(behavior.batches([time])).times(time))
    if times[-1] < _FIRST_DATE:
        return 1000
    allowed = (
        _RESOLUTIONS if len(times) >= _TIMES_TO_TELL or not (times % (1440 * _MINUTE)).any() else (1000, 1)
    )
    return next((unit for unit in allowed if not (times % (unit * 10**6)).any()), 1)


@dataclass
class _Side:
    """The users and the span of the rows, or of the events."""

    users: int = 0
    examples: list[str] = field(default_factory=list)
    first: int = np.iinfo(np.int64).max
    last: int = np.iinfo(np.int64).min

    def add(self, block: UserBlock, rows: np.ndarray) -> np.ndarray:
        users = np.unique(block.user_start[rows])
        if len(users):
            self.users += len(users)
            self.examples = self.examples or block.users.text().take(users[:3]).to_pylist()
            self.first = min(self.first, int(block.times[rows].min()))
            self.last = max(self.last, int(block.times[rows].max()))
        return users

    def __str__(self) -> str:
        if self.last < _FIRST_DATE:
            return f"from {self.first // _SECOND:,} to {self.last // _SECOND:,}"
        return "from {} to {}".format(
            *np.array([self.first, self.last], "datetime64[ns]").astype("datetime64[s]")
        )


def check_behavior(timeline: Timeline, name: str, training: bool, new_users: bool = False) -> float:
    """Refuses a log that fits none of the rows, and returns the share of rows that have an earlier event.

    Rows to be scored may all be `new_users`, or come before all of their users' events.
    """
    recipe, ours, theirs = timeline.recipe, _Side(), _Side()
    shared = rows = informed = tried = 0
    aligned = np.zeros(len(_SHIFTS), int)
    for block in timeline.blocks():
        is_row = block.logs != EARLIER
        known, events = np.flatnonzero(is_row & ~block.anonymous), np.flatnonzero(~is_row & ~block.remembered)
        shared += len(np.intersect1d(ours.add(block, known), theirs.add(block, events), assume_unique=True))
        starts, stops = block.window(known, 1)
        rows, informed = rows + int(is_row.sum()), informed + int(np.sum(stops > starts))
        if tried < _ROWS_TO_ALIGN and len(events):
            baskets = np.unique(block.basket_start[known])[:_ROWS_TO_ALIGN]
            aligned, tried = aligned + _aligned(block, baskets, events), tried + len(baskets)
    if not shared and (training or (not new_users and min(ours.users, theirs.users) >= _MANY_USERS)):
        way_out = "" if training else f" If all are new, name the column in {option('allow_unknown')}."
        raise ValueError(
            f"No {recipe.user!r} of {name} ({', '.join(map(repr, theirs.examples))}) is in {timeline.name} "
            f"({', '.join(map(repr, ours.examples))}), so no row gets an event.\nWrite the ids alike in "
            f"both.{way_out}"
        )
    if hours := _shift_in_hours(aligned) if ours.last >= _FIRST_DATE else 0:
        raise ValueError(
            f"The times of {name} seem to be in another time zone: users act {abs(hours):g} hour(s) "
            f"{'after' if hours > 0 else 'before'} their rows of {timeline.name}, and hardly at the same "
            f"time.\nWrite {recipe.time!r} in the same zone in both, or with its offset from UTC."
        )
    if shared and (_other_unit(ours, theirs, training) or (training and not informed)):
        raise ValueError(
            f"The times of {name} run {theirs}, and those of {timeline.name} {ours}, so the events "
            f"{'seem to be in another unit' if informed else 'come too late for every row'}.\nWrite "
            f"{recipe.time!r} in the same unit and time zone in both."
        )
    return informed / rows


def _other_unit(ours: _Side, theirs: _Side, training: bool) -> bool:
    if min(ours.last, theirs.last) >= _FIRST_DATE:
        return training and theirs.last < ours.first - _YEAR
    if max(ours.last, theirs.last) >= _FIRST_DATE:
        return abs(ours.first - theirs.first) > _YEAR
    return training and max(ours.last, theirs.last) > _UNIT_FACTOR * min(ours.last, theirs.last)


def _aligned(block: UserBlock, rows: np.ndarray, events: np.ndarray) -> np.ndarray:
    """For each shift, how many of the rows have an event of their user near their time plus that shift."""
    seconds = (block.times // _SECOND).clip(0, 2**34)
    keys = (block.user_start << 35) + seconds
    wanted = keys[rows, None] + _SHIFTS // _SECOND
    low, high = (np.searchsorted(keys[events], wanted + side * _NEAR // _SECOND) for side in (-1, 1))
    return np.sum(high > low, axis=0)


def _shift_in_hours(aligned: np.ndarray) -> float:
    """A shift of an hour or more at which far more rows meet an event than at any that is not beside it."""
    best = int(aligned.argmax())
    others = aligned[np.abs(np.arange(len(aligned)) - best) > 1]
    is_clear = aligned[best] >= max(_FEWEST_ALIGNED, _CLEARLY_MORE * others.max())
    hours = _SHIFTS[best] / (60 * _MINUTE)
    return float(hours) if is_clear and abs(hours) >= 1 else 0.0
