"""Places the knots of a piecewise-linear embedding."""

import numpy as np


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
