import numpy as np
import pandas as pd
import pytest
from event_logs import logs
from hypothesis import assume, given
from hypothesis import strategies as st

from keras_ctr.data import add_history, sample_negatives
from keras_ctr.events.negatives import UnseenItems

KEYS = {"user": "user", "item": "item"}


@given(logs(min_size=4), st.integers(1, 3), st.sampled_from(["uniform", "popularity"]))
def test_a_negative_is_its_positive_with_an_item_that_the_user_never_had(log, ratio, by):
    log = log.drop(columns="clicked")
    had = [set(log["item"][log["user"] == row.user]) if row.user else {row.item} for row in log.itertuples()]
    assume(all(items != set(log["item"]) for items in had))
    rows = sample_negatives(log, **KEYS, item_columns=["category"], ratio=ratio, by=by, seed=0, time=False)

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


def test_negatives_take_the_columns_that_follow_the_item_and_keep_the_others(log):
    log = log.assign(tags=[[n % 3, n % 7] for n in log["item"]], row=np.arange(100) * 37 % 100)
    log = add_history(log, user="user", time="time", columns={"seen": "item"})
    rows = sample_negatives(log, **KEYS, seed=0)
    assert rows["brand"].tolist() == (rows["item"] // 2).tolist()
    assert rows["tags"].tolist() == [[n % 3, n % 7] for n in rows["item"]]
    own = log.set_index("row").loc[rows["row"]]
    assert rows["time"].tolist() == own["time"].tolist()
    assert list(map(list, rows["seen"])) == list(map(list, own["seen"]))


@pytest.mark.parametrize("by", ["uniform", "popularity"])
def test_a_negative_is_an_item_that_existed_by_then(by):
    rng = np.random.default_rng(0)
    days = rng.integers(30, size=600)
    log = pd.DataFrame({"user": rng.integers(200, size=600), "item": days + rng.integers(3, size=600)})
    log["date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    rows = sample_negatives(log, **KEYS, by=by, seed=0)
    assert len(rows) > 1150
    assert (rows["item"].map(log.groupby("item")["date"].min()) <= rows["date"]).all()
    negatives = rows.query("clicked == 0")
    assert negatives["date"].tolist() == rows["date"][negatives.index - 1].tolist()


def test_two_columns_of_times_need_a_choice(log):
    dates = pd.date_range("2024-01-01", periods=100).to_numpy()
    log = log.drop(columns="time").assign(ordered=dates[np.arange(100) * 37 % 100], paid=np.roll(dates, 9))
    with pytest.raises(ValueError, match=r"(?s)'ordered', 'paid'.*time=False"):
        sample_negatives(log, **KEYS)
    assert len(sample_negatives(log, **KEYS, time="ordered")) > 190


def test_rows_without_an_item_are_no_examples(log):
    logins = log.assign(item=None, brand=None, action="login")
    rows = sample_negatives(pd.concat([logins, log.assign(action="buy")]), **KEYS, time=False)
    assert rows["item"][::2].tolist() == log["item"].tolist()
    assert set(rows["action"]) == {"buy"}


def test_columns_keep_their_types(log):
    log = log.astype({"item": "category", "brand": "Int16"}).assign(clicked=True)
    rows = sample_negatives(log, **KEYS, item_columns=["brand"], time=False)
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


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 5)), min_size=1),
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), min_size=6, max_size=6),
    st.integers(0, 2),
    st.integers(0, 4),
)
def test_each_item_that_can_be_drawn_takes_its_weight_of_the_line(events, items, user, now):
    unseen = UnseenItems(*np.array(events).T, *np.array(items).T)
    expected = [w * (arrival <= now and (user, n) not in events) for n, (w, arrival) in enumerate(items)]
    total = sum(expected)
    assert unseen.weight(np.array([user]), np.array([now])) == total
    drawn = unseen.draw(np.full(total, user), np.full(total, now), (np.arange(total) + 0.5) / max(total, 1))
    assert np.bincount(drawn, minlength=6).tolist() == expected
