"""Embeddings that are piecewise linear: a value is encoded as a fractional row of the table."""

import numpy as np

from keras_ctr.features.kinds.base import Tensor


def quantile_knots(numbers: np.ndarray, knots: int, weights: np.ndarray | None = None) -> tuple[float, ...]:
    """The lowest and highest number and evenly spaced quantiles. A common value takes only one knot."""
    values, slots = np.unique(numbers, return_inverse=True)
    counts = np.bincount(slots, weights)
    chosen = np.full(len(values), len(values) <= knots)
    chosen[[0, -1]] = True
    while left := min(knots, len(values)) - chosen.sum():
        below = np.cumsum(counts * ~chosen)
        targets = below[-1] * np.arange(1, left + 1) / (left + 1)
        picks, times = np.unique(np.searchsorted(below, targets), return_counts=True)
        chosen[picks[times > 1] if times.max() > 1 else picks] = True
    return tuple(values[chosen].tolist())


def neighbours(positions: Tensor) -> tuple[Tensor, Tensor]:
    """The rows below and above each position, joined along the first axis, and their weights."""
    from keras import ops

    below = ops.cast(positions, "int32")
    share = positions - ops.cast(below, "float32")
    above = below + ops.cast(share > 0, "int32")
    return ops.concatenate([below, above]), ops.concatenate([1 - share, share])
