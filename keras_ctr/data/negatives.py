"""Negative sampling, for logs that record only what users did."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from keras_ctr._common.checks import whole_number
from keras_ctr.data.event_log import MISSING_CODE, EventLog
from keras_ctr.data.item_columns import Following
from keras_ctr.tables import Table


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
) -> pd.DataFrame:
    """Follow each row with copies that hold an item which its user never had.

    A negative keeps its positive's user, time, context and histories, so call `add_history` first.
    Draws are independent: two negatives of a row can hold the same item.

    Args:
        rows: A log of positives only. It is read into memory.
        user: The column of user ids.
        item: The column of item ids. Its values are the items to draw from.
        item_columns: The columns that describe the item, such as its category. A negative takes them
            from a random row of its own item. If this is left out, columns that seem to describe the
            item draw a warning, since a mismatched value would give the label away.
        label: The column to write: 1 for the given rows and 0 for the negatives.
        ratio: Negatives for each positive.
        by: `"uniform"`, or `"popularity"` to draw items in proportion to their rows in the log.
        seed: Makes the draw repeatable.
        basket: For a log with repeats, the column of times or orders. A negative then only avoids the items
            of its own basket, so it can be one that the user had before.

    Returns:
        Each row followed by its negatives, with a new index.

    Example:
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
    log = EventLog(rows)
    user, item = log.spelling(user), log.spelling(item)
    described_by = [item_columns] if isinstance(item_columns, str) else item_columns or ()
    replaced = [item, *map(log.spelling, described_by)]
    if label in log.frame and not log.positives(label).all():
        raise ValueError(
            f"Column {label!r} already holds negatives, and sample_negatives is for logs of positives "
            "only. Train on the log as it is, or keep its positive rows first."
        )
    (users, _), items = log.users(user), log.codes(item)
    others = log.frame.drop(columns=[user, item])
    if item_columns is None and (missed := Following(items, users).of_item(_comparable(others))):
        warnings.warn(
            f"Each {item!r} mostly has one value of {missed}, but negatives keep those of their positive, "
            f"which gives the label away. Pass item_columns={missed}, or item_columns=[] to keep them.",
            stacklevel=2,
        )

    if basket is not None:
        users = pd.MultiIndex.from_arrays([users, log.codes(basket)]).factorize()[0]
    rng = np.random.default_rng(seed)
    popularity = np.bincount(items[items != MISSING_CODE])
    unseen = UnseenItems(users, items, popularity if by == "popularity" else np.ones_like(popularity))
    has_choice = unseen.total_weight[users] > 0
    _check_choice(has_choice, item)

    copies = 1 + ratio * has_choice
    positive_row = np.repeat(np.arange(len(users)), copies)
    is_negative = np.ones(len(positive_row), bool)
    is_negative[np.cumsum(copies) - copies] = False
    item_row = positive_row.copy()
    drawn = unseen.draw(users[positive_row[is_negative]], rng)
    item_row[is_negative] = _random_rows_of(drawn, items, rng)

    result = log.frame.take(positive_row).reset_index(drop=True)
    for column in replaced:
        result[column] = log.frame[column].take(item_row).reset_index(drop=True)
    keeps_type = label in result and pd.api.types.is_numeric_dtype(result[label])
    result[label] = pd.Series(~is_negative).astype(result[label].dtype if keeps_type else "int64")
    return result


def _comparable(frame: pd.DataFrame) -> dict[str, np.ndarray]:
    """The columns but those whose cells are sequences, as in a history."""
    return {name: cells.to_numpy() for name, cells in frame.items() if not is_list_like(cells.iloc[0])}


class UnseenItems:
    """Draws by weight among the items that a user never had, exactly and with no retries.

    The items lie end to end on a line, each as long as its weight. A draw picks a point on the line
    with the user's own items cut out, then adds the lengths that were cut out before that point.
    """

    def __init__(self, users: np.ndarray, items: np.ndarray, weights: np.ndarray) -> None:
        self._item_ends = np.cumsum(weights)
        # Gives each user a stretch of their own in one sorted array. A weight may be 0.
        self._stride = max(weights.sum(), len(weights)) + 1
        known = items != MISSING_CODE
        user, item = np.divmod(np.unique(users[known] * self._stride + items[known]), self._stride)
        self._cut_before = np.append(0, np.cumsum(weights[item]))
        self._cut_before_user = self._cut_before[np.searchsorted(user, np.arange(users.max() + 2))]
        self.total_weight = weights.sum() - np.diff(self._cut_before_user)
        own_cuts = self._cut_before[1:] - self._cut_before_user[user]
        self._cut_points = user * self._stride + self._item_ends[item] - own_cuts

    def draw(self, users: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        point = rng.integers(self.total_weight[users])
        cuts_passed = np.searchsorted(self._cut_points, users * self._stride + point, side="right")
        point += self._cut_before[cuts_passed] - self._cut_before_user[users]
        return np.searchsorted(self._item_ends, point, side="right")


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
