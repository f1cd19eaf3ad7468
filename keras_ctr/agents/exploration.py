"""The arithmetic of exploration: dueling bandit gradient descent, and epsilon-greedy for comparison."""

from functools import lru_cache

import numpy as np

RANK_EXPONENT = 3


def ranking(scores: np.ndarray) -> np.ndarray:
    """Row numbers from the best score down. Ties keep their order."""
    return np.argsort(-scores, kind="stable")


def perturb(weights: np.ndarray, noise: np.ndarray, size: float) -> np.ndarray:
    """The explorer's weights, `W + size * noise * W`, for noise drawn from U(-1, 1). Takes tensors too."""
    return weights + size * noise * weights


def step(weights: np.ndarray, explorer: np.ndarray, size: float, rule: str) -> np.ndarray:
    """The weights after the explorer has won. The paper's printed rule inflates them at each win."""
    return weights + size * (explorer if rule == "printed" else explorer - weights)


def interleave(
    current: np.ndarray, explorer: np.ndarray, k: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Merge two rankings of the same rows by probabilistic interleaving.

    A fair coin picks the ranking that fills each slot. It draws one of its rows not yet shown, with a
    probability proportional to `1 / rank^3` among them.

    Returns:
        The chosen rows, and for each whether the explorer chose it.
    """
    slots = min(k, len(current))
    remaining = [current.tolist(), explorer.tolist()]
    from_explorer = rng.random(slots) < 0.5
    cumulative = _cumulative_rank_weights(len(current))
    chosen = []
    for team, draw in zip(from_explorer.tolist(), rng.random(slots), strict=True):
        rank = cumulative.searchsorted(draw * cumulative[len(remaining[team]) - 1])
        row = remaining[team].pop(rank)
        remaining[not team].remove(row)
        chosen.append(row)
    return np.array(chosen, dtype=np.int64), from_explorer


def explorer_lead(clicks: np.ndarray, from_explorer: np.ndarray) -> int:
    """Clicks on the explorer's items, less clicks on the current network's."""
    return int(clicks[from_explorer].sum()) - int(clicks[~from_explorer].sum())


def epsilon_greedy(order: np.ndarray, k: int, epsilon: float, rng: np.random.Generator) -> np.ndarray:
    """Fill each slot with the best row left or, with probability `epsilon`, any row left."""
    remaining = order.tolist()
    explores = rng.random(min(k, len(order))) < epsilon
    return np.array([remaining.pop(rng.integers(len(remaining)) if explore else 0) for explore in explores])


@lru_cache(maxsize=64)
def _cumulative_rank_weights(rows: int) -> np.ndarray:
    return np.cumsum(np.arange(1.0, rows + 1) ** -RANK_EXPONENT)
