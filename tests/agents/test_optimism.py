import numpy as np
import pytest

import keras_ctr as ctr
from benchmarks.drn_planning import play
from benchmarks.drn_worlds import NewItemsWorld
from keras_ctr.agents.layout import Layout
from keras_ctr.agents.optimism import Optimism


def optimism_for(item):
    schema = ctr.Schema({"user": ctr.Categorical(), "item": item}).adapt({"user": [1] * 3, "item": [1, 2, 3]})
    return Optimism(Layout(schema, ["item"]))


def test_only_an_item_that_is_shown_less_than_its_share_gets_a_bonus():
    optimism, offered = optimism_for(ctr.Categorical()), np.array([[2], [3]])
    for turn in range(20):
        optimism.count(offered[[int(turn == 0)]], offered)
        optimism.note(np.array([turn < 5]))
    # The second was shown once where 10 was its share. The third has never been offered.
    np.testing.assert_allclose(
        optimism.bonus(np.array([[2], [3], [4]])), [0, np.sqrt(0.25 * np.log(5) / 2), 0]
    )


def test_candidates_without_a_category_get_none():
    optimism, offered = optimism_for(ctr.Numeric()), np.ones((9, 2), np.int32)
    optimism.count(offered[:1], offered)
    optimism.note(np.ones(1))
    assert optimism.bonus(offered).tolist() == [0] * 9


@pytest.mark.slow
def test_the_defaults_find_new_hits():
    world = NewItemsWorld(seed=0, requests=1200)
    best_without_them = np.sort(world.chances[: world.OLD])[-3:].sum()
    assert play(world, "drn", 0) > 1.15 * best_without_them
