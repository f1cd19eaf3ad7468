import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_ctr.agents.memory import START, after_return


def test_one_return_after_a_day():
    assert after_return(START, 86_400) == pytest.approx(0.5 * math.exp(-1.0368) + 0.32)
    assert after_return(START, 86_400) == pytest.approx(0.4973, abs=5e-5)


def test_quick_returns_stop_at_one():
    assert after_return(START, 0) == pytest.approx(0.82)
    assert after_return(0.82, 0) == 1


def test_a_request_stamped_before_the_last_is_no_absence():
    assert after_return(0.5, -1e9) == 0.5 + 0.32


@given(st.floats(0, 1), st.floats(0, 1e9), st.floats(0, 1e9))
def test_a_longer_absence_never_scores_higher(score, absence, more):
    assert 0.32 <= after_return(score, absence + more) <= after_return(score, absence) <= 1
