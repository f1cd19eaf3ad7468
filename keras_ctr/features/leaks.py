"""The leak check: finds the columns that give a label away, and so cannot be known before it."""

import warnings
from collections.abc import Collection, Iterable, Mapping
from functools import partial

import numpy as np
from scipy.stats import rankdata

from keras_ctr._common.messages import on_command_line
from keras_ctr.features.base import Column, Columns
from keras_ctr.features.sample import Sample, codes_of
from keras_ctr.features.selection import out_of_fold, quantile_bins
from keras_ctr.tables.ahead import map_ahead

_FEWEST_ROWS = 20  # of each outcome. In fewer, these patterns arise by chance.
_TOO_GOOD = 0.98
# The least share of an outcome's rows that a column must mark. One that is empty but for positives, or for
# the rarer outcome, is written after it. Any other may rightly settle some rows, as "out of stock" does.
_MARKED_WHEN_FILLED, _MARKED_OTHERWISE = 0.2, 0.8


def find_leaks(sample: Sample, names: Collection[str]) -> dict[str, str]:
    """For each of the named columns that gives one of the sample's labels away, a sentence that says how."""
    leaks: dict[str, str] = {}
    for label in sample.labels:
        rows = sample.labelled(label)
        labels = rows.labels[label]
        if len(labels) - np.bincount(codes_of(labels), minlength=1).max() < _FEWEST_ROWS:
            continue
        suspects = [name for name in names if name not in leaks]
        examine = partial(_how_it_leaks, labels=labels, folds=rows.folds(rows.values))
        for name, how in zip(suspects, map_ahead(examine, [rows.values[n] for n in suspects]), strict=True):
            if how:
                leaks[name] = f"Column {name!r} gives the label {label!r} away: {how}."
    return leaks


def without_leaks(kinds: Columns, leaks: Mapping[str, str]) -> dict[str, Column]:
    """Leaves those columns out, with any history of them, and names each in a warning."""
    kept = {name: kind for name, kind in kinds.items() if leaks.keys().isdisjoint([name, kind.owner(name)])}
    for name, sentence in leaks.items():
        flags = f"--categorical {name} or --numeric {name}"
        kind = flags if on_command_line.get() else f"{{{name!r}: ctr.Categorical()}} or ctr.Numeric()"
        advice = f"If it is known before the outcome, name its kind to keep it, as in {kind}."
        if not kept:
            raise ValueError(f"{sentence} There is no other column to learn from.\n{advice}")
        warnings.warn(f"{sentence} It is left out. {advice}", stacklevel=4)
    return kept


def needed_by(kinds: Iterable[Column]) -> set[str]:
    """The columns that these kinds are derived from, or are histories of."""
    return {name for kind in kinds for name in (*kind.sources, kind.owner(""))} - {""}


def _how_it_leaks(values: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> str | None:
    return _marks_an_outcome(values, labels) or _decides(values, labels, folds)


def _decides(values: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> str | None:
    """Whether the column's rate, or a number's own order, all but sorts the labels."""
    is_number = values.dtype.kind == "f"
    rates = out_of_fold(quantile_bins(values) if is_number else codes_of(values), labels, folds)[1]
    figure = _agreement(rates, labels)
    if is_number:
        figure = max(figure, abs(_agreement(np.nan_to_num(values), labels)))
    if _is_binary(labels):
        auc = (1 + figure) / 2
        return f"alone it has an AUC of {auc:.3f}" if auc >= _TOO_GOOD else None
    return f"alone it has a rank correlation of {figure:.3f}" if figure >= _TOO_GOOD else None


def _marks_an_outcome(values: np.ndarray, labels: np.ndarray) -> str | None:
    """Whether the column is empty, or has one value, unless the outcome is a certain one."""
    codes = codes_of(values)
    for outcome in (1, 0) if _is_binary(labels) else ():
        has_outcome = labels == outcome
        marked = codes != np.bincount(codes[~has_outcome]).argmax()
        is_filled = not np.nan_to_num(values[~marked][0])
        own, others = marked[has_outcome].mean(), marked[~has_outcome].mean()
        is_event = outcome == 1 or has_outcome.mean() <= 0.5
        least = _MARKED_WHEN_FILLED if is_filled and is_event else _MARKED_OTHERWISE
        is_pure = others <= (1 - _TOO_GOOD) * own and marked.sum() * _TOO_GOOD <= marked[has_outcome].sum()
        if own >= least and is_pure and marked.sum() >= _FEWEST_ROWS:
            return (
                f"it is filled in or differs from its default in {own:.0%} of the rows whose label is "
                f"{outcome}, and in {others:.0%} of the others"
            )
    return None


def _agreement(clue: np.ndarray, labels: np.ndarray) -> float:
    """From -1 to 1: twice the AUC less 1, or for a label that is a number the rank correlation."""
    ranks = rankdata(clue)
    if _is_binary(labels):
        return float(2 * (ranks[labels == 1].mean() - ranks[labels == 0].mean()) / len(ranks))
    return float(np.corrcoef(ranks, rankdata(labels))[0, 1]) if np.ptp(ranks) else 0.0


def _is_binary(labels: np.ndarray) -> bool:
    return bool(np.isin(labels, (0, 1)).all())
