"""Logistic and linear regression on encoded rows, solved by L-BFGS. It takes less time than one trace."""

import math
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import keras
import numpy as np
import scipy.sparse
from scipy.optimize import minimize
from scipy.special import expit, logit
from threadpoolctl import threadpool_limits

from keras_ctr.clicks.linear_prior import groups_of, penalties_by_group, smooth_basis
from keras_ctr.data.encoded_rows import EncodedBatch, EncodedRows
from keras_ctr.evaluation.outcomes import Outcomes
from keras_ctr.features import Schema
from keras_ctr.layers import Linear
from keras_ctr.layers.schema_table import offsets_of, row_count
from keras_ctr.training.training_terms import MAX_POSITIONS, OFFSET, POSITION

_PENALTIES = (300, 100, 30, 10, 3, 1, 0.3, 0.1, 0.01)  # They are tried in turn until validation worsens.
_FIRST_ITERATIONS, _LATER_ITERATIONS = 30, 10  # for each penalty on the first pool, and for each other pool
_ROUNDS_BY_COLUMN = 3
_POSITIONS = MAX_POSITIONS + 2


class LinearFit(NamedTuple):
    """The weights of a `layers.Linear`, and their `outcomes` on a pool of validation rows."""

    schema: Schema
    task: str
    weights: np.ndarray
    bias: float
    outcomes: Outcomes
    seconds: float

    def model(self) -> keras.Model:
        inputs, layer = self.schema.inputs(), Linear(self.schema, dtype="float32", name="weights")
        activation, name = ("sigmoid", "probability") if self.task == "binary" else ("linear", "prediction")
        output = keras.layers.Activation(activation, dtype="float32", name=name)(layer(inputs))
        layer.embeddings.assign(self.weights[:, None])
        layer.bias.assign([self.bias])
        return keras.Model(inputs, output, name="linear")


def design_matrix(schema: Schema, inputs: Mapping[str, np.ndarray], training: bool) -> scipy.sparse.csr_array:
    """`X`, such that a `layers.Linear` gives `X @ weights + bias`."""
    offsets, size = offsets_of(schema), row_count(schema)
    entries = [
        (rows.astype(np.int32) + offsets[name], np.broadcast_to(shares, rows.shape))
        for name in schema
        for rows, shares in _entries(schema, name, inputs, training)
    ]
    rows = np.hstack([each for each, _ in entries])
    shares = np.hstack([each for _, each in entries], dtype=np.float32)
    starts = np.arange(0, rows.size + 1, rows.shape[1], dtype=np.int32)
    matrix = scipy.sparse.csr_array((shares.ravel(), rows.ravel(), starts), (len(rows), size))
    matrix.eliminate_zeros()
    return matrix


def _entries(
    schema: Schema, name: str, inputs: Mapping[str, np.ndarray], training: bool
) -> Iterator[tuple[np.ndarray, np.ndarray | float]]:
    """`(batch, n)` rows of one column's table, and their shares."""
    encoding, encoded = schema.outline(name), inputs[schema.input_name(name)]
    if schema[name].list_shape():
        sequence = schema[name].sequence
        is_event = inputs[schema.input_name(schema.sequences[sequence][0] if sequence else name)] != 0
        yield encoded, is_event / is_event.sum(axis=1, keepdims=True, dtype=np.float32).clip(1)
    elif encoding.dense:
        yield np.broadcast_to(np.arange(encoding.size), encoded.shape), encoded
    else:
        rows, weights = encoding.rows(encoded[None], training)
        rows = np.asarray(rows).reshape(-1, len(encoded)).T
        if encoding.fractional:
            yield np.floor(rows), 1 - rows % 1
            yield np.ceil(rows).clip(max=encoding.size - 1), rows % 1
        else:
            yield rows, 1.0 if weights is None else np.asarray(weights).T


@threadpool_limits.wrap(1)
def solve_linear(
    train: EncodedRows, valid: EncodedRows, schema: Schema, task: str, sample: int | None = None
) -> LinearFit:
    """Ridge-penalised, with the penalty that does best on validation rows. Each column then gets its own.

    Rows come a pool at a time, each a fair sample. What the earlier pools have shown is the prior for the
    next, as in Chapelle et al. (TIST 2014). With `sample`, it learns from only so many rows.
    """
    started = time.monotonic()
    (labels,), weights = train.targets.labels.values(), train.targets.weights
    mean = np.average(labels, weights=weights)
    spread = math.sqrt(np.average((labels - mean) ** 2, weights=weights)) or 1
    units = _Units(task == "binary", mean, spread, 1 if weights is None else weights.mean())
    first, checked = (
        each.shuffled_pool(0, 0, 0).map(lambda array: array[:sample]) for each in (train, valid)
    )
    basis = smooth_basis(schema, others=_POSITIONS + 1)
    rows, held_out = _Rows(first, schema, basis, units, True), _Rows(checked, schema, basis, units, False)
    start = np.zeros(basis.shape[1])
    start[-1] = logit(np.clip(mean, 1e-6, 1 - 1e-6)) if units.binary else 0
    best, least = start, math.inf
    for penalty in _PENALTIES:
        prior = np.append(np.full(len(start) - 1, float(penalty)), 1e-3)
        found, precision = rows.solve(best, start, prior, _FIRST_ITERATIONS)
        if (loss := held_out.mean_loss(found)) >= least:
            break
        best, least, known, shared = found, loss, precision, prior
    prior, groups = shared, groups_of(schema)
    for _ in range(_ROUNDS_BY_COLUMN):
        prior = penalties_by_group(groups, best - start, prior, known, shared)
        best, known = rows.solve(best, start, prior, _FIRST_ITERATIONS)
    for number in range(1, 1 if sample else train.spool.pools):
        rows = _Rows(train.shuffled_pool(number, 0, 0), schema, basis, units, True)
        best, known = rows.solve(best, best, known, _LATER_ITERATIONS)
    table, size = basis @ best, row_count(schema)
    bias = table[size:] @ rows.matrix[:, size:].mean(axis=0)  # at a typical position
    scale, shift = (1, 0) if units.binary else (spread, mean)
    scores = expit(held_out.scores(best)) if units.binary else held_out.scores(best) * spread + mean
    outcomes = Outcomes(next(iter(checked.labels.values())), scores, checked.weights, checked.groups)
    return LinearFit(
        schema, task, table[:size] * scale, bias * scale + shift, outcomes, time.monotonic() - started
    )


class _Units(NamedTuple):
    """What makes one penalty fit any label and any row weights."""

    binary: bool
    mean: float
    spread: float
    weight: float


class _Rows:
    """One pool. The matrix has the schema's columns, the positions and the bias. Weights are in `basis`."""

    def __init__(
        self,
        batch: EncodedBatch,
        schema: Schema,
        basis: scipy.sparse.csr_array,
        units: _Units,
        training: bool,
    ) -> None:
        (labels,), self._binary, self._basis = batch.labels.values(), units.binary, basis
        count = len(labels)
        ones, starts = np.ones(count, np.float32), np.arange(count + 1, dtype=np.int32)
        positions = (
            (ones, batch.inputs[POSITION], starts) if POSITION in batch.inputs else (count, _POSITIONS)
        )
        blocks = [
            design_matrix(schema, batch.inputs, training),
            scipy.sparse.csr_array(positions, (count, _POSITIONS), np.float32),
            scipy.sparse.csr_array(ones[:, None]),
        ]
        self.matrix = scipy.sparse.hstack(blocks, "csr")
        self._offsets = batch.inputs.get(OFFSET, 0.0) / (1 if units.binary else units.spread)
        self._labels = labels if units.binary else (labels - units.mean) / units.spread
        self._weights = ones if batch.weights is None else batch.weights / units.weight

    def mean_loss(self, weights: np.ndarray) -> float:
        return self._loss_and_errors(weights)[0] / (float(self._weights.sum()) or 1)

    def solve(
        self, start: np.ndarray, centre: np.ndarray, prior: np.ndarray, iterations: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best weights under a normal prior of these means and precisions, and their own precisions."""
        precision = prior + self._curvature(start)
        scale = precision**-0.5  # Frequent and rare values then need steps of one size.

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            loss, errors = self._loss_and_errors(weights := point * scale)
            pull = prior * (weights - centre)
            return loss + pull @ (weights - centre) / 2, (errors @ self.matrix @ self._basis + pull) * scale

        options = {"maxiter": iterations, "ftol": 1e-5}
        return minimize(
            objective, start / scale, jac=True, method="L-BFGS-B", options=options
        ).x * scale, precision

    def scores(self, weights: np.ndarray) -> np.ndarray:
        return self.matrix @ (self._basis @ weights).astype(np.float32) + self._offsets

    def _loss_and_errors(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores = self.scores(weights).astype(np.float64)
        errors = (expit(scores) if self._binary else scores) - self._labels
        losses = np.logaddexp(0, scores) - self._labels * scores if self._binary else errors**2 / 2
        return float(self._weights @ losses), (self._weights * errors).astype(np.float32)

    def _curvature(self, weights: np.ndarray) -> np.ndarray:
        chances = expit(self.scores(weights))
        rows = self._weights * (chances * (1 - chances) if self._binary else 1)
        squares = scipy.sparse.csr_array(
            (self.matrix.data**2, self.matrix.indices, self.matrix.indptr), self.matrix.shape
        )
        return rows.astype(np.float32) @ squares @ self._basis.power(2)
