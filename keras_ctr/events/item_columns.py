"""Tells from the data which columns belong to the item, and which a sampled negative must not copy."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from keras_ctr.events.event_log import MISSING_CODE

_ENOUGH_PAIRS = 30  # Among fewer, a column may follow the item by chance.
_MOSTLY, _NOTICEABLY = 0.5, 0.3
_ALIKE_IN_A_BASKET = 0.9


class Following:
    """How far columns follow the item, in a sample of a log. Each argument has an entry for each row.

    Rows without an item, such as logins, are passed over.
    """

    def __init__(
        self, items: np.ndarray, users: np.ndarray | None = None, times: np.ndarray | None = None
    ) -> None:
        self._rows = rows = np.flatnonzero(items != MISSING_CODE)
        items, users = items[rows], rows if users is None else users[rows]
        times = None if times is None else times[rows]
        self._same_item, self._same_user = _pairs(items, users), _pairs(users, items)
        self._baskets = None if times is None else pd.MultiIndex.from_arrays([users, times]).factorize()[0]
        self._same_basket = _pairs(users[:0] if self._baskets is None else self._baskets, items)
        self._items = items

    def of_item(self, columns: Mapping[str, np.ndarray], least: float = _MOSTLY) -> list[str]:
        """The columns on which two users' rows of an item agree, and more than one user's rows do."""
        return [
            name
            for name, values in self._with_item(columns)
            if _agreement(values, self._same_item) >= max(least, _agreement(values, self._same_user) + 0.01)
            or self._is_fixed(values)
        ]

    def partly_of_item(self, columns: Mapping[str, np.ndarray]) -> list[str]:
        """The columns whose mismatch with the item would tell a negative that copied them from a real row."""
        return self.of_item(columns, _NOTICEABLY)

    def of_line(self, columns: Mapping[str, np.ndarray]) -> list[str]:
        """The columns that differ within a basket, as a quantity does, or that number the baskets."""
        first, second = self._same_basket
        if len(first) < _ENOUGH_PAIRS:
            return []
        found = []
        for name, values in self._with_item(columns):
            codes = pd.factorize(values, use_na_sentinel=False)[0]
            baskets_with_it = len(pd.MultiIndex.from_arrays([codes, self._baskets]).unique())
            differs = np.mean(codes[first] == codes[second]) < _ALIKE_IN_A_BASKET
            found += [name] if differs or codes.max() + 1 > _ALIKE_IN_A_BASKET * baskets_with_it else []
        return found

    def _with_item(self, columns: Mapping[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
        return ((name, values[self._rows]) for name, values in columns.items())

    def _is_fixed(self, values: np.ndarray) -> bool:
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        _, first_row, number = np.unique(self._items, return_index=True, return_inverse=True)
        enough = len(codes) - len(first_row) >= _ENOUGH_PAIRS
        return bool(enough and codes.max() and (codes == codes[first_row][number]).all())


def _pairs(same: np.ndarray, different: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Random pairs of rows that agree in one key and not in the other."""
    order = np.random.default_rng(0).permutation(len(same))
    order = order[np.argsort(same[order], kind="stable")]
    first, second = order[:-1], order[1:]
    kept = (same[first] == same[second]) & (different[first] != different[second])
    return first[kept], second[kept]


def _agreement(values: np.ndarray, pairs: tuple[np.ndarray, np.ndarray]) -> float:
    """Cohen's kappa of the pairs' values, or for numbers the correlation of their ranks if that is higher."""
    first, second = pairs
    codes = pd.factorize(values, use_na_sentinel=False)[0]
    if len(first) < _ENOUGH_PAIRS or not codes.max():
        return 0.0
    chance = np.sum((np.bincount(codes) / len(codes)) ** 2)
    kappa = (np.mean(codes[first] == codes[second]) - chance) / (1 - chance)
    if values.dtype.kind != "f":
        return float(kappa)
    ranks = pd.Series(values).rank(na_option="bottom").to_numpy()
    return float(max(kappa, 1 - np.mean((ranks[first] - ranks[second]) ** 2) / (2 * ranks.var())))
