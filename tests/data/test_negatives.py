import numpy as np
import pandas as pd
import pytest
from event_logs import logs
from hypothesis import assume, given
from hypothesis import strategies as st

from keras_ctr.data import add_history, sample_negatives
from keras_ctr.data.negatives import UnseenItems

KEYS = {"user": "user", "item": "item"}


@given(logs(min_size=4), st.integers(1, 3), st.sampled_from(["uniform", "popularity"]))
def test_a_negative_is_its_positive_with_an_item_that_the_user_never_had(log, ratio, by):
    log = log.drop(columns="clicked")
    had = [set(log["item"][log["user"] == row.user]) if row.user else {row.item} for row in log.itertuples()]
    assume(all(items != set(log["item"]) for items in had))
    rows = sample_negatives(log, **KEYS, item_columns=["category"], ratio=ratio, by=by, seed=0)

    assert rows["clicked"].tolist() == ([1] + [0] * ratio) * len(log)
    pd.testing.assert_frame_equal(rows[:: ratio + 1].drop(columns="clicked").set_axis(log.index), log)
    for row in rows[rows["clicked"] == 0].itertuples():
        assert (row.user, row.time) == tuple(log[["user", "time"]].iloc[row.row])
        assert row.item in set(log["item"]) - had[row.row]
        assert row.category == f"c{row.item % 3}"


@pytest.mark.parametrize(("by", "shares"), [("uniform", [1 / 3] * 3), ("popularity", [0.1, 0.3, 0.6])])
def test_items_are_drawn_in_the_stated_proportions(by, shares):
    items = ["p", "mine", *"qqq", "also mine", *"rrrrrr", None]
    log = pd.DataFrame({"item": items, "user": ["me" if "mine" in str(item) else "you" for item in items]})
    rows = sample_negatives(log, **KEYS, ratio=5000, by=by, seed=0).query("user == 'me' and clicked == 0")
    drawn = rows["item"].value_counts(normalize=True, dropna=False).sort_index()
    assert drawn.index.tolist() == ["p", "q", "r"]
    np.testing.assert_allclose(drawn, shares, atol=0.02)  # four standard errors


@pytest.fixture
def log():
    rng = np.random.default_rng(0)
    items = rng.integers(20, size=100)
    return pd.DataFrame({"user": np.arange(100) // 5, "time": range(100), "item": items, "brand": items // 2})


def test_the_seed_decides_the_draw(log):
    first, again, other = (sample_negatives(log, **KEYS, item_columns=[], seed=seed) for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


def test_a_forgotten_item_column_draws_a_warning(log):
    rows = add_history(log, user="user", time="time", columns={"seen": "item"})
    with pytest.warns(UserWarning, match=r"item_columns=\['brand'\]"):
        sample_negatives(rows, **KEYS)


def test_columns_keep_their_types(log):
    log = log.astype({"item": "category", "brand": "Int16"}).assign(clicked=True)
    rows = sample_negatives(log, **KEYS, item_columns=["brand"])
    assert rows.dtypes.equals(log.dtypes)
    assert rows["clicked"].tolist() == [True, False] * len(log)


def test_a_user_who_had_every_item_keeps_only_positives():
    with pytest.warns(UserWarning, match="2 rows get no negatives"):
        rows = sample_negatives({"user": list("aab"), "item": [1, 2, 1]}, **KEYS)
    assert rows.to_numpy().tolist() == [["a", 1, 1], ["a", 2, 1], ["b", 1, 1], ["b", 2, 0]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": "bought"}, "'bought' already holds negatives"),
        ({"item": "shop"}, "no negative to draw"),
        ({"item": "blank"}, "no negative to draw"),
        ({"ratio": 0.5}, "ratio=0.5"),
        ({"by": "rank"}, "'uniform' or 'popularity'"),
        ({"item_columns": ["price"]}, "'price' is missing"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    log = {"user": [1, 2], "item": [1, 2], "bought": [1, 0], "shop": [1, 1], "blank": ["", ""]}
    with pytest.raises(ValueError, match=message):
        sample_negatives(log, **{**KEYS, **change})


def test_items_without_weight_are_never_drawn_and_shift_no_user():
    unseen = UnseenItems(np.array([0, 0, 1]), np.array([5, 1, 4]), np.array([0, 1, 0, 0, 1, 0]))
    assert unseen.draw(np.array([0, 1] * 9), np.random.default_rng(0)).tolist() == [4, 1] * 9
