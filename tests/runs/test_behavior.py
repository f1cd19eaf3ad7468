"""Impressions that are scored from a second log, and as lists."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score

import keras_ctr as ctr
from keras_ctr.cli.app import main

ROWS, BEHAVIOR, ITEMS = ctr.datasets.generate_searches(1200)
KEYS = {"user": "user_id", "item": "item_id", "time": "timestamp"}
EVENTS = ctr.Events(**KEYS, action="action", request="search_id")
QUICK = {"label": "clicked", "model": "fm", "fitting": ctr.Fitting(epochs=1), "verbose": False}

# Other users, whose items but for the first hundred are new to the run.
LATER, LATER_BEHAVIOR, _ = ctr.datasets.generate_searches(48, seed=1)
for table in (LATER, LATER_BEHAVIOR):
    table["user_id"] = table["user_id"].str.replace("u", "u90")
    table["item_id"] = table["item_id"].where(table["item_id"].str.len() < 3, table["item_id"] + "00")
    table["timestamp"] += 40 * 86_400

pytestmark = pytest.mark.filterwarnings("ignore:.*(does not beat|drifted|have no row in|times the observed)")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("behavior")
    fitting = ctr.Fitting(epochs=3, model_options={"embedding_dim": 4, "attention_units": (8,)})
    settings = {**QUICK, "model": "din", "fitting": fitting}
    ctr.train(ROWS, behavior=BEHAVIOR, join=ITEMS, events=EVENTS, out=folder, **settings)
    return ctr.Run.load(folder)


@pytest.fixture(scope="module")
def scores(run):
    return run.predict(LATER, behavior=LATER_BEHAVIOR)


def described(table):
    return table.merge(ITEMS, how="left")


def test_the_behavior_gains_and_the_clicks_in_it_give_nothing_away(run):
    test, gain = run.metrics["test"], run.metrics["behavior_gain"]
    blind = run.metrics["baselines"]["dnn without behavior"]["test"]
    assert 0.7 < test["auc"] < 0.92
    assert gain["auc"] == pytest.approx(test["auc"] - blind["auc"])
    assert gain["auc_low"] > 0
    assert "The behavior gains" in run.report
    assert "the order shown" in run.report


def test_the_order_shown_is_measured_by_the_column_of_positions(run):
    clicks = ROWS.nlargest(run.metrics["test"]["rows"], "timestamp").query("clicked == 1")
    assert run.metrics["order_shown"]["column"] == "position"
    assert run.metrics["order_shown"]["mrr"] == pytest.approx((1 / clicks["position"]).mean())


def test_evaluate_gives_the_mrr_and_ndcg_of_the_scores(run, scores):
    metrics = run.evaluate(LATER, behavior=LATER_BEHAVIOR)
    ranks = pd.Series(scores).groupby(LATER["search_id"]).rank(ascending=False)
    assert metrics["lists"] == 48
    assert metrics["mrr"] == pytest.approx((1 / ranks[LATER["clicked"] == 1]).mean())
    labels = LATER["clicked"].to_numpy().reshape(-1, 10)
    assert metrics["ndcg"] == pytest.approx(ndcg_score(labels, scores.reshape(-1, 10)))


@settings(max_examples=8)
@given(st.integers(0, 47), st.integers(0, 2**31), st.sampled_from([0.0, 0.5, 1.0]))
def test_events_at_or_after_a_rows_time_never_change_its_score(run, scores, search, seed, share):
    random, own = np.random.default_rng(seed), (LATER["search_id"] == search).to_numpy()
    user, now = LATER[own].iloc[0][["user_id", "timestamp"]]
    is_later = LATER_BEHAVIOR["timestamp"] >= now
    changed = LATER_BEHAVIOR[is_later].sample(frac=share, random_state=seed)
    changed["item_id"] = random.choice(LATER["item_id"][own], len(changed))
    added = LATER[own].sample(70, replace=True, random_state=seed).assign(action="save", user_id=user)
    added["timestamp"] += random.choice([0, 0, 1, 500], len(added))
    log = pd.concat([added[list(BEHAVIOR)], LATER_BEHAVIOR[~is_later], changed])
    np.testing.assert_array_equal(run.predict(LATER, behavior=log)[own], scores[own])


def test_an_item_that_was_just_saved_gains_even_if_it_is_unknown(run):
    rows = LATER[:10].assign(item_id=[f"i99{number}9" for number in range(10)])
    log = LATER_BEHAVIOR[LATER_BEHAVIOR["timestamp"] < rows["timestamp"][0]].query("user_id == 'u900'")
    log = log.assign(action=["view", "view", "view", "save"])
    saved = log.assign(item_id=[*log["item_id"][:3], rows["item_id"][6]])
    before, after = (run.predict(rows, behavior=each) for each in (log, saved))
    assert (after / before).argmax() == 6
    assert after[6] > 1.1 * before[6]


def test_a_score_depends_on_its_own_list_alone_and_not_on_the_order_of_rows(run, scores):
    some = LATER[LATER["search_id"] % 3 == 0].sample(frac=1, random_state=0)
    np.testing.assert_allclose(run.predict(some, behavior=LATER_BEHAVIOR), scores[some.index], atol=1e-6)
    dearer = LATER[:10].assign(price=LATER["price"][:10] * ([1] + [9] * 9))
    assert abs(run.predict(dearer, behavior=LATER_BEHAVIOR)[0] - scores[0]) > 1e-4


def test_a_list_has_the_time_of_its_earliest_row(run, scores):
    scrolled = LATER.assign(timestamp=LATER["timestamp"] + LATER["position"] - 1)
    np.testing.assert_array_equal(run.predict(scrolled, behavior=LATER_BEHAVIOR), scores)


def test_remembered_events_count_once_whether_they_are_given_again_or_not(run):
    rows = ROWS[-80:]
    given = run.predict(rows, behavior=BEHAVIOR)
    # A row may then stand elsewhere in its batch, which changes the rounding.
    np.testing.assert_allclose(run.predict(rows, behavior=BEHAVIOR[:0]), given, rtol=1e-5)
    assert run.explain(rows, behavior=BEHAVIOR)["events_ago"].max() == 4 * 4 + 3


@pytest.mark.parametrize(
    "times",
    [
        lambda seconds: seconds * 1000,
        lambda seconds: pd.to_datetime(seconds, unit="s"),
        lambda seconds: pd.to_datetime(seconds, unit="s", utc=True).dt.tz_convert("Asia/Tokyo").astype(str),
    ],
)
def test_the_logs_may_spell_their_times_differently(run, scores, times, tmp_path):
    log = LATER_BEHAVIOR.assign(timestamp=times(LATER_BEHAVIOR["timestamp"]))
    log.rename(columns=str.upper).to_csv(tmp_path / "log.csv", sep=";", index=False)
    np.testing.assert_array_equal(run.predict(LATER, behavior=tmp_path / "log.csv"), scores)


def test_rows_with_finer_times_than_the_log_do_not_see_their_own_click(run, scores):
    finer = LATER.assign(timestamp=LATER["timestamp"] * 1000 + 400)
    np.testing.assert_allclose(run.predict(finer, behavior=LATER_BEHAVIOR), scores, atol=1e-4)


def test_explain_names_the_events_that_a_row_attended_to(run):
    rows = LATER.sample(frac=1, random_state=0)
    lines = run.explain(rows, behavior=LATER_BEHAVIOR).query("row == 5").sort_values("events_ago")
    row = rows.iloc[5]
    events = LATER_BEHAVIOR.query("user_id == @row.user_id and timestamp < @row.timestamp")[::-1]
    assert lines["value"].tolist() == events["item_id"].tolist()
    assert lines["action"].tolist() == events["action"].tolist()
    assert lines["seconds_ago"].tolist() == (row["timestamp"] - events["timestamp"]).tolist()
    assert set(lines["other_value"]) == {row["item_id"]}
    assert lines["weight"].sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.loader
def test_the_server_gives_the_offline_scores_from_raw_events(run, scores):
    rows, log = described(LATER), described(LATER_BEHAVIOR)
    with ctr.export.local_server(run.path / "serving") as url, ctr.export.Client(url, "ctr") as client:
        np.testing.assert_allclose(client.predict(rows[::-1], behavior=log), scores[::-1], atol=1e-5)
        for _, shown in rows[:60].groupby("search_id"):
            own = log[log["user_id"] == shown["user_id"].iloc[0]]
            served = client.rank(shown.iloc[0], shown, behavior=own[::-1])
            np.testing.assert_allclose(served, scores[shown.index], atol=1e-5)

        # Two callers' requests, merged and padded as the server's batching does it.
        lists = [rows[:10], rows[70:77]]
        alone = [run.predict(shown, behavior=LATER_BEHAVIOR) for shown in lists]
        events = [log[log["user_id"] == shown["user_id"].iloc[0]] for shown in lists]

        def padded(tables, column, width):
            fill = 0 if column in ("timestamp", "price", "position") else ""
            return [[*each[column].fillna("").tolist(), *[fill] * (width - len(each))] for each in tables]

        inputs = {f"{column}_history": padded(events, column, 60) for column in log if column != "user_id"}
        inputs |= {
            column: padded(lists, column, 10) for column in ("item_id", "category", "price", "position")
        }
        inputs["timestamp"] = [int(shown["timestamp"].iloc[0]) for shown in lists]
        body = {"signature_name": "rank", "inputs": inputs}
        reply = requests.post(f"{url}/v1/models/ctr:predict", json=body, timeout=30).json()
        for served, expected in zip(reply["outputs"], alone, strict=True):
            np.testing.assert_allclose(served[: len(expected)], expected, atol=1e-5)

        inputs["timestamp_history"][0][:2] = inputs["timestamp_history"][0][1::-1]
        assert (
            "oldest event first" in requests.post(f"{url}/v1/models/ctr:predict", json=body, timeout=30).text
        )
        with pytest.raises(ValueError, match="one user's events"):
            client.rank(rows.iloc[0], rows[:10], behavior=log)
        with pytest.raises(ValueError, match="one list, which holds 1,000"):
            client.rank(rows.iloc[0], pd.concat([rows] * 3), behavior=log[:0])


def shifted(seconds):
    return BEHAVIOR.assign(timestamp=BEHAVIOR["timestamp"] + seconds)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"behavior": BEHAVIOR.assign(user_id="x" + BEHAVIOR["user_id"])}, "No 'user_id' of the behavior"),
        ({"behavior": shifted(-3600)}, "another time zone: users act 1 hour"),
        ({"behavior": shifted(19_800)}, r"another time zone: users act 5.5 hour\(s\) after"),
        ({"behavior": shifted(40 * 86_400)}, "come too late for every row"),
        ({"behavior": BEHAVIOR.assign(timestamp=BEHAVIOR["timestamp"] // 3600)}, "in another unit"),
        ({"behavior": BEHAVIOR.drop(columns="item_id")}, "The item column 'item_id' is missing"),
        ({"behavior": BEHAVIOR.drop(columns="action")}, "'action' is missing from the behavior"),
        ({"behavior": BEHAVIOR[:0]}, "no rows in the"),
        ({"behavior": None}, "is a column of"),
        ({"events": ctr.Events(user="user_id", item="item_id")}, "so it needs"),
        ({"events": ctr.Events(request="search_id"), "behavior": None}, "names lists of items"),
        ({"events": ctr.Events(item="item_id", request="page"), "behavior": None}, "a list of 12,000 rows"),
    ],
)
def test_logs_that_do_not_fit_train_nothing(arguments, message):
    with pytest.raises(ValueError, match=message):
        ctr.train(ROWS.assign(page=1), **{"behavior": BEHAVIOR, "events": EVENTS, **QUICK, **arguments})


def test_scoring_refuses_a_log_that_is_absent_or_does_not_fit(run):
    with pytest.raises(ValueError, match="Pass those events with"):
        run.predict(LATER)
    with pytest.raises(ValueError, match="No 'user_id' of the behavior"):
        run.predict(LATER, behavior=BEHAVIOR)
    assert len(run.predict(LATER, behavior=BEHAVIOR, allow_unknown=["user_id"])) == len(LATER)
    with pytest.raises(ValueError, match="another time zone"):
        run.predict(ROWS, behavior=shifted(-7200))


def test_a_log_of_dates_shows_a_row_nothing_of_its_own_day():
    dated = BEHAVIOR.assign(timestamp=BEHAVIOR["timestamp"] // 86_400 * 86_400)
    run = ctr.train(ROWS, behavior=dated, events=ctr.Events(**KEYS), **QUICK)
    assert run.metrics["behavior_gain"]["auc_low"] < 0.02
    assert "a row sees none of its own day" in run.report


def test_lists_need_no_user_or_time_and_stay_on_one_side_of_a_random_split():
    rows = ROWS[:4000].drop(columns=["user_id", "timestamp"]).sample(frac=1, random_state=0)
    run = ctr.train(rows, events=ctr.Events(item="item_id", request="search_id"), **QUICK)
    for part in (run.metrics["valid"], run.metrics["test"]):
        assert part["rows"] == 10 * part["lists"]
    alone = rows[rows["search_id"] == 7]
    np.testing.assert_allclose(run.predict(alone), run.predict(rows)[rows["search_id"] == 7], atol=1e-6)


@pytest.mark.slow
@pytest.mark.loader
def test_the_commands_train_score_and_update_from_two_files(tmp_path, capsys):
    def cli(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main(list(map(str, arguments)))
        return capsys.readouterr().out

    rows, behavior, items = ctr.datasets.generate_searches(3000)
    cut, folder = rows["timestamp"].quantile(0.7), tmp_path / "run"
    for name, table in {"rows": rows, "log": behavior}.items():
        table[table["timestamp"] < cut].to_csv(tmp_path / f"old_{name}.csv", index=False)
        table[table["timestamp"] >= cut].to_csv(tmp_path / f"new_{name}.csv", index=False)
    items.to_csv(tmp_path / "items.csv", index=False)
    old, new = (
        [tmp_path / f"{age}_rows.csv", "--behavior", tmp_path / f"{age}_log.csv"] for age in ("old", "new")
    )
    roles = (
        "--label clicked --user user_id --item item_id --time timestamp --action action --request search_id"
    )
    cli("train", *old, *roles.split(), "--join", tmp_path / "items.csv", "--epochs", 3, "--out", folder)

    run = ctr.Run.load(folder)
    assert {"dnn", "din", "dien"} < run.metrics["models"].keys()
    assert json.loads(cli("evaluate", folder, *new))["mrr"] > run.metrics["order_shown"]["mrr"] + 0.15
    written = pd.read_csv(io.StringIO(cli("predict", folder, *new)))
    np.testing.assert_allclose(written["probability"], run.predict(written, behavior=behavior), atol=1e-6)
    assert "auc" in cli("compare", folder, folder, *new)

    cli("update", folder, *new)
    newer = ctr.Run.load(folder)
    assert newer.version == 2
    with ctr.export.local_server(folder / "serving") as url:
        served = ctr.export.Client(url, "ctr").predict(written.merge(items), behavior=behavior.merge(items))
    np.testing.assert_allclose(served, newer.predict(written, behavior=behavior), atol=1e-5)
