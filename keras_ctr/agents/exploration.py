"""The arithmetic of exploration: dueling bandit gradient descent, and epsilon-greedy for comparison."""

from functools import lru_cache

import numpy as np

RANK_EXPONENT = 3
# The slates that are drawn to estimate a slot's chances. Fewer are drawn if they would pass this many cells.
DRAWS, MOST_CELLS = 256, 2**21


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


def slot_chances(
    rankings: np.ndarray, k: int, epsilon: float, rng: np.random.Generator, shown: np.ndarray | None = None
) -> np.ndarray:
    """Shape `(rows, slots)`: the chance of each row in each slot, whatever stands above it.

    Two rankings are interleaved, and one is followed epsilon-greedily. A slot's chances are exact given the
    rows above, and are averaged over drawn slates. If a slate was `shown`, only its rows are given, and it is
    one of the draws: the inverse of its chance is then unbiased, which is what a weight needs.
    """
    teams, size = rankings.shape
    ranks, rows = rankings.argsort(axis=1), np.arange(size) if shown is None else shown
    draws = min(DRAWS, max(MOST_CELLS // len(rows), 1)) if teams > 1 or epsilon else 1
    own_ranks = ranks[:, None, rows]
    places = own_ranks.repeat(draws, axis=1)  # (teams, draws, rows), among the rows not yet taken
    free, taken, chances = np.ones(places.shape[1:], bool), np.empty((draws, 0), int), []
    for slot in range(min(k, size)):
        left = np.arange(1.0, size - slot + 1)
        weights = left**-RANK_EXPONENT if teams > 1 else epsilon / len(left) + (1 - epsilon) * (left == 1)
        chances.append((free * weights.take(places, mode="clip")).mean(axis=(0, 1)) / weights.sum())

        team = rng.integers(teams, size=(draws, 1))
        place = weights.cumsum()[:-1].searchsorted(rng.random((draws, 1)) * weights.sum())
        skipped = np.sort(ranks[team, taken]) - np.arange(slot) <= place
        drawn = rankings[team, place + skipped.sum(axis=1, keepdims=True)]
        if shown is not None:
            drawn[0] = shown[slot]
        taken, free = np.hstack([taken, drawn]), free & (drawn != rows)
        places -= ranks[:, drawn] < own_ranks
    return np.stack(chances, axis=1)


@lru_cache(maxsize=64)
def _cumulative_rank_weights(rows: int) -> np.ndarray:
    return np.cumsum(np.arange(1.0, rows + 1) ** -RANK_EXPONENT)
