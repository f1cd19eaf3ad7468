import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_score, recall_score

from keras_ctr.evaluation.outcomes import Outcomes
from keras_ctr.evaluation.thresholds import at_shares


@given(st.integers(0, 999), st.floats(0.01, 1))
def test_a_threshold_takes_at_least_its_share_with_scikit_learns_figures(seed, share):
    random = np.random.default_rng(seed)
    labels, scores, weights = np.arange(40) % 2, random.integers(9, size=40) / 9, random.integers(1, 4, 40)
    (cut,) = at_shares(Outcomes(labels, scores, weights), [share]).itertuples()
    taken = scores >= cut.threshold
    assert np.average(scores > cut.threshold, weights=weights) < share <= cut.share + 1e-9
    assert cut.share == pytest.approx(np.average(taken, weights=weights))
    assert cut.precision == pytest.approx(precision_score(labels, taken, sample_weight=weights))
    assert cut.recall == pytest.approx(recall_score(labels, taken, sample_weight=weights))
    assert cut.lift == pytest.approx(cut.precision / np.average(labels, weights=weights))
