import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_ctr.agents.memory import Memory, Request

DAY = 86_400


def arrive(memory, user, time, clicks=(1, 0)):
    state, shown = np.array([[time]]), np.array([[1], [2]])
    request = Request(user, time, state, shown, state, shown + time)
    memory.add(request, f"{user}-{time}")
    if clicks:
        answer(memory, request, clicks)
    return request


def answer(memory, request, clicks):
    request.clicks = np.array(clicks, np.int8)
    memory.keep(request)


@pytest.mark.parametrize("late", [False, True])
def test_the_next_request_completes_a_transition_whenever_the_feedback_comes(late):
    memory = Memory(10, 10)
    first = arrive(memory, "a", 0, clicks=None if late else (1, 0))
    arrive(memory, "b", 50, clicks=None)
    second = arrive(memory, "a", DAY, clicks=None)
    if late:
        assert memory.replay == []
        answer(memory, first, (1, 0))
    arrive(memory, "a", DAY + 1000, clicks=None)

    transition = memory.transition(first, activeness_weight=0.05)
    np.testing.assert_allclose(transition.rewards, [1 + 0.05 * 0.4973, 0.05 * 0.4973], atol=1e-5)
    assert transition.successor[0].tolist() == [[DAY]]
    assert transition.successor[1].tolist() == [[DAY + 1], [DAY + 2]]
    assert second.next_activeness == pytest.approx(0.4973 * math.exp(-0.012) + 0.32, abs=1e-4)
    assert memory.replay == [first]


def test_an_absent_user_stands_in_for_themselves_then_counts_as_gone_then_may_return():
    memory = Memory(10, 10)
    arrive(memory, "regular", 0)
    arrive(memory, "regular", 100)
    waiting = arrive(memory, "a", 100)
    arrive(memory, "b", 399)
    assert memory.transition(waiting, 0.1).successor[0].tolist() == [[100]]
    arrive(memory, "c", 400)
    assert memory.transition(waiting, 0.1).successor is None
    assert memory.transition(waiting, 0.1).rewards.tolist() == [1, 0]
    arrive(memory, "a", 5000)
    assert memory.transition(waiting, 0.1).successor[0].tolist() == [[5000]]


def test_outcomes_are_replayed_even_if_heavy_traffic_pushed_the_request_out():
    memory = Memory(size=2, max_users=4)
    leaves, returns, *_ = (arrive(memory, user, time) for time, user in enumerate("abcd"))
    assert not {leaves, returns} & set(memory.replay)
    arrive(memory, "b", 10, clicks=None)
    arrive(memory, "e", 100, clicks=None)
    assert set(memory.replay) == {leaves, returns}
    assert (leaves.returned, returns.returned) == (False, True)


@pytest.mark.parametrize("has_seen_a_return", [False, True])
def test_a_user_forgotten_before_being_overdue_never_counts_as_gone(has_seen_a_return):
    memory = Memory(size=10, max_users=2)
    if has_seen_a_return:
        arrive(memory, "regular", 0)
        arrive(memory, "regular", 100)
    forgotten, *_ = (arrive(memory, user, 101) for user in "abc")
    for user in "da":
        arrive(memory, user, DAY)
        transition = memory.transition(forgotten, 0.1)
        assert transition.successor[0].tolist() == [[101]]
        np.testing.assert_allclose(transition.rewards, [1.05, 0.05])


def test_a_logged_user_for_whom_there_is_no_room_is_gone_only_if_overdue():
    log, memory = Memory(10, 10), Memory(10, max_users=1)
    gone, _, _, recent, _ = (arrive(log, *visit) for visit in zip("abbcd", (0, 1, 11, 40, 41), strict=True))
    for last in log.latest.values():
        last.returned = False
    memory.adopt(log)
    arrive(memory, "e", DAY)
    assert [memory.transition(request, 0).successor is None for request in (gone, recent)] == [True, False]


@given(st.lists(st.tuples(st.sampled_from("abcdefgh"), st.integers(0, 10**6), st.booleans()), max_size=60))
def test_any_traffic_stays_within_the_bounds(traffic):
    memory = Memory(size=5, max_users=3)
    requests = [arrive(memory, user, time, (1, 0) if answered else None) for user, time, answered in traffic]
    assert len(memory.slates) <= 5
    assert len(memory.latest) <= 3
    assert len(set(memory.replay)) == len(memory.replay) == min(5, sum(answered for *_, answered in traffic))
    assert {request for request in requests if request.in_replay} == set(memory.replay)
    assert all(0 < request.activeness <= 1 for request in requests)
