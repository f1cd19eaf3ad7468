from itertools import pairwise

import pandas as pd
import pytest
from event_logs import logs
from hypothesis import assume, given
from hypothesis import strategies as st

from keras_ctr.data import split_by_time, split_last


@given(logs(min_size=3), st.sampled_from([(0.8, 0.1, 0.1), (0.01, 0.01, 0.98), (0.5, 0.5)]))
def test_periods_hold_every_row_once_and_never_share_a_time(log, fractions):
    assume(log["time"].nunique() >= len(fractions))
    parts = split_by_time(log, time="time", fractions=fractions)
    assert len(parts) == len(fractions)
    assert all(early["time"].max() < late["time"].min() for early, late in pairwise(parts))
    assert all(part["row"].is_monotonic_increasing for part in parts)
    pd.testing.assert_frame_equal(pd.concat(parts).sort_values("row"), log)


def test_a_cut_moves_to_the_nearest_change_of_time():
    log = {"time": [1] * 45 + [2] * 30 + [3] * 25}
    assert [len(part) for part in split_by_time(log, time="time", fractions=(0.5, 0.5))] == [45, 55]
    assert [len(part) for part in split_by_time(log, time="time", fractions=(0.7, 0.3))] == [75, 25]


@pytest.mark.parametrize("fractions", [(80, 10, 10), (1.0, 0.0), (1.2, -0.2), 0.8])
def test_bad_fractions_are_refused(fractions):
    with pytest.raises(ValueError, match="add up to 1"):
        split_by_time({"time": [1, 2, 3]}, time="time", fractions=fractions)


def test_too_few_times_are_refused():
    with pytest.raises(ValueError, match="'time' holds 2 distinct"):
        split_by_time({"time": [1, 1, 2]}, time="time")


@given(logs())
def test_split_last_equals_a_naive_loop(log):
    expected = [[], [], []]
    for row in log.itertuples():
        later = {other.time for other in log.itertuples() if other.user == row.user and other.time > row.time}
        expected[2 - min(len(later), 2) if row.user else 0].append(row.row)
    assert [part["row"].tolist() for part in split_last(log, user="user", time="time")] == expected
