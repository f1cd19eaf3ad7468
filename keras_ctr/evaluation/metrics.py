"""How good a model's scores are: AUC, GAUC, log loss, calibration and RMSE."""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import entr

from keras_ctr.data.encoded_rows import NO_GROUP
from keras_ctr.evaluation.intervals import METRICS, interval, mean
from keras_ctr.evaluation.lists import list_metrics
from keras_ctr.evaluation.outcomes import Outcomes

_TOLERATED = 1.1  # The factor by which predicted clicks may miss the observed ones.
_OF_TASK = {"regression": ["rmse"], "q_value": ["auc"]}


def check_measurable(outcomes: Outcomes, task: str, label: str, weight: str | None) -> None:
    counted = outcomes.labels if outcomes.weights is None else outcomes.labels[outcomes.weights > 0]
    if len(counted) == 0:
        raise ValueError(f"No row has both a label in {label!r} and a weight above 0 in {weight!r}.")
    if task == "binary" and counted.min() == counted.max():
        raise ValueError(
            f"Column {label!r} is {counted[0]:g} in all {len(counted):,} rows that count, but AUC "
            "needs both clicks and non-clicks. Validate on rows of both kinds."
        )


def summarize(outcomes: Outcomes, task: str, intervals: bool = False) -> dict[str, float]:
    """Returns the metrics that `evaluate` documents."""
    names = _OF_TASK.get(task, ["auc", "log_loss", "predicted_over_observed"])
    estimates = {name: METRICS[name](outcomes) for name in names}
    metrics = {name: estimate.value for name, estimate in estimates.items()}
    if task == "regression":
        metrics["mae"] = mean(outcomes, np.abs(outcomes.scores.astype(np.float64) - outcomes.labels)).value
    else:
        rate = mean(outcomes, outcomes.labels).value
        if "log_loss" in metrics:
            metrics["normalized_entropy"] = metrics["log_loss"] / (
                float(entr(rate) + entr(1 - rate)) or np.nan
            )
        if outcomes.groups is not None:
            metrics["gauc"] = grouped_auc(outcomes)
        if outcomes.lists is not None:
            metrics |= list_metrics(outcomes)
        metrics["click_rate"] = rate
    metrics["rows"] = len(outcomes.labels)
    for name, estimate in estimates.items() if intervals else ():
        metrics[f"{name}_low"], metrics[f"{name}_high"] = interval(name, estimate, outcomes.groups)
    return metrics


def concerns(metrics: Mapping[str, float], label: str) -> list[str]:
    """A sentence for each fault that the intervals leave no doubt about."""
    sentences = []
    if metrics.get("auc_high", 1) < 0.5:
        sentences.append(f"The model orders {label!r} worse than chance: its AUC is {metrics['auc']:.3f}.")
    low, high = (metrics.get(f"predicted_over_observed_{end}", 1) for end in ("low", "high"))
    if low > _TOLERATED or high < 1 / _TOLERATED:
        sentences.append(
            f"The model predicts {metrics['predicted_over_observed']:.2f} times the observed rate of "
            f"{label!r}, so its scores are not true probabilities here. Calibrate or update it on recent "
            "rows."
        )
    return sentences


def mean_loss(outcomes: Outcomes, task: str) -> float:
    """The RMSE for regression, and otherwise the log loss."""
    return METRICS["rmse" if task == "regression" else "log_loss"](outcomes).value


def joint_score(outcomes: Mapping[str, Outcomes], tasks: Mapping[str, str]) -> float:
    """One score for several tasks: the mean of their AUCs, or for a regression of its R squared."""
    return float(
        np.mean(
            [
                1 - mean_loss(rows, "regression") ** 2 / (np.var(rows.labels) or 1)
                if tasks[label] == "regression"
                else METRICS["auc"](rows).value
                for label, rows in outcomes.items()
            ]
        )
    )


def grouped_auc(outcomes: Outcomes) -> float:
    """Returns the row-weighted mean of each group's AUC, or NaN if no group has one."""
    weights = 1.0 if outcomes.weights is None else outcomes.weights.astype(np.float64)
    labels = outcomes.labels.astype(np.float64)
    rows = pd.DataFrame(
        {
            "group": outcomes.groups,
            "score": outcomes.scores,
            "clicks": labels * weights,
            "others": (1 - labels) * weights,
        }
    )
    ties = rows[rows["group"] != NO_GROUP].groupby(["group", "score"]).sum()
    others_below = ties["others"].groupby("group").cumsum() - ties["others"] / 2
    groups = ties.assign(wins=ties["clicks"] * others_below).groupby("group").sum()
    groups = groups[(groups["clicks"] > 0) & (groups["others"] > 0)]
    if groups.empty:
        warnings.warn("No group has both clicks and non-clicks, so GAUC is undefined.", stacklevel=2)
        return float("nan")
    aucs = groups["wins"] / (groups["clicks"] * groups["others"])
    return float(np.average(aucs, weights=groups["clicks"] + groups["others"]))
