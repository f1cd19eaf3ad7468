"""The test figures stand for fresh rows."""

import random
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from dependent_rows import GENERATORS, copies, customers, drifting, independent, leaking, lists
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import keras_ctr as ctr
from keras_ctr.clicks.preparation import prepare
from keras_ctr.clicks.verdict import _gain_sentence
from keras_ctr.data.planning import plan_columns
from keras_ctr.data.training_rows import first_rows
from keras_ctr.evaluation.metrics import Outcomes, summarize
from keras_ctr.tables import open_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {
    "label": "clicked",
    "model": "fm",
    "fitting": ctr.Fitting(epochs=3, batch_size=128),
    "verbose": False,
}
seeds = st.integers(0, 10_000).map(np.random.default_rng)


def prepared(table, split=None, columns=None, events=None, **held_out):
    columns, events, source = columns or ctr.Columns(), events or ctr.Events(), open_table(table)
    plan = plan_columns(source, {"clicked": "binary"}, None, None, columns, events, split)
    given = {"train": source} | {name: open_table(rows) for name, rows in held_out.items()}
    return prepare(first_rows(given, plan, events, long_histories=False), split, columns)


def frames(table, **arguments):
    return [part.source.to_frame() for part in prepared(table, **arguments).parts.values()]


def shared(parts, columns):
    train, valid, test = (set(map(tuple, part[columns].to_numpy())) for part in parts)
    return len(train & valid) + len(train & test) + len(valid & test)


def check_against_fresh_rows(generator, random, signal, **arguments):
    table, fresh = generator(random, 6000, signal)
    run = ctr.train(table, **arguments)
    reported, true = run.metrics["test"], roc_auc_score(fresh["clicked"], run.predict(fresh))
    # A test of one or two days has the luck of those days' rates, beside that of its rows.
    assert reported["auc_low"] < true + (0.15 if generator is drifting else 0.04)
    return run


@pytest.mark.slow
@pytest.mark.parametrize("generator", GENERATORS)
@settings(max_examples=3)
@given(seeds, st.sampled_from([0, 1.5]))
def test_the_reported_auc_is_never_far_above_that_of_fresh_rows(generator, random, signal):
    fitting = ctr.Fitting(epochs=6, batch_size=128)
    check_against_fresh_rows(generator, random, signal, label="clicked", fitting=fitting, verbose=False)


def test_random_labels_written_twice_are_not_fit_to_ship():
    run = check_against_fresh_rows(copies, np.random.default_rng(0), 0, **QUICK)
    assert not run.metrics["verdict"]["fit_to_ship"]


@settings(max_examples=8)
@given(seeds)
def test_copies_lists_and_customers_stay_on_one_side(random):
    assert shared(frames(copies(random, 2000, 1)[0]), ["user_id", "item_id", "price"]) == 0
    assert shared(frames(lists(random, 2000, 1)[0]), ["user_id"]) == 0
    assert shared(frames(customers(random, 2000, 1)[0]), ["customer_id"]) == 0


def test_a_list_needs_no_id_of_its_own_and_a_session_need_not_be_an_input():
    table = lists(np.random.default_rng(0), 4000, 1)[0]
    table = table.assign(user_id=table["user_id"] % 40, shelf_id=table["user_id"] // 40)
    parts = frames(table)
    assert shared(parts, ["user_id", "shelf_id"]) == 0 < shared(parts, ["user_id"])
    table = independent(np.random.default_rng(0), 2000).assign(session_id=np.arange(2000) // 4)
    assert shared(frames(table, columns=ctr.Columns(exclude=["session_id"])), ["session_id"]) == 0


@settings(max_examples=10)
@given(seeds, st.integers(3, 60), st.booleans())
def test_equal_rows_that_few_columns_make_natural_are_split_as_any_rows(random, values, is_a_rule):
    a, b = random.integers(values, size=(2, 3000))
    table = pd.DataFrame({"a_id": a, "b_id": b, "clicked": (a + b) % 2 if is_a_rule else a * 0})
    table["clicked"] |= (random.random(3000) < 0.3) & (not is_a_rule)
    found = prepared(table[:2500], test=table[2500:])
    assert not found.dependence.copies
    assert found.parts["test"].rows == 500


def test_a_whole_table_of_few_columns_that_is_written_twice_is_not_natural():
    table = independent(np.random.default_rng(0), 3000, 0).drop(columns="price")
    table["item_id"] %= 10
    assert shared(frames(pd.concat([table, table])), ["user_id", "item_id"]) == 0


def test_given_rows_that_training_holds_are_not_measured_on(tmp_path):
    table = independent(np.random.default_rng(0), 3000)
    table[1800:].to_csv(path := tmp_path / "test.csv", index=False)
    assert prepared(table[:2000], test=path).parts["test"].rows == 1000
    with pytest.raises(ValueError, match="2,000 of the 2,000 rows of test= are also training rows"):
        prepared(table[:2000], test=table[:2000])
    parts = frames(table[:2000], valid=table[2000:], test=table[2000:])
    assert shared(parts, list(table)) == 0
    assert sum(map(len, parts)) == 3000


DAYS = drifting(np.random.default_rng(0), 3000, 1)[0]
DATES = pd.to_datetime(DAYS["date"])
SECONDS = (DATES - pd.Timestamp(0)).dt.total_seconds().astype(int)
ROWS = DAYS.drop(columns="date").assign(truth_id=DATES.dt.day)


@pytest.mark.parametrize(
    "table",
    [
        ROWS.assign(date=DAYS["date"]),
        ROWS.assign(Datum=DATES.dt.strftime("%d.%m.%Y")).sample(frac=1, random_state=0),
        ROWS.assign(day=DATES.dt.day)[::-1],
        ROWS.assign(event_date=DATES.dt.strftime("%Y%m%d").astype(int)).sample(frac=1, random_state=0),
        ROWS.assign(t=SECONDS * 1000),
        ROWS.assign(date=DATES, timestamp=SECONDS + np.arange(3000) % 200),
        ROWS.assign(date=DATES.mask(ROWS.index % 100 == 7)),
        ROWS.assign(date=DATES, signup=DATES.sample(frac=1, random_state=0).to_numpy()),
    ],
    ids=["text", "shuffled", "counter", "digits", "epoch", "two of one event", "gaps", "beside a fact"],
)
def test_the_evident_time_column_splits_the_rows_and_orders_the_rates(table):
    found = prepared(table, columns=ctr.Columns(exclude=["truth_id"]))
    train, valid, test = (part.source.to_frame().dropna()["truth_id"] for part in found.parts.values())
    assert train.max() <= valid.min() <= valid.max() <= test.min()
    assert found.recipe.time not in found.schema
    assert found.schema["user_id_rate"].time == found.recipe.time
    inferred = ctr.Schema.infer(table, label="clicked", exclude=["truth_id"])
    assert inferred["user_id_rate"].time == found.recipe.time


def test_several_time_columns_are_asked_about_and_a_random_split_overrules():
    table = DAYS.assign(shipped=DATES + pd.Timedelta(days=2))
    model = ctr.models.FM(ctr.Schema.infer(table, exclude=["clicked"]))
    for call in (ctr.train, ctr.Schema.infer, lambda *rows, label: ctr.fit(model, *rows, label=label)):
        with pytest.raises(ValueError, match=r"(?s)'date', 'shipped'.*time=.*split='random'"):
            call(table, label="clicked")
    assert prepared(table, events=ctr.Events(time="shipped")).recipe.time == "shipped"
    assert {"date", "shipped"} <= set(prepared(table, split="random").schema)


def test_dates_that_describe_a_user_and_durations_are_inputs():
    shuffled = DATES.sample(frac=1, random_state=0).to_numpy()
    facts = {"birth_date": shuffled, "last_visit": shuffled, "time": np.arange(3000) % 70 / 7}
    found = prepared(ROWS.assign(**facts, hour=np.arange(3000) % 24))
    assert found.recipe.time is None
    assert set(facts) <= set(found.schema)


def test_fit_holds_out_the_latest_rows():
    table = DAYS.assign(clicked=(DAYS["price"] > 0) ^ (DAYS.index >= 2600))
    model = ctr.models.FM(ctr.Schema.infer(table[["price", "item_id"]]))
    arguments = {"label": "clicked", "epochs": 1, "learning_rate": 0.1, "verbose": False}
    assert ctr.fit(model, table, **arguments).history["val_auc"][0] < 0.35
    assert ctr.fit(model, table, split="random", **arguments).history["val_auc"][0] > 0.75


def test_a_leak_is_left_out_unless_its_kind_is_named():
    table = leaking(np.random.default_rng(0), 2000, 1)[0]
    found = prepared(table, events=ctr.Events(item="item_id"))
    assert "seconds" not in found.schema
    assert "gives the label 'clicked' away" in found.left_out["seconds"]
    assert "seconds" in prepared(table, columns=ctr.Columns(kinds={"seconds": ctr.Numeric()})).schema


@pytest.mark.parametrize("rate", [0.1, 0.52, 0.9])
def test_a_column_filled_for_some_clicks_alone_is_a_leak_at_any_click_rate(rate):
    random = np.random.default_rng(0)
    table = independent(random, 2000, 0).assign(clicked=random.random(2000) < rate)
    table["seconds"] = np.where(table["clicked"] & (random.random(2000) < 0.4), random.random(2000), np.nan)
    assert list(prepared(table).left_out) == ["seconds"]


def test_a_unique_id_in_a_log_without_labels_is_no_leak():
    log = ctr.datasets.generate_clicks(1500)[["user_id", "item_id", "timestamp"]]
    events = ctr.Events(user="user_id", item="item_id", time="timestamp")
    source = open_table(log.assign(event_id=[f"e{n}" for n in log.index]))
    assert not plan_columns(source, {}, None, None, ctr.Columns(), events).left_out


def test_ids_that_expire_are_left_out_and_the_baselines_are_calibrated():
    random = np.random.default_rng(0)
    table = independent(random, 6000).assign(session_id=np.arange(6000) // 20, ts=np.arange(6000) // 20)
    table["clicked"] *= random.random(6000) < np.where(table.index < 4800, 0.8, 0.3)
    metrics = ctr.train(table, **QUICK).metrics
    assert list(metrics["left_out"]) == ["session_id"]
    for record in (metrics, *metrics["baselines"].values()):
        assert record["valid"]["predicted_over_observed"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(("noise", "words"), [(1.01, "is level with"), (3, "beats")])
def test_only_a_gain_beyond_chance_is_a_win(noise, words):
    random = np.random.default_rng(0)
    labels = random.integers(2, size=500)

    def result(scores):
        outcomes = Outcomes(labels, expit(scores))
        return SimpleNamespace(outcomes=outcomes, test=summarize(outcomes, "binary", intervals=True))

    errors = random.normal(size=500)
    ours, theirs = result(labels + errors), result(labels + noise * errors + random.normal(0, 0.2, 500))
    assert ours.test["auc"] > theirs.test["auc"]
    baselines = {"constant rate": result(0 * errors), "logistic regression": theirs}
    assert f"{words} the logistic regression" in _gain_sentence("fm", ours, baselines, "binary")


def test_the_callers_random_state_is_kept():
    def draws():
        return random.random(), np.random.rand(), float(tf.random.uniform(()))

    def seed():
        random.seed(5), np.random.seed(5), tf.random.set_seed(5)

    seed()
    expected = draws()
    seed()
    ctr.train(independent(np.random.default_rng(0), 500), **QUICK)
    assert draws() == expected
