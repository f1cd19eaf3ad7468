"""The linear model's penalties: smooth curves for amounts, and a strength for each column."""

import numpy as np
import scipy.sparse

from keras_ctr.features import Schema
from keras_ctr.layers.schema_table import offsets_of, ramps_of, row_count

_SHARED_PENALTY_COUNTS = 3  # as this many weights, when a column's own is estimated


def smooth_basis(schema: Schema, others: int) -> scipy.sparse.csr_array:
    """Turns independent weights into the table's, such that a ridge penalty ties neighbouring knots together.

    Knots at a share `d` of their range apart then have the prior covariance `2 exp(-d^1.5)`. The
    `others` follow the table's rows.
    """
    blocks, done = [], 0
    for ramp in ramps_of(schema):
        places = np.linspace(0, 1, len(ramp))
        variances, shapes = np.linalg.eigh(2 * np.exp(-(np.abs(places[:, None] - places) ** 1.5)))
        blocks += [scipy.sparse.eye_array(ramp[0] - done), shapes * np.sqrt(variances)]
        done = ramp[-1] + 1
    blocks.append(scipy.sparse.eye_array(row_count(schema) + others - done))
    return scipy.sparse.csr_array(scipy.sparse.block_diag(blocks))


def groups_of(schema: Schema) -> np.ndarray:
    """Numbers the table's rows by their column, and apart from it by their run of knots."""
    starts = np.zeros(row_count(schema), bool)
    starts[[*offsets_of(schema).values(), *(ramp[0] for ramp in ramps_of(schema))]] = True
    return np.cumsum(starts) - 1


def penalties_by_group(
    groups: np.ndarray, weights: np.ndarray, prior: np.ndarray, precision: np.ndarray, shared: np.ndarray
) -> np.ndarray:
    """A step of MacKay's evidence rule (1992): the weights that the rows determine, over their squares."""
    size = len(groups)
    determined, squares = (np.bincount(groups, each[:size]) for each in (1 - prior / precision, weights**2))
    own = (determined + _SHARED_PENALTY_COUNTS) / (squares + _SHARED_PENALTY_COUNTS / shared[0])
    return np.append(own[groups], shared[size:])
