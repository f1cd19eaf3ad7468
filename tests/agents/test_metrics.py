import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score

from keras_ctr.agents import metrics
from keras_ctr.agents.metrics import DAY


@given(st.lists(st.integers(0, 1), min_size=2, max_size=12).filter(any))
def test_ndcg_agrees_with_scikit_learn(clicks):
    assert metrics.ndcg(np.array(clicks)) == pytest.approx(ndcg_score([clicks], [-np.arange(len(clicks))]))


def test_ndcg_is_undefined_without_a_click():
    assert np.isnan(metrics.ndcg(np.zeros(3)))


def test_precision_counts_empty_slots_as_misses():
    assert metrics.precision_at_k(np.array([1, 0, 1, 1]), 3) == pytest.approx(2 / 3)
    assert metrics.precision_at_k(np.array([1, 1]), 5) == pytest.approx(2 / 5)


def test_similarity_is_the_mean_cosine_of_pairs():
    assert metrics.intra_list_similarity(["a|b", ["a"], None]) == pytest.approx(2**-0.5 / 3)
    assert metrics.intra_list_similarity([3, 3]) == 1
    assert np.isnan(metrics.intra_list_similarity(["a"]))


def test_returns_are_not_judged_in_the_last_day():
    requests = pd.DataFrame({"user": list("abacbb"), "time": np.array([0, 0.1, 0.9, 1, 2.5, 3]) * DAY})
    np.testing.assert_array_equal(metrics.returned(requests), [1, 0, 0, 0, np.nan, np.nan])
