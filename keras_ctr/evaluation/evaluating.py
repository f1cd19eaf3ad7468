"""`ctr.evaluate`: a model's metrics on a table, whole or by slice, with warnings in plain words."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any

import keras
import numpy as np
import pandas as pd

from keras_ctr.evaluation.drift import Drift
from keras_ctr.evaluation.metrics import concerns, summarize
from keras_ctr.evaluation.outcomes import Outcomes, collect_outcomes
from keras_ctr.evaluation.scoring import by_output, check_weights
from keras_ctr.evaluation.unknown_values import recognised
from keras_ctr.features import Schema
from keras_ctr.layers.graph import funnels_of, tasks_of
from keras_ctr.tables import Batch, Table
from keras_ctr.tables.labels import Labels, Tasks, by_label

MAX_SLICES = 10_000


def evaluate(
    model: keras.Model,
    table: Table,
    *,
    label: Labels,
    group: str | None = None,
    request: str | None = None,
    weight: str | None = None,
    task: Tasks = None,
    by: str | None = None,
    allow_unknown: Collection[str] | bool = False,
) -> Any:
    """Measures a model on labelled rows, and warns of drift and of scores that are off.

    No penalty or auxiliary loss enters any figure.

    Args:
        model: A model built on a `Schema`.
        table: Rows with the schema's columns and the label.
        label: The column of observed outcomes, or for a model of several tasks a list of them.
        group: A column, usually the user, to compute GAUC within. Intervals then allow for its rows being
            alike.
        request: A column that names the rows which were shown together. It adds `mrr` and `ndcg`, as means
            over the `lists` that have a click.
        weight: A column of row weights.
        task: "binary" if the model gives probabilities, or "regression". It is needed only where neither
            the model's last layers nor its compiled loss tell.
        by: A column to slice the rows by, such as the country or the day.
        allow_unknown: As for `predict`.

    Returns:
        A dict. For clicks, `auc` (exact; ties count half), `log_loss`, `normalized_entropy` (1 is no better
        than these rows' own click rate), `click_rate`, `predicted_over_observed` (1 is calibrated overall)
        and, with `group`, `gauc`: the mean of the groups' own AUCs, weighted by their rows. Groups with one
        class have no AUC and are left out, as are rows with no group. For regression, `rmse` and `mae`. For
        Q-values, which are not probabilities, `auc`, `click_rate` and `gauc`. Always `rows`.

        Keys that end in `_low` and `_high` bound 95% intervals. `drift_` and a column's name is the share of
        its cells that would have to change to look like training's. A figure that these rows cannot give,
        such as the AUC of a day without a click, is NaN.

        With `by`, a DataFrame with a row a slice, and without drift. For a list of labels, a dict of all that
        by label, each from the rows that have it.

    Examples:
        >>> import keras_ctr as ctr
        >>> table = {"item": ["a", "b", "a", "b"], "clicked": [1, 0, 0, 0]}
        >>> model = ctr.models.FM(ctr.Schema({"item": ctr.Categorical()}).adapt(table))
        >>> ctr.evaluate(model, table, label="clicked", by="item")["click_rate"].to_dict()
        {'a': 0.5, 'b': 0.0}
    """
    tasks, watcher = tasks_of(model, by_label(label, task)), _Watcher(model, by)
    source = recognised(table, Schema.from_model(model), allow_unknown)
    outcomes = collect_outcomes(model, source, tasks, group, weight, watcher.add, by, request)
    check_weights(model)
    outcomes |= watcher.after_clicks(outcomes)
    results: dict[str, Any] = {}
    sentences = watcher.drift.sentences()
    for name, rows in outcomes.items():
        meaning = tasks.get(name, "binary")
        results[name] = summarize(rows.labelled(), meaning, intervals=True)
        sentences += concerns(results[name], name)
        if by is None:
            results[name] |= {f"drift_{column}": figure for column, figure in watcher.drift.figures().items()}
        else:
            results[name] = watcher.by_slice(rows, meaning)
    for sentence in sentences:
        warnings.warn(sentence, stacklevel=2)
    return results[label] if isinstance(label, str) else results


class _Watcher:
    """Keeps what `evaluate` needs beside the outcomes."""

    def __init__(self, model: keras.Model, by: str | None) -> None:
        self.drift, self._model, self._by = Drift(Schema.from_model(model)), model, by
        self._names: dict[str, int] = {}
        self._slices: list[np.ndarray] = []
        self._scores: list[np.ndarray] = []

    def add(self, batch: Batch, encoded: Mapping[str, np.ndarray], scores: np.ndarray) -> None:
        self.drift.add(batch, encoded)
        self._scores.append(scores)
        if self._by is not None:
            cells = batch.categories(self._by)
            numbers = [self._names.setdefault(name, len(self._names)) for name in cells.values.to_pylist()]
            self._slices.append(np.array(numbers, np.int32)[cells.codes])
            if len(self._names) > MAX_SLICES:
                raise ValueError(
                    f"Column {self._by!r} has over {MAX_SLICES:,} values, which is the limit for slices. "
                    "Slice by a coarser column, such as the day in place of the time."
                )

    def after_clicks(self, outcomes: Mapping[str, Outcomes]) -> dict[str, Outcomes]:
        """A conversion given a click is measured on the clicked rows."""
        found = {}
        for funnel in funnels_of(self._model):
            if {funnel.click, funnel.conversion} <= outcomes.keys():
                rows, name = outcomes[funnel.conversion], funnel.conditional
                labels = np.where(outcomes[funnel.click].labels == 1, rows.labels, np.nan)
                scores = by_output(self._model, np.concatenate(self._scores), [name])[name]
                found[name] = Outcomes(labels, scores, rows.weights, rows.groups, rows.lists)
        return found

    def by_slice(self, outcomes: Outcomes, task: str) -> pd.DataFrame:
        members = pd.RangeIndex(len(outcomes.labels)).groupby(np.concatenate(self._slices))
        names = sorted(self._names, key=lambda name: (not name.isdigit(), len(name) * name.isdigit(), name))
        with warnings.catch_warnings(action="ignore"):  # A small slice may have no GAUC.
            rows = [summarize(outcomes.take(members[self._names[n]]).labelled(), task, True) for n in names]
        return pd.DataFrame(rows, pd.Index(names, name=self._by))
