"""What happened and what a model said, for each row of a table."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
from scipy.special import expit

from keras_ctr.data.encoded_rows import EncodedRows, group_keys
from keras_ctr.evaluation.scoring import by_output, scored_batches
from keras_ctr.layers.graph import named_outputs
from keras_ctr.tables import Batch, Table
from keras_ctr.tables.labels import labels_or_nan


@dataclasses.dataclass(frozen=True)
class Outcomes:
    """One label's rows.

    Attributes:
        labels: The observed values.
        scores: The model's outputs.
        weights: Row weights, if any.
        groups: An integer key for each row's group, or `NO_GROUP`, if there are groups.
        lists: The same for the list that each row was shown in.
    """

    labels: np.ndarray
    scores: np.ndarray
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    lists: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Outcomes":
        others = (None if part is None else part[rows] for part in (self.weights, self.groups, self.lists))
        return Outcomes(self.labels[rows], self.scores[rows], *others)

    def labelled(self) -> "Outcomes":
        return self.take(~np.isnan(self.labels)) if np.isnan(self.labels).any() else self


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
    tasks: Mapping[str, str],
    group: str | None = None,
    weight: str | None = None,
    watch: Callable[[Batch, Any, np.ndarray], None] | None = None,
    watched: str | None = None,
    request: str | None = None,
) -> dict[str, Outcomes]:
    """Scores `table` in one pass, keeping a few bytes a row. Of several outputs, a missing label is NaN.

    `watch` is shown each batch, which also holds the column `watched`, with its inputs and scores.
    """
    read = labels_or_nan if named_outputs(model) else Batch.labels
    labels: dict[str, list[np.ndarray]] = {label: [] for label in tasks}
    scores, weights, groups, lists = [], [], [], []
    for batch, encoded, scored in scored_batches(
        model, table, [*tasks, *filter(None, (group, weight, watched, request))]
    ):
        if not (finite := np.isfinite(scored).reshape(len(batch), -1).all(axis=1)).all():
            raise ValueError(
                f"The model scores {batch.where(int(finite.argmin()))} as {scored[finite.argmin()]}, so its "
                "training has diverged. Train it again with a lower learning rate."
            )
        scores.append(scored)
        for label, task in tasks.items():
            labels[label].append(read(batch, label, label_task(task)))
        weights += [] if weight is None else [batch.weights(weight)]
        groups += [] if group is None else [group_keys(batch, group)]
        lists += [] if request is None else [group_keys(batch, request)]
        if watch:
            watch(batch, encoded, scored)
    others = [np.concatenate(parts) if parts else None for parts in (weights, groups, lists)]
    if others[0] is not None and not others[0].any():
        raise ValueError(f"Column {weight!r} is 0 in every row. Give some rows a weight above 0.")
    return {
        label: Outcomes(np.concatenate(labels[label]), as_probabilities(of_label, tasks[label]), *others)
        for label, of_label in by_output(model, np.concatenate(scores), tasks).items()
    }


def observed(rows: EncodedRows) -> dict[str, Outcomes]:
    """By label, what happened in encoded rows. The scores are zeros until `with_scores` sets them."""
    _, labels, *others = rows.targets
    return {label: Outcomes(each, np.zeros_like(each), *others) for label, each in labels.items()}


def with_scores(
    outcomes: Mapping[str, Outcomes], model: keras.Model, scores: np.ndarray, tasks: Mapping[str, str]
) -> dict[str, Outcomes]:
    """By label, the rows that have it, with their part of what `score` gave for the model."""
    return {
        label: dataclasses.replace(
            outcomes[label], scores=as_probabilities(of_label, tasks[label])
        ).labelled()
        for label, of_label in by_output(model, scores, tasks).items()
    }
