"""Rows made from an event log on disk, against their definitions in plain Python."""

from collections import Counter
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_ctr as ctr
from keras_ctr.data.holding_out import Splitter
from keras_ctr.data.planning import plan_columns
from keras_ctr.events.event_rows import PLACE, EventRows, uniform_negatives
from keras_ctr.events.recipe import Recipe
from keras_ctr.events.timeline import Past, Timeline
from keras_ctr.tables import open_table

KEYS = {"user": "u", "item": "i", "time": "t"}
EVENTS = st.lists(
    st.tuples(
        st.sampled_from(["a", "b", "c", None]), st.sampled_from("vwxyz"), st.integers(0, 9), st.booleans()
    ),
    min_size=1,
    max_size=30,
)
SCHEMA = ctr.Schema({"i": ctr.Categorical(), "h": ctr.History("i", 3, times="at", now="t")}).adapt(
    {"i": list("vwxyz"), "h": [[]] * 5, "at": [[]] * 5, "t": [0] * 5}
)


def frame(events):
    return pd.DataFrame(events, columns=["u", "i", "t", "y"])


@settings(max_examples=20)
@given(EVENTS, st.integers(1, 8))
def test_no_history_age_or_count_holds_anything_from_its_own_time_or_later(events, block):
    recipe = Recipe("y", **KEYS, histories={"h": "i", "at": "t"}, max_history=3)
    with mock.patch("keras_ctr.events.timeline.BLOCK_ROWS", block):
        rows = EventRows(Timeline(recipe, SCHEMA, [open_table(frame(events))]))
        places, encoded = rows.to_frame([PLACE])[PLACE], ctr.data.encode(rows, SCHEMA)
    item, history, ages = (encoded[SCHEMA.input_name(name)] for name in ("i", "h", "at"))
    counts = np.expm1(np.asarray(ctr.layers.Repeats()(item, history))[:, 0])
    assert sorted(places) == list(range(len(events)))
    for row, (user, own, now, _) in enumerate(events[place] for place in places):
        past = sorted(
            (e for e in events if user and e[0] == user and e[2] < now and e[3]), key=lambda e: e[2]
        )[-3:]
        assert [SCHEMA.encoding("i").values[i - 2] for i in history[row] if i] == [e[1] for e in past]
        steps = ages[row][ages[row] > 0] - (SCHEMA.encoding("t").size - 32)
        assert steps.tolist() == [int(np.log2(1 + now - e[2])) for e in past]
        assert counts[row] == pytest.approx(sum(e[1] == own for e in past), abs=1e-5)


@settings(max_examples=12)
@given(EVENTS, st.booleans())
def test_a_negative_avoids_the_basket_or_all_of_the_users_items_and_keeps_nothing_of_its_positive(
    events, repeats
):
    log = frame(events).assign(price=np.arange(len(events)))  # Of equally usual prices, the latest counts.
    recipe = Recipe("clicked", **KEYS, item_columns=["price"], negatives=2, repeats=repeats)
    timeline = Timeline(recipe, {"i": ctr.Categorical(), "price": ctr.Numeric()}, [open_table(log)])
    rows = EventRows(timeline, sampler=uniform_negatives).to_frame(["i", "price", "clicked", PLACE])
    latest = log.sort_values("t", kind="stable").groupby("i")["price"].last()
    assert rows["price"].tolist() == latest[rows["i"]].tolist()
    for place, of_event in rows.groupby(PLACE):
        user, own, now, _ = events[place]
        taken = {own} | {e[1] for e in events if user and e[0] == user and (e[2] == now or not repeats)}
        choice = set(log["i"][log["t"] <= now]) - taken
        assert of_event["clicked"].tolist() == ([1, 0, 0] if choice else [1])
        assert choice.issuperset(of_event["i"][1:])


@settings(max_examples=15)
@given(EVENTS, EVENTS, st.integers(0, 30), st.integers(0, 30))
def test_remembered_events_fill_histories_as_the_whole_log_does_and_none_counts_twice(old, new, again, given):
    old = list({event[:3]: event for event in old}.values())
    new = [(user, item, time + 10, clicked) for user, item, time, clicked in new]
    recipe = Recipe("y", **KEYS, histories={"h": "i"}, max_history=3)
    kinds = {"i": ctr.Categorical()}
    latest = pa.concat_tables(Timeline(recipe, kinds, [open_table(frame(old))]).latest_events(3))
    assert max(Counter(latest["u"].to_pylist()).values(), default=0) <= 3
    past = Past(open_table(frame(old[-given:])), open_table(latest) if len(latest) else None)
    events = [*old[:again], *new]
    rows = EventRows(Timeline(recipe, kinds, [open_table(frame(events))], earlier=past)).to_frame(
        ["h", PLACE]
    )
    assert len(rows) == len(events)
    for history, (user, _, now, _) in zip(rows["h"], (events[place] for place in rows[PLACE]), strict=True):
        clicks = sorted((e[2], e[1]) for e in [*old, *new] if user and e[0] == user and e[2] < now and e[3])
        since = clicks[-3:][0][0] if clicks else 0
        # Events of one basket have no order, so any of the oldest basket's may be those that fit.
        assert not Counter(history) - Counter(item for time, item in clicks if time >= since)
        assert now < 10 or len(history) == min(len(clicks), 3)


def test_rows_without_an_item_are_no_examples_in_a_log_without_labels():
    log = open_table({"u": list("aaab"), "i": ["x", None, "y", "z"], "t": [1, 2, 3, 0]})
    recipe = Recipe("clicked", **KEYS, histories={"h": "i"}, max_history=1, negatives=1)
    rows = EventRows(Timeline(recipe, {}, [log]), sampler=uniform_negatives).to_frame(["i", "h", "clicked"])
    assert rows["i"][rows["clicked"] == 1].tolist() == ["x", "y", "z"]
    assert list(rows["h"][2]) == ["x"]
    assert len(EventRows(Timeline(recipe, {}, [log], labelled=False)).to_frame(["i"])) == 4
    with pytest.raises(ValueError, match="'i' is empty in every row"):
        Timeline(recipe, {}, [open_table({"u": ["a"], "i": [None], "t": [1]})])


def test_an_event_from_the_future_is_refused_by_its_row():
    with pytest.raises(ValueError, match="later than 't' in row 1"):
        ctr.data.encode({"i": ["v", "v"], "h": [["v"], ["w"]], "at": [[1], [6]], "t": [5, 5]}, SCHEMA)


def shop(users=150, baskets=3, lines=4):
    random = np.random.default_rng(0)
    basket = np.arange(users * baskets).repeat(lines)
    item = random.integers(40, size=len(basket))
    return pd.DataFrame(
        {
            "u": basket // baskets,
            "i": item,
            "t": basket % baskets * 1000 + basket // baskets,
            "invoice": [f"n{number}" for number in basket],
            "title": [
                f"Item{n}" if typo else f"item{n}"
                for n, typo in zip(item, random.random(len(item)) < 0.05, strict=True)
            ],
            "price": (item + 1) * random.uniform(0.95, 1.05, len(item)),
            "quantity": random.integers(1, 9, len(item)),
            "country": np.array(["fr", "de"])[basket // baskets % 2],
        }
    )


@pytest.mark.parametrize("split", ["last", "time"])
def test_baskets_are_split_whole_and_about_a_fifth_is_held_out(split):
    timeline = Timeline(Recipe("y", **KEYS), {}, [open_table(shop().assign(y=np.arange(1800) % 2))])
    splitter = Splitter({"y": "binary"}, split, time="t", user="u")
    parts = [part.source.to_frame(["u", "t"]) for part in splitter.split_events(timeline, ["train"]).values()]
    assert len(parts[0]) / len(shop()) == pytest.approx(0.8, abs=0.05)
    assert sum(len(part.drop_duplicates()) for part in parts) == 450


def test_a_table_and_a_timeline_hold_out_the_same_last_baskets():
    log = shop(users=60, baskets=12, lines=2).sample(frac=1, random_state=0).reset_index(drop=True)
    log = log.assign(y=log.index % 2, row=log.index)
    splitter = Splitter({"y": "binary"}, "last", time="t", user="u")
    timeline = Timeline(Recipe("y", **KEYS), {"row": ctr.Numeric()}, [open_table(log)])
    for parts in splitter.split_rows({"train": open_table(log)}), splitter.split_events(timeline, ["train"]):
        for name, basket in (("valid", 10), ("test", 11)):
            assert sorted(parts[name].source.to_frame(["row"])["row"]) == [
                *log.index[log["t"] // 1000 == basket]
            ]


def planned(log, **events):
    return plan_columns(open_table(log), {}, None, None, ctr.Columns(), ctr.Events(**KEYS, **events))


def test_columns_that_mostly_follow_the_item_are_its_own_and_those_of_a_line_are_left_out():
    plan = planned(shop())
    assert plan.recipe.item_columns == ["title", "price"]
    assert set(plan.kinds) == {"u", "i", "title", "price", "country", "i_history", "title_history"}


def test_the_kind_of_an_event_is_no_column_of_the_item():
    logins = shop().assign(i=None, title=None, price=None, quantity=None, action="login")
    log = pd.concat([shop().assign(action="buy"), logins])
    assert planned(log).recipe.item_columns == ["title", "price"]


def test_a_copied_column_that_would_mark_the_negatives_is_named():
    with pytest.raises(ValueError, match="'title' partly follows 'i'"):
        planned(shop().assign(t=range(1800)).drop(columns="invoice"), item_columns=["price"])


def test_sample_negatives_can_draw_what_was_bought_before():
    log = {"u": ["a", "a"], "i": ["x", "y"], "t": [1, 2]}
    assert ctr.data.sample_negatives(log, user="u", item="i", basket="t", time=False)["i"].tolist() == list(
        "xyyx"
    )


@settings(max_examples=20)
@given(EVENTS, EVENTS)
def test_no_rate_holds_a_label_from_its_own_time_or_later(first, second):
    days = frame(first), frame(second).assign(t=lambda log: log["t"] + 10)
    schema = ctr.Schema({"i": ctr.Categorical(), "rate": ctr.Rate("i", time="t")}).adapt(days[0], label="y")
    schema, log = schema.extend(days[1], label="y"), pd.concat(days)
    rates, encoded = schema.encoding("rate"), ctr.data.encode(days[1], schema)[schema.input_name("rate")]
    for (_, row), figures in zip(days[1].iterrows(), encoded, strict=True):
        start = max(end for end in rates.ends if end <= row["t"] * 10**9) / 10**9
        before = log["y"][(log["i"] == row["i"]) & (log["t"] < start)]
        assert 10 <= start <= row["t"]
        rate = (before.sum() + 2 * log["y"].mean()) / (len(before) + 2)
        of_rate, of_count = rates.ramps()
        expected = (
            np.interp(rate, rates.rate_knots, of_rate),
            np.interp(np.log1p(len(before)), np.log1p(rates.count_knots), of_count),
        )
        np.testing.assert_allclose(figures[2:], expected, atol=1e-4)


@settings(max_examples=15)
@given(EVENTS)
def test_a_trend_counts_the_clicks_of_the_period_before(events):
    log = frame(events)
    schema = ctr.Schema({"i": ctr.Categorical(), "trend": ctr.Trend("i", time="t")}).adapt(log, label="y")
    trends, encoded = schema.encoding("trend"), ctr.data.encode(log, schema)[schema.input_name("trend")]
    counts = np.expm1(encoded / 4 * np.log1p(trends.highest))
    edges = [0, 0, *(end / 10**9 for end in trends.ends[:-1])]
    for row, (latest, in_training) in zip(log.itertuples(), counts, strict=True):
        clicks, (*_, start, end) = log["t"][(log["i"] == row.i) & log["y"]], [e for e in edges if e <= row.t]
        assert in_training == pytest.approx(clicks.between(start, end, "left").sum(), abs=1e-4)
        assert latest == pytest.approx((clicks >= edges[-1]).sum(), abs=1e-4)


def test_one_buyers_discount_does_not_become_the_items_price():
    log = open_table({"u": list("abc"), "i": list("xxx"), "t": [1, 2, 3], "price": [5, 5, 4], "y": [1, 0, 1]})
    for negatives, price in ((1, 5), (0, 4)):
        recipe = Recipe("y", **KEYS, item_columns=["price"], negatives=negatives)
        assert Timeline(recipe, {"price": ctr.Numeric()}, [log]).catalog["price"].to_pylist() == [price]
