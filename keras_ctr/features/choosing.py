"""Chooses knots and rates for a table from its training rows, and names columns that give the label away."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from threadpoolctl import threadpool_limits

from keras_ctr.features.columns import MAX_COLUMNS, Column, Numeric, Rate, Time
from keras_ctr.features.keys import fold_columns
from keras_ctr.features.knots import quantile_knots
from keras_ctr.features.reading import read_cells, rows_per_batch
from keras_ctr.features.screening import Screen
from keras_ctr.tables import Source
from keras_ctr.tables.source import unused_name

KNOTS = 16
_SAMPLE_ROWS, _SAMPLE_CELLS = 250_000, 10_000_000
_FEWEST_ROWS = 200
_FEW_VALUES = 30  # A column with no more learns each value's rate in its own embedding.
_MOST_RATED_COLUMNS = 24
_MAX_KEYS = 500_000
_TOO_GOOD = 0.98


def with_knots(kinds: Mapping[str, Column], given: Collection[str]) -> dict[str, Column]:
    return {
        name: Numeric(knots=KNOTS) if kind == Numeric() and name not in given else kind
        for name, kind in kinds.items()
    }


def in_table(exclude: Iterable[str], source: Source) -> list[str]:
    """Those of the excluded names that mean a column of the table, and not a rate that might be chosen."""
    names = [exclude] if isinstance(exclude, str) else exclude
    return [name for name in names if name in source.columns or not str(name).rstrip("_").endswith("_rate")]


class Survey:
    """An evenly spaced sample of the training rows, and what it says about the label.

    It computes on one thread: on a busy machine, BLAS's threads spend minutes waiting for each other.
    """

    def __init__(self, kinds: Mapping[str, Column], source: Source, label: str) -> None:
        self._kinds, self._source, self._label = kinds, source, label
        names = fold_columns(kinds)
        self._values, self._labels, self._folds = (
            _sample(kinds, names, source, label) if names else ({}, np.zeros(0), None)
        )
        # No later row shares a time with a training row, so its rate would tell nothing.
        self._values = {
            name: cells for name, cells in self._values.items() if not isinstance(kinds[name], Time)
        }
        self._numbers = [name for name in names if isinstance(kinds[name], Numeric)]
        self._usable = bool(self._values) and len(self._labels) >= _FEWEST_ROWS and np.ptp(self._labels) > 0

    @threadpool_limits.wrap(1)
    def rates(self, exclude: Iterable[str], wanted: bool = True) -> dict[str, Column]:
        """The rates worth having, but for those that are excluded or that `kinds` holds already."""
        exclude, chosen = (
            [exclude] if isinstance(exclude, str) else list(exclude),
            self._rates() if self._usable and wanted else {},
        )
        if unknown := sorted({*exclude} - {*in_table(exclude, self._source), *chosen}):
            raise ValueError(
                f"Column {unknown[0]!r} cannot be excluded: it is not in {self._source.name}, and the chosen "
                f"rates are {list(chosen)}."
            )
        return {name: rate for name, rate in chosen.items() if name not in exclude}

    def _rates(self) -> dict[str, Column]:
        singles = [(name,) for name in self._screen.columns if self._has_useful_rate(name)]
        exact = {name: _codes(self._values[name]) for name in self._numbers}
        known = {frozenset(kind.sources) for kind in self._kinds.values() if isinstance(kind, Rate)}
        rates: dict[str, Column] = {}
        smoothing = _smoothing(self._labels)
        for group in [*self._screen.choose(exact), *singles[:_MOST_RATED_COLUMNS]]:
            group = tuple(name for name in self._kinds if name in group)
            if frozenset(group) not in known and len(self._kinds) + len(rates) < MAX_COLUMNS:
                name = unused_name("_".join([*group, "rate"]), {*self._source.columns, *self._kinds, *rates})
                rates[name] = Rate(group, smoothing=smoothing, max_size=_MAX_KEYS)
        return rates

    @threadpool_limits.wrap(1)
    def giveaways(self) -> list[str]:
        """A sentence for each column that alone all but decides the label."""
        sentences = []
        for name in self._screen.columns[:_MOST_RATED_COLUMNS] if self._usable else ():
            clues = [self._screen.counts_and_rates((name,))[1]]
            clues += [np.nan_to_num(self._values[name])] if name in self._numbers else []
            measure, figure = max(_agreement(clue, self._labels) for clue in clues)
            if figure >= _TOO_GOOD:
                sentences.append(
                    f"Column {name!r} gives the label {self._label!r} away: alone it has {measure} of "
                    f"{figure:.3f}. Unless it is known before the outcome, exclude it and train again."
                )
        return sentences

    @cached_property
    def _screen(self) -> Screen:
        codes = {name: _bins(v) if name in self._numbers else _codes(v) for name, v in self._values.items()}
        return Screen(codes, self._labels, self._folds)

    def _has_useful_rate(self, name: str) -> bool:
        """Whether the values are many, and training would see about the counts that scoring will."""
        codes = _codes(self._values[name])
        if name in self._numbers or codes.max() < _FEW_VALUES:
            return False
        repeated = np.mean(np.bincount(codes)[codes] > 1)
        return bool(np.mean(self._screen.counts_and_rates((name,))[0] > 0) > max(0.8 * repeated, 0.05))


def _sample(kinds: Mapping[str, Column], names: list[str], source: Source, label: str) -> tuple:
    """Every n-th row, with n doubling whenever too many are held: numbers, or else hashes, by column."""
    most = min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(names))
    parts: list[list[Any]] = []
    every, seen = 1, 0
    for batch in source.batches([*names, label], rows_per_batch(kinds)):
        rows = np.arange(-seen % every, len(batch), every)
        seen += len(batch)
        if len(rows):
            cells = read_cells(batch := batch.take(rows), kinds, names)
            values = [
                cells[name] if isinstance(kinds[name], Numeric) else cells.key([name]) for name in names
            ]
            parts.append([*values, batch.label_numbers(label), cells.folds])
        while sum(len(part[0]) for part in parts) > most:
            parts, every = [[np.concatenate(column)[::2] for column in zip(*parts, strict=True)]], 2 * every
    *values, labels, folds = map(np.concatenate, zip(*parts, strict=True))
    known = np.isfinite(labels)  # Training refuses the others, by row.
    labels = labels[known].clip(0) if np.isin(labels[known], (-1, 1)).all() else labels[known]
    return {name: column[known] for name, column in zip(names, values, strict=True)}, labels, folds[known]


def _smoothing(labels: np.ndarray) -> int:
    """Enough rows to hold half an outcome of the rarer kind, or else one click would swamp a rate."""
    rarer = min(labels.mean(), 1 - labels.mean()) if np.isin(labels, (0, 1)).all() else 0.5
    return int(np.clip(round(0.5 / rarer), 2, 50))


def _codes(values: np.ndarray) -> np.ndarray:
    return pd.factorize(values, use_na_sentinel=False)[0]


def _bins(numbers: np.ndarray) -> np.ndarray:
    present = numbers[~np.isnan(numbers)]
    return np.searchsorted([*(quantile_knots(present, KNOTS) if len(present) else ()), np.inf], numbers)


def _agreement(clue: np.ndarray, labels: np.ndarray) -> tuple[str, float]:
    ranks = rankdata(clue)
    if np.isin(labels, (0, 1)).all():
        return "an AUC", 0.5 + abs(ranks[labels == 1].mean() - ranks[labels == 0].mean()) / len(ranks)
    return "a rank correlation", abs(np.corrcoef(ranks, rankdata(labels))[0, 1]) if np.ptp(ranks) else 0.0
