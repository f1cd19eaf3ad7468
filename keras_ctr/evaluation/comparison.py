"""Whether one model beats another by more than the luck of the test rows."""

from collections.abc import Callable, Mapping

import numpy as np

from keras_ctr.evaluation.metrics import NO_GROUP, Outcomes

# Fewer resamples on large tables, where each is slow and the interval is narrow anyway.
_RESAMPLES, _RESAMPLES_WHEN_LARGE, _LARGE = 1000, 200, 100_000


def paired_intervals(
    outcomes: Mapping[str, Outcomes], task: str, seed: int = 0
) -> dict[str, tuple[float, float]]:
    """Returns a 95% interval for each model's gain over the first.

    The gain is the rise in AUC, or for regression the fall in RMSE. This is a paired percentile
    bootstrap: every model is measured on the same resamples. Where there are groups, whole
    groups are drawn, because one user's rows are not independent.

    Args:
        outcomes: Each model's scores on the same rows, with the baseline first.
        task: `"binary"` or `"regression"`.
        seed: Fixes the resamples.
    """
    first, *rivals = outcomes.values()
    if not rivals:
        return {}
    units = _sampling_units(first)
    unit_count = int(units.max()) + 1
    measure = _negative_rmse if task == "regression" else _auc
    measures = [measure(each) for each in outcomes.values()]
    random = np.random.default_rng(seed)
    figures = []
    for _ in range(_RESAMPLES if len(units) <= _LARGE else _RESAMPLES_WHEN_LARGE):
        draws = np.bincount(random.integers(unit_count, size=unit_count), minlength=unit_count)
        weights = draws[units] * (1.0 if first.weights is None else first.weights)
        with np.errstate(invalid="ignore"):  # A resample of one class has no AUC.
            figures.append([figure(weights) for figure in measures])
    gains = np.array(figures)[:, 1:] - np.array(figures)[:, :1]
    bounds = np.nanquantile(gains, [0.025, 0.975], axis=0).T.tolist()
    return {name: (low, high) for name, (low, high) in zip(list(outcomes)[1:], bounds, strict=True)}


def _sampling_units(outcomes: Outcomes) -> np.ndarray:
    """Numbers the groups from 0. A row with no group is a unit of its own."""
    units = np.arange(len(outcomes.labels))
    if outcomes.groups is not None:
        grouped = outcomes.groups != NO_GROUP
        units[grouped] = len(units) + np.unique(outcomes.groups[grouped], return_inverse=True)[1]
    return np.unique(units, return_inverse=True)[1]


def _auc(outcomes: Outcomes) -> Callable[[np.ndarray], float]:
    """Sorts once, and returns AUC as a linear-time function of the row weights."""
    ranks = np.unique(outcomes.scores, return_inverse=True)[1]

    def auc(weights: np.ndarray) -> float:
        clicks = np.bincount(ranks, weights * outcomes.labels)
        others = np.bincount(ranks, weights * (1 - outcomes.labels))
        wins = (clicks * (np.cumsum(others) - others / 2)).sum()
        return float(wins / (clicks.sum() * others.sum()))

    return auc


def _negative_rmse(outcomes: Outcomes) -> Callable[[np.ndarray], float]:
    squares = (outcomes.scores.astype(np.float64) - outcomes.labels) ** 2
    return lambda weights: -float(np.sqrt((squares * weights).sum() / weights.sum()))
