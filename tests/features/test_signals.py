"""Signals against their definitions in plain Python, for a table's rows and for a request's."""

import math
import statistics

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import keras_ctr as ctr
from keras_ctr.data.signal_columns import with_signals
from keras_ctr.events.recipe import Recipe
from keras_ctr.features.encoder import Encoder
from keras_ctr.features.signals import FUNCTIONS
from keras_ctr.tables import open_table

NOW, LENGTH = 1_767_225_600, 4
ITEMS = st.sampled_from(["a", "b", "new", "other", ""])
EVENTS = st.lists(
    st.tuples(st.integers(-2, 300), ITEMS, st.sampled_from(["view", "buy", "odd", ""])), max_size=7
)
SHOWN = st.lists(
    st.tuples(ITEMS, st.sampled_from([-2.0, 0.0, 1.5, 4.0, 4.0, 90.0, None])), min_size=1, max_size=6
)


def table_of(shown, events):
    events = sorted(events, key=lambda event: -event[0])
    items, prices = map(list, zip(*shown, strict=True))
    lists = {
        "time_history": [NOW - age for age, _, _ in events],
        "item_history": [item for _, item, _ in events],
        "action_history": [action for _, _, action in events],
        "item_list": items,
        "price_list": prices,
    }
    columns = {name: [values] * len(shown) for name, values in lists.items()}
    return pd.DataFrame(
        {"item": items, "price": pd.Series(prices, dtype=float), "time": NOW, **columns}
    ), events


@pytest.fixture(scope="module")
def schema():
    rows, _ = table_of([("a", 1.0), ("b", 5.0)], [(9, "a", "view"), (8, "a", "buy")])
    rows = rows.assign(user="u", search=1, clicked=[0, 1])
    keys = {"user": "user", "item": "item", "time": "time", "action": "action", "request": "search"}
    recipe = Recipe("clicked", max_history=LENGTH, behavior=True, **keys)
    plain, behavior = rows.select_dtypes("number").join(rows[["user", "item"]]), {"time": [NOW - 1]}
    kinds = {"item": ctr.Categorical(), "price": ctr.Numeric()}
    _, kinds = with_signals(open_table(plain), open_table(behavior), recipe, kinds, ())
    return ctr.Schema(kinds).adapt(rows)


def expected(item, price, shown, events):
    events = [event for event in events if event[0] > 0 and (event[1] or event[2])][-LENGTH:]
    numbers = [number for each, number in shown if each and number is not None]

    def doublings(count):
        return 1 + math.log2(1 + count)

    def ratio(first, second):
        return 0 if None in (first, second) else 9 + 8 * (first - second) / (abs(first) + abs(second) or 1)

    def rank(number):
        return sum((other < number) + (other == number) / 2 for other in numbers)

    def latest(places):
        if not places:
            return 0, 0, 0
        age, _, action = events[places[-1]]
        code = {"": 0, "odd": 1, "buy": 2, "view": 3}[action]
        return 1 + math.floor(math.log2(1 + age)), doublings(len(events) - 1 - places[-1]), code

    matches = [place for place, event in enumerate(events) if item and event[1] == item]
    visits = [place for place, event in enumerate(events) if event[1] and event[1] in dict(shown)]
    of_visited = [n for each, n in shown if visits and each == events[visits[-1]][1] and n is not None]
    visited, from_visit = min(of_visited, default=None), 0
    if None not in (price, visited):
        distance = rank(price) - rank(visited)
        from_visit = 9 + np.sign(distance) * 1.5 * math.log2(1 + abs(distance))
    idle, _, action = latest(range(len(events)))
    return {
        "events": doublings(len(events)),
        "idle_time": idle,
        "action": action,
        "item_count": doublings(len(matches)),
        **dict(zip(["item_age", "item_steps", "item_action"], latest(matches), strict=True)),
        "item_matches": [(place < len(events)) + (place in matches) for place in range(LENGTH)],
        "item_list": doublings(sum(bool(each) for each, _ in shown)),
        **dict(zip(["visit_age", "visit_steps", "visit_action"], latest(visits), strict=True)),
        "price_list": ratio(max(numbers, default=None), min(numbers, default=None)),
        "price_over_median": ratio(price, statistics.median(numbers) if numbers else None),
        "price_rank": 1 + 8 * rank(price) / len(numbers) if numbers and price is not None else 0,
        "price_over_visit": ratio(price, visited),
        "price_from_visit": from_visit,
    }


def check(inputs, schema, shown, events):
    for row, (item, price) in enumerate(shown):
        for name, value in expected(item, price, shown, events).items():
            found = np.asarray(inputs[schema.input_name(name)])
            np.testing.assert_allclose(found[row % len(found)], value, atol=1e-5, err_msg=name)


def test_every_signal_has_a_definition_here(schema):
    assert {schema[name].measure for name in expected("a", 1, [], [])} == set(FUNCTIONS)


@given(SHOWN, EVENTS)
def test_a_tables_rows(schema, shown, events):
    rows, events = table_of(shown, events)
    check(ctr.data.encode(rows, schema), schema, shown, events)


@given(SHOWN, EVENTS)
def test_a_requests_candidates(schema, shown, events):
    rows, events = table_of(shown, events)
    first, prices = rows.iloc[0], rows["price"].fillna(3e38).tolist()
    users = {name: tf.constant([first[name]], schema[name].raw_dtype) for name in schema.raw_columns[2:-1]}
    users["price_list"] = tf.constant([prices])
    candidates = {"item": tf.constant(rows["item"].tolist()), "price": tf.constant(prices)}
    encoder = Encoder(schema)
    check(encoder(users) | encoder(candidates, users, tf.zeros(len(rows), tf.int32)), schema, shown, events)


def test_an_item_earns_no_embedding_by_being_in_behavior(schema):
    rows, _ = table_of([("a", 1.0), ("b", 5.0)], [(9, "clicked before", "view")])
    assert ctr.Schema(schema).adapt(rows).encoding("item").values == ("a", "b")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"time_history": [[NOW - 1, NOW - 2]] * 2}, "List the oldest event first"),
        ({"price_list": [[1.0]] * 2}, "describe the same list, but their lengths differ"),
        ({"item_list": [["a"] * 1001] * 2}, "the limit for a list is 1,000"),
    ],
)
def test_rows_whose_lists_make_no_sense_are_refused(schema, change, message):
    rows, _ = table_of([("a", 1.0), ("b", 5.0)], [(9, "a", "view"), (8, "a", "buy")])
    with pytest.raises(ValueError, match=message):
        ctr.data.encode(rows.assign(**change), schema)
