"""Metrics with their standard errors, from how far each row moves them.

For AUC this is the method of DeLong et al. (1988). Where there are groups, a group's rows move a metric
together, because one user's rows are not independent.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from keras_ctr.data.encoded_rows import NO_GROUP
from keras_ctr.evaluation.outcomes import Outcomes

Z = 1.959964  # for 95%
_EPSILON = 1e-7  # Keras's bound on probabilities in its own cross-entropy.


class Estimate(NamedTuple):
    value: float
    influence: np.ndarray  # of each row. They add up to 0.

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.influence - other.influence)

    def error(self, groups: np.ndarray | None) -> float:
        moves = self.influence
        if groups is not None:
            grouped = groups != NO_GROUP
            moves = np.append(moves[~grouped], np.bincount(pd.factorize(groups[grouped])[0], moves[grouped]))
        return float(np.sqrt(moves @ moves * len(moves) / (len(moves) - 1))) if len(moves) > 1 else np.nan


def _weights(outcomes: Outcomes) -> np.ndarray:
    return np.ones(len(outcomes.labels)) if outcomes.weights is None else outcomes.weights.astype(np.float64)


def _ratio(above: np.ndarray, below: np.ndarray) -> Estimate:
    total = below.sum() or np.nan
    return Estimate(float(above.sum() / total), (above - above.sum() / total * below) / total)


def mean(outcomes: Outcomes, values: np.ndarray) -> Estimate:
    return _ratio(values * (weights := _weights(outcomes)), weights)


def auc(outcomes: Outcomes) -> Estimate:
    """Exact, with ties counting half. It is NaN without both classes."""
    ranks, weights = np.unique(outcomes.scores, return_inverse=True)[1], _weights(outcomes)
    clicked, passed = weights * outcomes.labels, weights * (1 - outcomes.labels)
    clicks, others = (np.bincount(ranks, each) / (each.sum() or np.nan) for each in (clicked, passed))
    of_clicks = _ratio(clicked * (np.cumsum(others) - others / 2)[ranks], clicked)
    of_others = _ratio(passed * (1 - np.cumsum(clicks) + clicks / 2)[ranks], passed)
    return Estimate(of_clicks.value, of_clicks.influence + of_others.influence)


def log_loss(outcomes: Outcomes) -> Estimate:
    scores = outcomes.scores.astype(np.float64)
    return mean(
        outcomes, -np.log(np.where(outcomes.labels == 1, scores, 1 - scores).clip(_EPSILON, 1 - _EPSILON))
    )


def rmse(outcomes: Outcomes) -> Estimate:
    squares = mean(outcomes, (outcomes.scores.astype(np.float64) - outcomes.labels) ** 2)
    return Estimate(root := squares.value**0.5, squares.influence / (2 * root or np.inf))


def predicted_over_observed(outcomes: Outcomes) -> Estimate:
    return _ratio(outcomes.scores * (weights := _weights(outcomes)), outcomes.labels * weights)


METRICS = {"auc": auc, "log_loss": log_loss, "predicted_over_observed": predicted_over_observed, "rmse": rmse}


def interval(metric: str, estimate: Estimate, groups: np.ndarray | None) -> tuple[float, float]:
    """Symmetric in the logit of an AUC and in the logarithm of the others, so it stays in their range."""
    value, reach = estimate.value, np.array([-Z, Z]) * estimate.error(groups)
    if not 0 < value < (1 if metric == "auc" else np.inf):
        return value, value
    if metric == "auc":
        return tuple(expit(logit(value) + reach / value / (1 - value)).tolist())
    return tuple((value * np.exp(reach / value)).tolist())


def gain(metric: str, new: Outcomes, old: Outcomes) -> tuple[float, float]:
    """How much better `new` is on the same rows, and the standard error of that."""
    difference = METRICS[metric](new) - METRICS[metric](old)
    return difference.value * (1 if metric == "auc" else -1), difference.error(new.groups)


def loss_gain(new: Outcomes, old: Outcomes, task: str) -> tuple[float, float]:
    """The `gain` in what the task's training lowers."""
    return gain("log_loss" if task == "binary" else "rmse", new, old)


def paired_intervals(outcomes: Mapping[str, Outcomes], task: str) -> dict[str, tuple[float, float]]:
    """A 95% interval for each model's rise in AUC over the first, or for regression its fall in RMSE."""
    first, *_ = outcomes.values()
    gains = {
        name: gain("auc" if task == "binary" else "rmse", outcomes[name], first)
        for name in list(outcomes)[1:]
    }
    return {name: (value - Z * error, value + Z * error) for name, (value, error) in gains.items()}
