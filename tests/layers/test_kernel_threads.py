import os
import sys

import numpy as np
import pytest
from encoded_arrays import needs_tensorflow
from hypothesis import given
from hypothesis import strategies as st

pytestmark = needs_tensorflow

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a thread choose its cores")


@given(count=st.integers(0, 10**6), at_least=st.integers(1, 2048), team=st.integers(1, 64))
def test_shares_cover_the_work_and_load_equal_threads_equally(count, at_least, team):
    from keras_ctr._cpu.kernels import running, threads

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "COUNT", team)
        edges = running.shares(count, at_least)
    assert (edges[0], edges[-1]) == (0, count)
    assert np.diff(edges).min() >= min(count, at_least)
    loads = np.zeros(team)
    for size in np.diff(edges):
        loads[loads.argmin()] += size
    if count >= team * at_least:
        assert np.ptp(loads) <= 1


@pytest.mark.parametrize(("setting", "quota", "expected"), [("3", 8, 3), ("", 2, 2), ("0", 64, 16)])
def test_threads_follow_tensorflows_variable_and_else_the_containers_quota(
    monkeypatch, setting, quota, expected
):
    from keras_ctr._cpu.kernels import threads

    monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", setting)
    monkeypatch.setattr("joblib.cpu_count", lambda: quota)
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 16)
    assert threads.thread_count() == expected


@on_linux
def test_helpers_leave_the_callers_core_and_the_caller_stays_free(monkeypatch):
    from keras_ctr._cpu.kernels import threads

    allowed = os.sched_getaffinity(0)
    monkeypatch.setattr(threads, "COUNT", 2)
    monkeypatch.setattr(threads, "_this_core", lambda: min(allowed))
    # Several calls, since the one that starts a thread cannot place it yet.
    seen = [threads.start_helpers(lambda: os.sched_getaffinity(0), shares=2)[0].result() for _ in range(10)]
    assert (allowed - {min(allowed)} or allowed) in seen
    assert os.sched_getaffinity(0) == allowed


@on_linux
def test_helpers_work_where_threads_may_not_be_moved(monkeypatch):
    from keras_ctr._cpu.kernels import threads

    def forbidden(*_):
        raise PermissionError

    monkeypatch.setattr(threads, "COUNT", 2)
    monkeypatch.setattr(os, "sched_setaffinity", forbidden)
    assert [threads.start_helpers(lambda: 7, shares=2)[0].result() for _ in range(2)] == [7, 7]
