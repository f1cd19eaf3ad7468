from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_ctr.agents.exploration import (
    epsilon_greedy,
    explorer_lead,
    interleave,
    perturb,
    ranking,
    slot_chances,
    step,
)

DRAWS = 10_000


def test_perturbation_is_relative_to_each_weight():
    explorer = perturb(np.array([2.0, -4.0, 0.0]), np.array([1.0, -0.5, 1.0]), 0.1)
    np.testing.assert_allclose(explorer, [2.2, -3.8, 0.0])


def test_both_step_rules():
    weights, explorer = np.array([2.0, -4.0]), np.array([2.2, -3.8])
    np.testing.assert_allclose(step(weights, explorer, 0.05, "toward"), [2.01, -3.99])
    np.testing.assert_allclose(step(weights, explorer, 0.05, "printed"), [2.11, -4.19])


def test_ranking_keeps_ties_in_order():
    assert ranking(np.array([0.1, 0.7, 0.1, 0.9])).tolist() == [3, 1, 0, 2]


def test_interleaving_draws_each_slate_with_its_probability():
    # Ranks weigh 1, 1/8 and 1/27, that is 216, 27 and 8 of 251. Of two rows left they weigh 8 and 1 of 9.
    first = {0: (216 + 27) / 502, 1: (27 + 216) / 502, 2: (8 + 8) / 502}
    second = {(0, 1): 8 / 9, (0, 2): 1 / 9, (1, 0): 8 / 9, (1, 2): 1 / 9, (2, 0): 1 / 2, (2, 1): 1 / 2}
    rng, current, explorer = np.random.default_rng(0), np.array([0, 1, 2]), np.array([1, 0, 2])
    slates = Counter(tuple(interleave(current, explorer, 2, rng)[0].tolist()) for _ in range(DRAWS))
    for slate, chance in second.items():
        expected = first[slate[0]] * chance
        assert slates[slate] / DRAWS == pytest.approx(expected, abs=4 * np.sqrt(expected / DRAWS))


def outcomes(clicks_on):
    rng, rows = np.random.default_rng(1), np.arange(6)
    slates = (interleave(rows, rows[::-1], 3, rng) for _ in range(DRAWS))
    leads = np.array([explorer_lead(clicks_on(chosen), teams) for chosen, teams in slates])
    return (leads > 0).mean(), (leads < 0).mean()


def test_a_user_who_clicks_by_position_favours_neither_list():
    # Two fair coins: both the explorer's a quarter of the time, both the network's a quarter.
    assert outcomes(lambda chosen: np.array([1, 1, 0])) == pytest.approx((0.25, 0.25), abs=0.015)


def test_the_better_list_wins():
    wins, losses = outcomes(lambda chosen: (chosen >= 3).astype(int))
    assert wins > 0.8
    assert losses < 0.05


@given(st.integers(1, 30), st.integers(1, 40), st.integers(0, 1000))
def test_slates_are_full_and_never_repeat(rows, k, seed):
    rng = np.random.default_rng(seed)
    mixed, teams = interleave(rng.permutation(rows), rng.permutation(rows), k, rng)
    for chosen in (mixed, epsilon_greedy(rng.permutation(rows), k, 0.5, rng)):
        assert len(set(chosen) & set(range(rows))) == len(chosen) == len(teams) == min(k, rows)


def test_epsilon_greedy_shares():
    rng = np.random.default_rng(0)
    firsts = [epsilon_greedy(np.array([2, 0, 1, 3]), 1, 0.2, rng)[0] for _ in range(DRAWS)]
    np.testing.assert_allclose(np.bincount(firsts) / DRAWS, [0.05, 0.05, 0.85, 0.05], atol=0.012)


def exact_chances(rankings, k, weight):
    """By summing over every slate. `weight(rank, rows left)` need not add up to 1."""
    chances = np.zeros((len(rankings[0]), k))
    for slate in permutations(rankings[0], k):
        chance = 1.0
        for slot, row in enumerate(slate):
            left = [[other for other in order if other not in slate[:slot]] for order in rankings]
            weights = np.array([weight(rank, len(left[0])) for rank in range(len(left[0]))])
            chance *= np.mean([weights[order.index(row)] for order in left]) / weights.sum()
        chances[slate, range(k)] += chance
    return chances


@pytest.mark.parametrize(
    ("rankings", "epsilon", "weight"),
    [
        ([[3, 0, 4, 1, 2], [1, 3, 2, 0, 4]], 0, lambda rank, left: (rank + 1) ** -3),
        ([[3, 0, 4, 1, 2]], 0.4, lambda rank, left: 0.6 * (rank == 0) + 0.4 / left),
        ([[3, 0, 4, 1, 2]], 0, lambda rank, left: rank == 0),
    ],
)
def test_a_slots_chances_are_the_sum_over_all_slates(rankings, epsilon, weight):
    rng = np.random.default_rng(0)
    mean = np.mean([slot_chances(np.array(rankings), 4, epsilon, rng) for _ in range(60)], axis=0)
    np.testing.assert_allclose(mean, exact_chances(rankings, 4, weight), atol=0.01)


@given(st.integers(1, 12), st.integers(1, 14), st.integers(0, 1000))
def test_each_slots_chances_add_up_and_a_shown_row_has_some(rows, k, seed):
    rng = np.random.default_rng(seed)
    rankings = np.array([rng.permutation(rows), rng.permutation(rows)])
    np.testing.assert_allclose(slot_chances(rankings, k, 0, rng).sum(axis=0), np.ones(min(k, rows)))
    assert (slot_chances(rankings, k, 0, rng, shown=rng.permutation(rows)[:k]).diagonal() > 0).all()
