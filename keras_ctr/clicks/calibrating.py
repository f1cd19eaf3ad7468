"""`ctr.calibrate`: makes a model's scores true probabilities on recent rows."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import keras
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from keras_ctr import _compat
from keras_ctr._common.checks import check_sample_rate
from keras_ctr.data.sampling import sampling_shift
from keras_ctr.evaluation.metrics import check_measurable
from keras_ctr.evaluation.outcomes import Outcomes, collect_outcomes, label_task
from keras_ctr.features import Schema
from keras_ctr.layers import Calibration
from keras_ctr.layers.common import Tensor
from keras_ctr.layers.graph import named_outputs, tasks_of
from keras_ctr.tables import Table
from keras_ctr.tables.labels import Labels, Tasks, by_label

# Twice the gain in log likelihood that two needless parameters reach one time in twenty.
_BEYOND_CHANCE = 5.99


class Platt(NamedTuple):
    slope: float = 1.0
    shift: float = 0.0
    helps: bool = False

    def applied(self, scores: np.ndarray, task: str) -> np.ndarray:
        if task == "regression":
            return self.slope * scores + self.shift
        return expit(self.slope * _logits(scores) + self.shift)


def calibrate(
    model: keras.Model,
    table: Table | None = None,
    *,
    label: Labels | None = None,
    weight: str | None = None,
    task: Tasks = None,
    negative_sample_rate: float = 1.0,
) -> keras.Model:
    """Returns a model whose scores match the labels of `table` on average, in the same order as before.

    It ends in a `layers.Calibration`, shares its weights with `model`, and saves, exports and explains like
    it.

    Args:
        model: A model built on a `Schema`.
        table: Recent rows that the model was not trained on.
        label: The column of observed outcomes, or a list of them.
        weight: A column of row weights.
        task: As for `evaluate`.
        negative_sample_rate: The share of negatives that `table` has kept, or without a table the share that
            training kept. The returned model undoes that wherever it runs.

    Examples:
        >>> import keras_ctr as ctr
        >>> table = {"item": ["a", "b"] * 50, "clicked": [1, 0, 0, 0] * 25}
        >>> model = ctr.models.FM(ctr.Schema({"item": ctr.Categorical()}).adapt(table))
        >>> round(float(ctr.predict(calibrate(model, table, label="clicked"), table).mean()), 2)
        0.25
    """
    check_sample_rate(negative_sample_rate)
    if (table is None) != (label is None) or (table is None and negative_sample_rate == 1):
        raise ValueError(
            "calibrate takes recent rows with their label=, or a negative_sample_rate=, or both."
        )
    tasks = tasks_of(model, by_label(label or list(named_outputs(model)) or "", task))
    if "q_value" in tasks.values() or (negative_sample_rate != 1 and {*tasks.values()} - {"binary", "logit"}):
        raise ValueError(f"Model {model.name!r} does not give the probabilities that this would correct.")
    fits = dict.fromkeys(tasks, Platt())
    for name, rows in collect_outcomes(model, table, tasks, weight=weight).items() if label else ():
        check_measurable(rows.labelled(), label_task(tasks[name]), name, weight)
        fits[name] = fit_platt(rows.labelled(), label_task(tasks[name]))
    undone = {
        name: fit._replace(shift=fit.shift + sampling_shift(negative_sample_rate))
        for name, fit in fits.items()
    }
    return with_calibration(model, undone, tasks)


def fit_platt(outcomes: Outcomes, task: str) -> Platt:
    labels, scores = outcomes.labels.astype(np.float64), outcomes.scores.astype(np.float64)
    weights = np.ones(len(labels)) if outcomes.weights is None else outcomes.weights / outcomes.weights.mean()
    if task == "regression":
        return _fit_line(scores, labels, weights)
    x = _logits(scores)
    centre = x.mean()

    def loss_and_slopes(point: np.ndarray) -> tuple[float, np.ndarray]:
        spread = math.exp(point[0]) * (x - centre)
        z = centre + spread + point[1]
        losses, errors = np.logaddexp(0, z) - labels * z, weights * (expit(z) - labels)
        # The pull towards a slope of 1 settles it where the scores hardly vary.
        return weights @ losses + point[0] ** 2 / 2, np.array([errors @ spread + point[0], errors.sum()])

    best = minimize(loss_and_slopes, np.zeros(2), jac=True, bounds=[(-10, 10), (None, None)], tol=1e-10)
    slope, helps = math.exp(best.x[0]), 2 * (loss_and_slopes(np.zeros(2))[0] - best.fun) > _BEYOND_CHANCE
    return Platt(slope, float(centre * (1 - slope) + best.x[1]), bool(helps))


def _logits(scores: np.ndarray) -> np.ndarray:
    return logit(scores.astype(np.float64).clip(1e-12, 1 - 1e-7))


def _fit_line(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Platt:
    (variance, covariance), _ = np.cov(scores, labels, aweights=weights, bias=True)
    slope = max(float(covariance / variance), 1e-4) if np.ptp(scores) else 1.0
    shift = float(np.average(labels - slope * scores, weights=weights))
    before, after = (weights @ (each - labels) ** 2 for each in (scores, slope * scores + shift))
    return Platt(slope, shift, bool(len(labels) * (before - after) > _BEYOND_CHANCE * after))


def with_calibration(model: keras.Model, fits: Mapping[str, Platt], tasks: Mapping[str, str]) -> keras.Model:
    if not isinstance(model, keras.Function):
        inputs = Schema.from_model(model).inputs()
        model = keras.Model(inputs, model(inputs), name=model.name)
    outputs = named_outputs(model) or dict.fromkeys(tasks, model.outputs[0])
    for number, label in enumerate(outputs):
        if label in fits:
            outputs[label] = _calibrated(outputs[label], fits[label], tasks[label], f"calibration_{number}")
    return keras.Model(model.input, outputs if len(outputs) > 1 else outputs[label], name=model.name)


def _calibrated(output: Tensor, fit: Platt, task: str, name: str) -> Tensor:
    earlier, inputs = _compat.source_of(output)
    slope, shift = fit.slope, fit.shift
    if isinstance(earlier, Calibration):  # One layer does the work of both.
        output, slope, shift = inputs[0], slope * earlier.slope, slope * earlier.shift + shift
    output = keras.ops.sigmoid(output) if task == "logit" else output
    return Calibration(slope, shift, label_task(task), name=name)(output)
