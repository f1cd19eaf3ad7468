"""How good a model's scores are: AUC, GAUC, log loss, calibration and RMSE."""

import warnings
from dataclasses import dataclass

import keras
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from keras_ctr.evaluation.scoring import scored_batches
from keras_ctr.layers.graph import task_of
from keras_ctr.tables import Batch, Table

NO_GROUP = 0
_EPSILON = 1e-7  # Keras's bound on probabilities in its own cross-entropy.


@dataclass(frozen=True)
class Outcomes:
    """What happened and what the model said, for each row of a table.

    Attributes:
        labels: The observed values.
        scores: The model's outputs.
        weights: Row weights, if any.
        groups: An integer key for each row's group, or `NO_GROUP`, if there are groups.
    """

    labels: np.ndarray
    scores: np.ndarray
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None


def evaluate(
    model: keras.Model,
    table: Table,
    *,
    label: str,
    group: str | None = None,
    weight: str | None = None,
    task: str | None = None,
) -> dict[str, float]:
    """Measures a model on labelled rows. No penalty or auxiliary loss enters any figure.

    Args:
        model: A model built on a `Schema`.
        table: Rows with the schema's columns and the label.
        label: The column of observed outcomes.
        group: A column, usually the user, to compute GAUC within.
        weight: A column of row weights.
        task: "binary" if the model gives probabilities, or "regression". It is needed only where neither
            the model's last layers nor its compiled loss tell.

    Returns:
        For clicks, `auc` (exact; ties count half), `log_loss`, `click_rate`,
        `predicted_over_observed` (1 is calibrated overall) and, with `group`, `gauc`: the mean
        of the groups' own AUCs, weighted by their rows. Groups with one class have no AUC and
        are left out, as are rows with no group. For regression, `rmse` and `mae`. For
        Q-values, which are not probabilities, `auc`, `click_rate` and `gauc`. Always `rows`.

    Example:
        >>> import keras_ctr as ctr
        >>> table = {"item": ["a", "b", "a", "b"], "clicked": [1, 0, 0, 0]}
        >>> model = ctr.models.FM(ctr.Schema({"item": ctr.Categorical()}).adapt(table))
        >>> ctr.evaluate(model, table, label="clicked")["click_rate"]
        0.25
    """
    task = task_of(model, task)
    return summarize(collect_outcomes(model, table, task, label=label, group=group, weight=weight), task)


def label_task(task: str) -> str:
    """How to read the labels of a model whose output means `task`."""
    return "regression" if task == "regression" else "binary"


def as_probabilities(scores: np.ndarray, task: str) -> np.ndarray:
    if task == "binary" and (scores.min() < 0 or scores.max() > 1 + 1e-6):
        raise ValueError(
            f"The task is binary, but the model's scores run from {scores.min():.3g} to {scores.max():.3g}, "
            "so they are not probabilities. End the model in a sigmoid."
        )
    return expit(scores) if task == "logit" else scores


def collect_outcomes(
    model: keras.Model,
    table: Table,
    task: str,
    *,
    label: str,
    group: str | None = None,
    weight: str | None = None,
) -> Outcomes:
    """Scores `table` in one pass, keeping a few bytes a row."""
    extra = [column for column in (label, group, weight) if column is not None]
    labels, scores, weights, groups = [], [], [], []
    for batch, batch_scores in scored_batches(model, table, extra):
        if not np.isfinite(batch_scores).all():
            row = int(np.argmin(np.isfinite(batch_scores)))
            raise ValueError(
                f"The model scores {batch.where(row)} as {batch_scores[row]}, so its training "
                "has diverged. Train it again with a lower learning rate."
            )
        labels.append(batch.labels(label, label_task(task)).reshape(-1))
        scores.append(as_probabilities(batch_scores, task))
        if weight is not None:
            weights.append(batch.weights(weight).reshape(-1))
        if group is not None:
            groups.append(_group_keys(batch, group))
    outcomes = Outcomes(
        np.concatenate(labels),
        np.concatenate(scores),
        np.concatenate(weights) if weights else None,
        np.concatenate(groups) if groups else None,
    )
    check_measurable(outcomes, label_task(task), label, weight)
    return outcomes


def _group_keys(batch: Batch, column: str) -> np.ndarray:
    """Hashes group names to 64 bits, so that batches agree without a shared dictionary."""
    categories = batch.categories(column)
    names = categories.values.to_numpy(zero_copy_only=False)
    keys = pd.util.hash_array(names, categorize=False)
    keys[names == ""] = NO_GROUP
    return keys[categories.codes]


def check_measurable(outcomes: Outcomes, task: str, label: str, weight: str | None) -> None:
    counted = outcomes.labels if outcomes.weights is None else outcomes.labels[outcomes.weights > 0]
    if len(counted) == 0:
        raise ValueError(f"Column {weight!r} is 0 in every row. Give some rows a weight above 0.")
    if task == "binary" and counted.min() == counted.max():
        raise ValueError(
            f"Column {label!r} is {counted[0]:g} in all {len(counted):,} rows that count, but AUC "
            "needs both clicks and non-clicks. Evaluate on rows of both kinds."
        )


def summarize(outcomes: Outcomes, task: str) -> dict[str, float]:
    """Returns the metrics that `evaluate` documents."""
    labels, scores = outcomes.labels.astype(np.float64), outcomes.scores.astype(np.float64)

    def mean(values: np.ndarray) -> float:
        return float(np.average(values, weights=outcomes.weights))

    if task == "regression":
        return {"rmse": mean_loss(outcomes, task), "mae": mean(np.abs(scores - labels)), "rows": len(labels)}

    metrics = {"auc": float(roc_auc_score(labels, scores, sample_weight=outcomes.weights))}
    if task != "q_value":
        metrics["log_loss"] = mean_loss(outcomes, task)
        metrics["predicted_over_observed"] = mean(scores) / mean(labels)
    if outcomes.groups is not None:
        metrics["gauc"] = grouped_auc(outcomes)
    return {**metrics, "click_rate": mean(labels), "rows": len(labels)}


def mean_loss(outcomes: Outcomes, task: str) -> float:
    """The RMSE for regression, and otherwise the log loss."""
    labels, scores = outcomes.labels.astype(np.float64), outcomes.scores.astype(np.float64)
    if task == "regression":
        return float(np.average((scores - labels) ** 2, weights=outcomes.weights) ** 0.5)
    likelihood = np.where(labels == 1, scores, 1 - scores).clip(_EPSILON, 1 - _EPSILON)
    return float(np.average(-np.log(likelihood), weights=outcomes.weights))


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
