import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from sklearn.metrics import log_loss, ndcg_score

from keras_ctr.data.encoded_rows import EncodedBatch, EncodedRows
from keras_ctr.evaluation.lists import list_metrics
from keras_ctr.evaluation.outcomes import Outcomes
from keras_ctr.training.list_loss import ListLoss


def test_the_loss_is_the_log_loss_and_a_softmax_over_each_list():
    labels, lists = np.array([1, 0, 0, 0, 0, 1, 1.0]), np.array([7, 7, 7, 3, 3, 7, 7.0])
    scores = np.array([0.5, 0.2, 0.1, 0.3, 0.4, 0.6, 0.2])
    softmax = -np.log([0.5 / 0.8, 0.6 / 0.8, 0.2 / 0.8]).sum() / 7
    found = ListLoss()(np.column_stack([labels, lists]), scores[:, None])
    assert float(found) == pytest.approx(log_loss(labels, scores) + softmax, rel=1e-5)


def test_true_probabilities_minimise_it():
    labels = np.column_stack([np.arange(20) < 12, np.arange(20) % 4 == 0, np.arange(20) == 3]).ravel()
    truth = np.column_stack([labels, np.arange(20).repeat(3)]).astype(float)
    loss = ListLoss(dtype="float64")
    best = minimize(
        lambda p: float(loss(truth, np.tile(p, 20)[:, None])), [0.3] * 3, bounds=[(0.01, 0.99)] * 3
    )
    np.testing.assert_allclose(best.x, [0.6, 0.25, 0.05], atol=1e-3)


@given(st.integers(0, 1000))
def test_mrr_and_ndcg_are_means_over_the_lists_with_a_click(seed):
    random = np.random.default_rng(seed)
    labels, scores, order = random.random((12, 5)) < 0.25, random.random((12, 5)), random.permutation(60)
    lists = np.arange(1, 13, dtype=np.uint64).repeat(5)
    found = list_metrics(Outcomes(labels.ravel() * 1.0, scores.ravel(), lists=lists).take(order))
    labels, scores = labels[labels.any(axis=1)], scores[labels.any(axis=1)]
    ranks = [1 + np.sum(row > row[clicks].max()) for clicks, row in zip(labels, scores, strict=True)]
    expected = {"mrr": np.mean(1 / np.array(ranks)), "ndcg": ndcg_score(labels, scores), "lists": len(labels)}
    assert found == pytest.approx(expected)


def test_equal_scores_gain_nothing_from_the_order_of_the_rows():
    outcomes = Outcomes(np.tile([1.0, 0.0], 2000), np.zeros(4000), lists=np.arange(1, 2001).repeat(2))
    assert list_metrics(outcomes)["mrr"] == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize("pool_bytes", [2**25, 2000])
def test_a_shuffle_moves_whole_lists(pool_bytes, monkeypatch):
    monkeypatch.setattr("keras_ctr.data.spool.POOL_BYTES", pool_bytes)
    lists = np.arange(1, 201, dtype=np.uint64).repeat(np.random.default_rng(0).integers(1, 9, 200))
    batch = EncodedBatch({"row": np.arange(len(lists), dtype=np.int32)}, {}, lists=lists)
    rows = EncodedRows([batch.map(lambda each: each[:301]), batch.map(lambda each: each[301:])])
    pools = [rows.shuffled_pool(number, 0, 0) for number in range(rows.spool.pools)]
    shuffled = np.concatenate([pool.lists for pool in pools]).astype(int)
    assert sorted(np.concatenate([pool.inputs["row"] for pool in pools])) == list(range(len(lists)))
    assert np.count_nonzero(np.diff(shuffled)) == 199
    assert np.mean(np.diff(shuffled)[np.diff(shuffled) != 0] == 1) < 0.1
