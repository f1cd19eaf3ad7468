"""Finds the combinations of columns whose rates tell most about the label, beyond the columns alone.

A small linear model is fitted to each column's rate and count, taken from other folds as training will see
them. A combination's gain is the fall in that model's loss that a score test predicts for adding its own.
"""

import itertools
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from keras_ctr.features.dependence import are_lists
from keras_ctr.features.keys import FOLDS
from keras_ctr.features.knots import quantile_knots
from keras_ctr.tables.ahead import map_ahead

MOST_GROUPS = 16
_MOST_IN_MODEL, _MOST_TO_COMBINE = 32, 16  # columns
_MOST_FITTED = 80_000  # rows that the model is fitted to. All are counted.
_ROUNDS = 3
_KEPT = 24  # groups that are tried again in the next round
_LEAST_SHARE_OF_LOSS = 1e-3
_LEAST_GAIN = 10.0  # in nats. Noise gives up to 3, since each pair of rows is counted from both sides.
_BALANCED = 3.0  # standard errors
_BINS = 16

Group = tuple[str, ...]


def out_of_fold(
    keys: np.ndarray, labels: np.ndarray, folds: np.ndarray, rows: slice = slice(None)
) -> tuple[np.ndarray, np.ndarray]:
    """For each of `rows`, the count and the smoothed mean label of its key in the other folds."""
    cells = keys * FOLDS + folds
    counts, sums = (
        (np.bincount(keys, values)[keys[rows]] - np.bincount(cells, values)[cells[rows]]).astype(np.float32)
        for values in (None, labels)
    )
    return counts, (sums + 2 * float(labels.mean())) / (counts + 2)


def quantile_bins(numbers: np.ndarray) -> np.ndarray:
    """Missing numbers have a bin of their own."""
    present = numbers[~np.isnan(numbers)]
    return np.searchsorted([*(quantile_knots(present, _BINS) if len(present) else ()), np.inf], numbers)


class ForwardSelection:
    """Adds groups of columns to a linear model one at a time, by how much each lowers its loss.

    Args:
        codes: For each column, its values numbered from 0. A number's are its quantile bins.
        labels: Zeros and ones, or any numbers. They must not all be equal.
        folds: Each row's fold.
    """

    def __init__(self, codes: Mapping[str, np.ndarray], labels: np.ndarray, folds: np.ndarray) -> None:
        self._codes, self._folds = dict(codes), folds
        self._binary = bool(np.isin(labels, (0, 1)).all())
        self._labels = labels if self._binary else (labels - labels.mean()) / labels.std()
        self._fitted_rows = slice(None, None, -(-len(labels) // _MOST_FITTED))
        self._inputs = np.ones((1, len(labels[self._fitted_rows])), np.float32)
        self._weights = np.array([logit(labels.mean()) if self._binary else 0.0])
        self._add([])
        self.columns = [name for (name,) in self._best_first([(name,) for name in codes])]

    def choose(self, exact: Mapping[str, np.ndarray]) -> list[Group]:
        """Pairs of categories, triples that extend a chosen pair, and numbers taken by their exact value.

        Args:
            exact: For each number among the columns, its distinct values numbered from 0.
        """
        self._add(self._unbalanced([(name,) for name in self.columns[:_MOST_IN_MODEL]]))
        self._codes.update(exact)
        categories = [name for name in self.columns if name not in exact][:_MOST_TO_COMBINE]
        waiting: list[Group] = [(name,) for name in self.columns[:_MOST_IN_MODEL] if name in exact]
        waiting += itertools.combinations(categories, 2)
        chosen: list[Group] = []
        for done in range(1, _ROUNDS + 1):
            waiting = self._best_first(self._unbalanced(waiting))
            for group in waiting[:MOST_GROUPS]:
                has_room = len(chosen) < done * MOST_GROUPS // _ROUNDS
                # As in control of the false discovery rate, each find makes the next more credible.
                least = _LEAST_GAIN - np.log1p(len(chosen))
                if has_room and self._gain(group) > max(least, _LEAST_SHARE_OF_LOSS * self._loss):
                    self._add([group])
                    chosen.append(group)
            pairs = [group for group in chosen if len(group) == 2][:3]
            triples = (
                tuple(n for n in categories if n in (*pair, third)) for pair in pairs for third in categories
            )
            waiting = [group for group in dict.fromkeys([*waiting[:_KEPT], *triples]) if group not in chosen]
        return chosen

    def counts_and_rates(self, group: Group, rows: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """What a `Rate` of these columns would give each row in training."""
        return out_of_fold(self.keys(group), self._labels, self._folds, rows)

    def keys(self, group: Group) -> np.ndarray:
        keys = self._codes[group[0]]
        for name in group[1:]:
            keys = keys * (self._codes[name].max() + 1) + self._codes[name]
            keys = pd.factorize(keys)[0] if keys.max() > len(keys) else keys
        return keys

    def is_balanced(self, group: Group) -> bool:
        """Whether one row's click makes another's less likely, as in a list that was kept for its one click.

        Such a rate tells a row's label by the labels of the rest of its list, which a fresh row never has.
        """
        return are_lists(self.keys(group), self._labels, _BALANCED)

    def _unbalanced(self, groups: list[Group]) -> list[Group]:
        balanced = map_ahead(self.is_balanced, groups)
        return [group for group, is_balanced in zip(groups, balanced, strict=True) if not is_balanced]

    def _best_first(self, groups: list[Group]) -> list[Group]:
        gains = dict(zip(groups, map_ahead(self._gain, groups), strict=True))
        return sorted(groups, key=lambda group: -gains[group])

    def _terms(self, group: Group) -> np.ndarray:
        counts, rates = self.counts_and_rates(group, self._fitted_rows)
        rates = logit(rates.clip(1e-6, 1 - 1e-6)) if self._binary else rates
        terms = np.stack([rates, np.log1p(counts), rates * np.log1p(counts)])
        return (terms - terms.mean(axis=1, keepdims=True)) / (terms.std(axis=1, keepdims=True) + 1e-3)

    def _gain(self, group: Group) -> float:
        terms = self._terms(group)
        weighted = terms * self._curvature
        shared = weighted @ self._inputs.T
        curvature = weighted @ terms.T - shared @ self._inverse @ shared.T + np.eye(len(terms))
        slope = terms @ self._residuals - shared @ self._step
        return float(slope @ np.linalg.solve(curvature, slope) / 2)

    def _add(self, groups: Iterable[Group]) -> None:
        """Gives the model more inputs, and refits it with Newton's method."""
        self._inputs = np.concatenate([self._inputs, *map_ahead(self._terms, groups)])
        self._weights = np.pad(self._weights, (0, len(self._inputs) - len(self._weights)))
        labels = self._labels[self._fitted_rows]
        for _ in range(12):
            scores = self._weights.astype(np.float32) @ self._inputs
            if self._binary:
                means = expit(scores)
                residuals, curvature = labels - means, means * (1 - means)
                self._loss = float(np.sum(np.logaddexp(0, scores) - labels * scores))
            else:
                variance = np.mean((labels - scores) ** 2) + 1e-6
                residuals, curvature = (labels - scores) / variance, np.full_like(scores, 1 / variance)
                self._loss = len(scores) / 2
            self._residuals, self._curvature = residuals.astype(np.float32), curvature.astype(np.float32)
            rooted = self._inputs * np.sqrt(self._curvature)
            self._inverse = np.linalg.inv(rooted @ rooted.T + np.eye(len(rooted)))
            slope = self._inputs @ self._residuals - self._weights
            self._step = self._inverse @ slope
            if slope @ self._step < 1:
                return
            change = np.abs(self._step.astype(np.float32) @ self._inputs)
            self._weights += self._step / max(1, np.quantile(change, 0.99) / 3)
