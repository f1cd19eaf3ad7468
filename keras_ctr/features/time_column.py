"""Finds the column that says when each row of a table happened."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np

from keras_ctr._common.messages import option
from keras_ctr.features.amounts import named_as_code, words_of
from keras_ctr.tables import Batch, Source
from keras_ctr.tables.times import EPOCH_SECONDS, holds_times

_FIRST_ROWS = 1_000
_FEWEST_TIMES = 3  # one for each of training, validation and test
_MOST_MISSING = 0.05
_WORDS_FOR_A_DATE = {"timestamp", "ts", "date", "datetime"}
_WORDS_FOR_TIME = _WORDS_FOR_A_DATE | {"time", "at", "dt", "ds", "hour", "day", "week", "month"}
# Such a date describes a user or an item, and says nothing of when the row happened.
_WORDS_FOR_A_FACT = {
    *("birth", "birthday", "birthdate", "born", "dob", "signup", "sign", "registered", "registration"),
    *("join", "joined", "since", "first", "last", "previous", "hire", "hired", "member", "account"),
    *("release", "released", "launch", "launched", "publish", "published", "listed", "updated", "modified"),
    *("expiry", "expires", "expiration", "until", "due", "end", "valid"),
    *("user", "customer", "item", "product"),
}


def choose_time_column(
    source: Source,
    time: str | None,
    split: str | None,
    others: Collection[str],
    excluded: Collection[str] = (),
) -> str | None:
    """The column that the user named, or else the one that evidently says when the rows happened, if any.

    Args:
        source: The table.
        time: The user's choice of a column.
        split: The user's choice of a split. With "random", no column is looked for.
        others: Columns that have another role, such as the label.
        excluded: Columns that the model does not read. They count only if no other is a candidate.
    """
    if split not in (None, "random", "time", "last"):
        raise ValueError(f"Got split={split!r}. Pass 'random', 'time' or 'last'.")
    if time is not None or split == "random":
        return time and source.spelled(time)
    candidates = _candidates(source, [name for name in source.columns if name not in others])
    candidates = {name: times for name, times in candidates.items() if name not in excluded} or candidates
    if not candidates:
        return None
    finest = max(candidates, key=lambda name: len(np.unique(candidates[name])))
    if not all(_rounds(times, candidates[finest]) for times in candidates.values()):
        raise ValueError(
            f"Columns {', '.join(map(repr, candidates))} of {source.name} all hold times, and any could say "
            f"when a row happened.\nName that one with {option('time')}, so that the latest rows are held "
            f"out. If none does, pass {option('split', 'random')}."
        )
    return finest


def _candidates(source: Source, names: list[str]) -> dict[str, np.ndarray]:
    """The columns of times that the rows are sorted by, or if there is none, those that may date a row."""
    first = next(source.batches(rows=_FIRST_ROWS))
    found = {}
    for name in names:
        with suppress(ValueError):  # If the model reads the column, that reports the cell.
            if (times := _read_times(source, first, name)) is not None:
                found[name] = times
    in_order = {name: times for name, times in found.items() if _is_sorted(times[~np.isnan(times)])}
    return in_order or {name: times for name, times in found.items() if _may_date_a_row(first, name)}


def _read_times(source: Source, first: Batch, name: str) -> np.ndarray | None:
    """The whole column, if it may hold times and has enough of them to split the rows by."""
    are_dates = holds_times(first.arrow(name))
    if not are_dates and (named_as_code(name) or not (_named_as_time(name) or _are_epoch_times(first, name))):
        return None
    times = np.concatenate([batch.numbers(name) for batch in source.batches([name])])
    known = times[~np.isnan(times)]
    if len(known) < (1 - _MOST_MISSING) * len(times) or len(np.unique(known)) < _FEWEST_TIMES:
        return None
    has_placeholder = are_dates and known.max() > EPOCH_SECONDS[1]  # such as 9999-12-31
    return None if has_placeholder else times


def _may_date_a_row(first: Batch, name: str) -> bool:
    """An hour or a time in seconds may as well be a time of day or a duration, so those do not count."""
    words = set(words_of(name))
    if words & _WORDS_FOR_A_FACT:
        return False
    if holds_times(first.arrow(name)) or words_of(name)[-1] in _WORDS_FOR_A_DATE:
        return True
    return _named_as_time(name) and _are_epoch_times(first, name)


def _named_as_time(name: str) -> bool:
    return not _WORDS_FOR_TIME.isdisjoint(words_of(name))


def _is_sorted(times: np.ndarray) -> bool:
    return bool((np.diff(times) >= 0).all() or (np.diff(times) <= 0).all())


def _are_epoch_times(batch: Batch, name: str) -> bool:
    """Whether numbers lie among the seconds, milliseconds or finer units of our own years."""
    numbers = batch.numbers(name)
    numbers = numbers[~np.isnan(numbers)]
    first, last = EPOCH_SECONDS
    return len(numbers) > 0 and any(
        np.all((numbers > first * unit) & (numbers < last * unit)) for unit in (1, 1e3, 1e6, 1e9)
    )


def _rounds(coarse: np.ndarray, fine: np.ndarray) -> bool:
    """Whether one column is the other, or its day or the like, so that it matters not which is chosen."""
    order = np.argsort(fine, kind="stable")
    steps, fine_steps = np.diff(coarse[order]), np.diff(fine[order])
    follows = not np.any((steps < 0) | ((steps > 0) & (fine_steps == 0)))
    return follows and bool(np.sum(steps > 0) < np.sum(fine_steps > 0) or np.array_equal(coarse, fine, True))
