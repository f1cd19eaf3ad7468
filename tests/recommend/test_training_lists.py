"""What a ranker learns from holds nothing of the basket that it is to predict."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_softmax, logsumexp

import keras_ctr as ctr
from keras_ctr.events.recipe import Recipe
from keras_ctr.events.timeline import Timeline
from keras_ctr.recommend.columns import describe_items
from keras_ctr.recommend.fitting import ListSoftmax
from keras_ctr.recommend.holding_out import Choices
from keras_ctr.recommend.sources import SOURCES
from keras_ctr.recommend.training_lists import training_lists
from keras_ctr.tables import open_table

KINDS = {"i": ctr.Categorical(), "kind": ctr.Categorical(), "seen": ctr.History("i", 6)}
USERS, EVENTS, ITEMS = 6, 24, 12


def timeline_of(log):
    """Events with no user put every item in the catalog."""
    log = pd.concat([log, pd.DataFrame({"u": None, "i": range(ITEMS), "t": 0})])
    keys = {"user": "u", "item": "i", "time": "t", "item_columns": ["kind"], "histories": {"seen": "i"}}
    recipe = Recipe("y", **keys, max_history=6, negatives=1, repeats=True)
    return Timeline(recipe, ctr.Schema(KINDS), [open_table(log.assign(kind=log["i"] % 3))])


def random_log(random):
    """Sorted as a timeline is, with baskets of one to several items."""
    times = np.sort(random.integers(1, 20, (USERS, EVENTS)), axis=1).ravel()
    users = np.array(list("abcdef")).repeat(EVENTS)
    return pd.DataFrame({"u": users, "i": random.integers(ITEMS, size=len(times)), "t": times})


def lists_of(log, by_time):
    """The lists of the last round, and the rows of their targets."""
    timeline = timeline_of(log)
    items, choices = describe_items(timeline, KINDS), Choices(timeline)
    test = choices.latest(choices.chosen) if by_time else choices.last_baskets(choices.chosen)
    rounds = choices.rounds(test, by_time)[-1:]
    sources = [source for name, kind in SOURCES.items() if (source := kind.for_items(items, name))]
    # The votes are one number a source, fitted on the targets as the ranker is.
    with mock.patch("keras_ctr.recommend.training_lists.votes_for", np.ones_like):
        return training_lists(timeline, choices, rounds, sources, items), rounds[0].targets[: len(log)]


@pytest.mark.parametrize("by_time", [False, True])
@settings(max_examples=2)
@given(st.integers(0, 999))
def test_no_signal_sees_its_own_target_or_a_later_event_of_its_user(by_time, seed):
    log = random_log(random := np.random.default_rng(seed))
    lists, targets = lists_of(log, by_time)
    baskets = log[targets].drop_duplicates(["u", "t"]).reset_index(drop=True)
    assert len(baskets) == len(lists)
    cuts = log["u"].map(baskets.sample(frac=1, random_state=seed).groupby("u")["t"].first())
    shifted = (log["i"] + random.integers(1, ITEMS, len(log))) % ITEMS
    others, _ = lists_of(log.assign(i=shifted.where(log["t"] >= cuts, log["i"])), by_time)
    unchanged = (baskets["t"] <= baskets["u"].map(cuts.groupby(log["u"]).first())).to_numpy()
    assert (lists.taken[unchanged] != others.taken[unchanged]).any()
    np.testing.assert_equal(lists.candidates[unchanged], others.candidates[unchanged])
    for part in ("signals", "users"):
        for name, values in getattr(lists, part).items():
            np.testing.assert_equal(values[unchanged], getattr(others, part)[name][unchanged])


@settings(max_examples=10)
@given(st.integers(0, 999))
def test_whole_baskets_are_held_out_in_order_and_never_a_users_first(seed):
    log = random_log(np.random.default_rng(seed))
    choices = Choices(timeline_of(log))
    ((_, targets),) = choices.rounds(test := choices.last_baskets(choices.chosen), by_time=False)
    assert not (test | targets)[len(log) :].any()
    log["part"] = (targets + 2 * test)[: len(log)]
    assert log["part"].max() == 2
    assert log.groupby(["u", "t"])["part"].nunique().max() == 1
    assert log.groupby("u")["part"].is_monotonic_increasing.all()
    assert not log.groupby("u")["part"].first().any()


@settings(max_examples=10)
@given(st.integers(0, 999))
def test_by_time_a_target_is_its_users_first_basket_after_all_that_the_sources_count(seed):
    log = random_log(np.random.default_rng(seed))
    choices = Choices(timeline_of(log))
    assert choices.has_regulars
    test = choices.latest(choices.chosen)
    for hidden, targets in choices.rounds(test, by_time=True):
        later = log[hidden[: len(log)] & ~test[: len(log)]]
        assert later.empty or choices.without(hidden).times.max() < later["t"].min() * 10**9
        expected = later[later["t"] == later.groupby("u")["t"].transform("min")]
        assert np.flatnonzero(targets).tolist() == expected.index.tolist()


def test_the_loss_is_a_softmax_over_the_items_of_each_list():
    logits = np.random.default_rng(0).normal(size=(2, 4))
    labels = np.array([[1, 0, 1, 0], [0, 1, 0, -1]])
    first, second = logits[0], logits[1, :3]
    surprise = -log_softmax(first)[[0, 2]].sum() / 2**0.5 - log_softmax(second)[1]
    expected = (surprise + 0.05 * (logsumexp(first, b=1 / 4) ** 2 + logsumexp(second, b=1 / 4) ** 2)) / 8
    assert float(ListSoftmax(4)(labels.reshape(-1, 1), logits.reshape(-1, 1))) == pytest.approx(
        expected, 1e-5
    )
