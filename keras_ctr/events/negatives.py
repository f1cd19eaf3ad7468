"""Negative sampling, for logs that record only what users did."""

import warnings
from collections.abc import Sequence
from itertools import islice
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from keras_ctr._common.checks import whole_number
from keras_ctr._common.messages import say
from keras_ctr.events.event_log import MISSING_CODE, EventLog
from keras_ctr.events.item_columns import Following
from keras_ctr.features.time_column import choose_time_column
from keras_ctr.tables import Source, Table, open_table

_ROWS_TO_FIND_ITEM_COLUMNS = 200_000
_VALUES_TO_COMPARE_LISTS = 8


def sample_negatives(
    rows: Table,
    *,
    user: str,
    item: str,
    item_columns: Sequence[str] | None = None,
    label: str = "clicked",
    ratio: int = 1,
    by: str = "uniform",
    seed: int | None = None,
    basket: str | None = None,
    time: str | Literal[False] | None = None,
) -> pd.DataFrame:
    """Follow each row with copies that hold an item which existed by then, and which its user never had.

    A negative keeps its positive's user, time, context and histories, so call `add_history` first.
    Draws are independent: two negatives of a row can hold the same item. Rows without an item, such as
    logins, are left out.

    Args:
        rows: A log of positives only. It is read into memory.
        user: The column of user ids.
        item: The column of item ids. Its values are the items to draw from.
        item_columns: The columns that describe the item, such as its category. A negative takes them
            from a random row of its own item. By default, those on which an item's rows mostly agree.
        label: The column to write: 1 for the given rows and 0 for the negatives.
        ratio: Negatives for each positive.
        by: `"uniform"`, or `"popularity"` to draw items in proportion to their rows in the log.
        seed: Makes the draw repeatable.
        basket: For a log with repeats, the column of times or orders. A negative then only avoids the items
            of its own basket, so it can be one that the user had before.
        time: The column of times. An item exists from its first row on. By default, the column that evidently
            holds the rows' times, if there is one. `False` draws from all the log's items.

    Returns:
        Each row followed by its negatives, with a new index.

    Examples:
        >>> sample_negatives({"user": ["a", "b"], "item": ["x", "y"]}, user="user", item="item")
          user item  clicked
        0    a    x        1
        1    a    y        0
        2    b    y        1
        3    b    x        0
    """
    whole_number("ratio", ratio)
    if by not in ("uniform", "popularity"):
        raise ValueError(f"Got by={by!r}. Pass 'uniform' or 'popularity'.")
    source = open_table(rows)
    log = EventLog(source)
    user, item = log.spelling(user), log.spelling(item)
    given = [item_columns] if isinstance(item_columns, str) else item_columns or ()
    described_by = list(map(log.spelling, given))
    if label in log.frame and not log.positives(label).all():
        raise ValueError(
            f"Column {label!r} already holds negatives, and sample_negatives is for logs of positives "
            "only. Train on the log as it is, or keep its positive rows first."
        )
    (users, _), items = log.users(user), log.codes(item)
    if not len(examples := np.flatnonzero(items != MISSING_CODE)):
        raise ValueError(f"Column {item!r} is empty in every row, so there is no negative to draw.")
    clock = None if time is False else _time_column(source, time, [user, item, label, *described_by])
    if item_columns is None:
        keys = [user, item, label, *map(log.spelling, filter(None, (clock, basket)))]
        described_by = _find_item_columns(log.frame.drop(columns=keys, errors="ignore"), items, users)
    if basket is not None:
        users = pd.MultiIndex.from_arrays([users, log.codes(basket)]).factorize()[0]
    users, items = users[examples], items[examples]
    times = np.zeros(len(examples)) if clock is None else _times(source, clock)[examples]

    popularity, arrivals = np.bincount(items), pd.Series(times).groupby(items).min().to_numpy()
    weights = popularity if by == "popularity" else np.ones_like(popularity)
    unseen = UnseenItems(users, items, weights, arrivals)
    _check_choice(unseen.weight(users, np.full(len(users), np.inf)) > 0, item)

    copies = 1 + ratio * (unseen.weight(users, times) > 0)
    positive_row = np.repeat(np.arange(len(users)), copies)
    is_negative = np.ones(len(positive_row), bool)
    is_negative[np.cumsum(copies) - copies] = False
    item_row, followed, rng = positive_row.copy(), positive_row[is_negative], np.random.default_rng(seed)
    drawn = unseen.draw(users[followed], times[followed], rng.random(len(followed)))
    item_row[is_negative] = _random_rows_of(drawn, items, rng)

    result = log.frame.take(examples[positive_row]).reset_index(drop=True)
    for column in (item, *described_by):
        result[column] = log.frame[column].take(examples[item_row]).reset_index(drop=True)
    keeps_type = label in result and pd.api.types.is_numeric_dtype(result[label])
    result[label] = pd.Series(~is_negative).astype(result[label].dtype if keeps_type else "int64")
    return result


def _time_column(source: Source, time: str | None, others: list[str]) -> str | None:
    if time is not None:
        return source.spelled(time)
    try:
        return choose_time_column(source, None, None, others)
    except ValueError as error:
        raise ValueError(
            f"{str(error).splitlines()[0]}\nName that one with time=, so that a negative is an item that "
            "existed by then. If none does, pass time=False."
        ) from None


def _times(source: Source, column: str) -> np.ndarray:
    """A row without a time counts as the latest."""
    times = np.concatenate([batch.numbers(column) for batch in source.batches([column])])
    return np.where(np.isnan(times), np.inf, times)


def _find_item_columns(others: pd.DataFrame, items: np.ndarray, users: np.ndarray) -> list[str]:
    def comparable(cell: Any) -> Any:
        return str(list(islice(cell, _VALUES_TO_COMPARE_LISTS))) if is_list_like(cell) else cell

    first = slice(_ROWS_TO_FIND_ITEM_COLUMNS)
    columns = {
        name: (cells.map(comparable) if cells.dtype.kind == "O" else cells).to_numpy()
        for name, cells in others.iloc[first].items()
    }
    if found := Following(items[first], users[first]).of_item(columns):
        say(f"Negatives take {', '.join(map(str, found))} from their own item. item_columns= changes that.")
    return found


class UnseenItems:
    """Draws by weight among the items that exist at a time and that a user never had, with no retries.

    The items lie end to end on a line, in the order of their arrival and each as long as its weight. A draw
    picks a point on the line with the user's own items cut out, then adds the lengths that were cut out
    before that point.

    Args:
        users: The user of each event.
        items: The item of each event.
        weights: For each item, a whole number, which may be 0.
        arrivals: For each item, the time from which it exists.
    """

    def __init__(
        self, users: np.ndarray, items: np.ndarray, weights: np.ndarray, arrivals: np.ndarray
    ) -> None:
        self._order = np.argsort(arrivals, kind="stable")
        self._arrivals, weights = arrivals[self._order], weights[self._order]
        self._item_starts = np.append(0, np.cumsum(weights))
        # Gives each user a range of their own in one sorted array.
        self._stride = max(weights.sum(), len(weights)) + 1
        known = items != MISSING_CODE
        self._had = np.unique(users[known] * self._stride + np.argsort(self._order)[items[known]])
        user, place = np.divmod(self._had, self._stride)
        self._cut_before = np.append(0, np.cumsum(weights[place]))
        own_cuts = self._cut_before[1:] - self._cuts(user, 0)
        self._cut_points = user * self._stride + self._item_starts[place + 1] - own_cuts

    def weight(self, users: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The total weight of the items that each user can be given at that time."""
        arrived = np.searchsorted(self._arrivals, times, side="right")
        return self._item_starts[arrived] - self._cuts(users, arrived) + self._cuts(users, 0)

    def draw(self, users: np.ndarray, times: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """An item for each of the `shares`, which are random numbers from 0 up to 1."""
        point = (shares * self.weight(users, times)).astype(np.int64)
        cuts_passed = np.searchsorted(self._cut_points, users * self._stride + point, side="right")
        point += self._cut_before[cuts_passed] - self._cuts(users, 0)
        return self._order[np.searchsorted(self._item_starts[1:], point, side="right")]

    def _cuts(self, users: np.ndarray, places: np.ndarray | int) -> np.ndarray:
        """The length that is cut out before a place on a user's line, with all earlier users' cuts."""
        return self._cut_before[np.searchsorted(self._had, users * self._stride + places)]


def _random_rows_of(drawn: np.ndarray, items: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    by_item = np.argsort(items, kind="stable")
    bounds = np.searchsorted(items[by_item], np.arange(items.max() + 2))
    return by_item[rng.integers(bounds[drawn], bounds[drawn + 1])]


def _check_choice(has_choice: np.ndarray, item: str) -> None:
    if not has_choice.any():
        raise ValueError(
            f"Every user has had every value of {item!r}, so there is no negative to draw. "
            "Check that `user` and `item` name the right columns."
        )
    if not has_choice.all():
        warnings.warn(
            f"{(~has_choice).sum():,} rows get no negatives: their users have had every value of {item!r}.",
            stacklevel=3,
        )
