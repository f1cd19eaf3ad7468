"""The measure of a top k."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score

from keras_ctr.events.recipe import Recipe
from keras_ctr.events.timeline import Timeline
from keras_ctr.recommend.measuring import NextBaskets, top_metrics
from keras_ctr.tables import open_table

KEYS = {"user": "u", "item": "i", "time": "t"}


@given(st.permutations(range(8)), st.sets(st.integers(0, 7), min_size=1), st.integers(1, 6))
def test_the_metrics_match_scikit_learn_and_counting(order, basket, k):
    hits = len(basket & set(order[:k]))
    ndcg = ndcg_score([np.isin(order, list(basket))], [-np.arange(8)], k=k)
    found = top_metrics(np.array([order[:k]]), [np.array(sorted(basket))], k)
    np.testing.assert_allclose(found, [[hits > 0, hits / k, hits / len(basket), ndcg]])


def test_baselines_know_only_the_past_and_are_judged_on_the_next_basket_alone():
    past = [
        ("a", "x", 1),
        ("a", "y", 2),
        ("a", "y", 3),
        ("b", "z", 1),
        ("c", "z", 1),
        ("d", "z", 1),
        ("d", "w", 4),
    ]
    later = [("a", "y", 5), ("a", "q", 5), ("a", "z", 6), ("a", "w", 6), ("new", "z", 5)]
    logs = [open_table(pd.DataFrame(rows, columns=list("uit"))) for rows in (later, past)]
    timeline = Timeline(Recipe("y", **KEYS, negatives=1), {}, logs[:1], earlier=logs[1])
    judged = np.concatenate([block.logs == 0 for block in timeline.blocks()])
    found = NextBaskets(timeline, judged).of_baselines(~judged, 1, exclude_seen=False)
    assert found["buy again"].tolist() == [[1, 1, 0.5, 1]]
    assert found["popular"].tolist() == [[0, 0, 0, 0]]


def test_buy_again_goes_by_baskets_then_the_latest_then_what_sells_now():
    own = [("twice", 1), ("twice", 2), ("old", 1), ("old", 1), ("old", 1), ("slow", 3), ("fast", 3)]
    past = [*(("a", item, time) for item, time in own), ("b", "fast", 4)]
    for place, item in enumerate(["twice", "fast", "slow", "old"], 1):
        logs = [open_table(pd.DataFrame(rows, columns=list("uit"))) for rows in ([("a", item, 5)], past)]
        timeline = Timeline(Recipe("y", **KEYS, negatives=1), {}, logs[:1], earlier=logs[1])
        judged = np.concatenate([block.logs == 0 for block in timeline.blocks()])
        found = NextBaskets(timeline, judged).of_baselines(~judged, 4, exclude_seen=False)
        assert found["buy again"][0, -1] == pytest.approx(1 / np.log2(1 + place))
