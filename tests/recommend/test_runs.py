"""The road from a log to a served list."""

import io
import json
import pickle

import keras
import numpy as np
import pandas as pd
import pytest

import keras_ctr as ctr
from keras_ctr.cli import main

EVENTS = ctr.Events(user="user", item="item", time="time")
QUICK = {"events": EVENTS, "fitting": ctr.Fitting(epochs=3), "verbose": False}
ITEMS = pd.DataFrame({"item": [f"i{n}" for n in range(400)], "shelf": np.arange(400) * 7919 % 5})


def walks(users=range(500), seed=0):
    """Each user takes six items in a row, so the next one is certain."""
    starts = np.random.default_rng(seed).integers(400, size=len(users)).repeat(6)
    steps = np.arange(len(starts)) % 6
    items = ITEMS["item"].to_numpy()[(starts + steps) % 400]
    return pd.DataFrame(
        {"user": [f"u{n}" for n in np.repeat(users, 6)], "item": items, "time": 10 * seed + steps}
    )


LOG = walks()


def served_lists(folder, run, log, **where):
    users = ctr.data.latest_history(
        log, user="user", time="time", columns=run.recipe.histories, max_length=10_000, **where
    )
    with ctr.export.local_server(folder / "serving") as url, ctr.export.Client(url, "ctr") as client:
        return dict(zip(users["user"], client.recommend(users), strict=True))


def by_user(top):
    return top.groupby("user")["item"].agg(list).to_dict()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return ctr.train(LOG, join=ITEMS, out=tmp_path_factory.mktemp("run"), **QUICK)


def test_the_default_finds_what_follows_and_drops_a_source_of_noise(run):
    top = run.metrics["top_k"]
    assert top["auto"]["ndcg"] > 0.9 > 0.1 > top["popular"]["ndcg"]
    assert run.metrics["verdict"]["fit_to_ship"]
    assert not run.metrics["sources"]["similar_categories"]["used"]
    assert list(run.metrics["models"]) == ["dnn", "dnn_with_columns"]
    assert "follows alone" in run.report
    assert (
        run.model.get_layer("follows").vote.numpy() > 0.9 > 0.2 > run.model.get_layer("popular").vote.numpy()
    )


def test_a_list_holds_nothing_that_its_user_has_had_even_if_only_the_run_remembers_it(run):
    top = run.recommend(LOG[5::6][:50])
    assert len(top) == 500
    assert top.merge(LOG).empty
    assert not run.recommend(LOG[:60], k=400, exclude_seen=False).merge(LOG).empty


@pytest.mark.loader
def test_the_server_a_loaded_run_and_predict_agree_with_recommend(run):
    top, loaded = run.recommend(LOG[:120]), pickle.loads(pickle.dumps(ctr.Run.load(run.path)))
    assert served_lists(run.path, run, LOG[:120].merge(ITEMS)) == by_user(top)
    pd.testing.assert_frame_equal(loaded.recommend(LOG[:120]), top)
    np.testing.assert_allclose(loaded.predict(top.assign(time=99)), top["score"], atol=1e-5)


def test_a_catalog_limits_the_lists_and_may_hold_new_items(run):
    catalog = pd.DataFrame({"item": ["i1", "i2", "new"], "shelf": 0})
    top = run.recommend({"user": ["stranger"], "item": ["i1"], "time": [1]}, catalog=catalog)
    assert top["item"].tolist() == ["i2", "new"]


def test_one_event_for_each_user_gives_the_popular_items_and_the_reason():
    log = pd.DataFrame({"user": range(60), "item": ["a"] * 30 + ["b"] * 20 + ["c"] * 10, "time": 1})
    run = ctr.train(log, **QUICK)
    assert by_user(run.recommend(log.iloc[[0, 59]])) == {"0": ["b", "c"], "59": ["a", "b"]}
    assert not run.metrics["verdict"]["fit_to_ship"]
    assert "Every user gets the popular items" in run.report


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"events": ctr.Events(user="user", item="item", time="time", sources=["magic"])}, "The sources are"),
        ({"columns": ctr.Columns(exclude=["item"])}, "must be read as their ids"),
        ({"weight": "weight"}, "is for rows with a label"),
    ],
)
def test_bad_options_are_refused_by_name(arguments, message):
    with pytest.raises(ValueError, match=message):
        ctr.train(LOG.assign(weight=1), **{**QUICK, **arguments})


def test_too_large_a_catalog_is_refused_before_training(monkeypatch):
    monkeypatch.setattr("keras_ctr.recommend.catalog.MAX_CATALOG_ITEMS", 100)
    with pytest.raises(ValueError, match="over 100 items"):
        ctr.train(LOG, **QUICK)


@pytest.mark.slow
def test_an_update_counts_old_and_new_events_and_one_of_noise_is_refused(run):
    newer = run.update(walks(range(500, 800), seed=1), verbose=False)
    assert newer.metrics["update"]["accepted"]
    counts = newer.model.get_layer("popular").counts.numpy()[:, 0]
    assert counts.sum() == len(LOG) + 1800
    assert newer.metrics["top_k"]["auto"]["ndcg"] > 0.9

    # Users who jump by seven drown out the rule, and the latest events follow the rule again.
    noise = walks(range(800, 8800), seed=2)
    noise["item"] = ITEMS["item"].to_numpy()[(noise.index // 6 + 7 * (noise.index % 6)) % 400]
    last = walks(range(9000, 9300), seed=3)
    worse = run.update(
        pd.concat([noise, last[last["time"] < 31]]), test=last[last["time"] == 31], verbose=False
    )
    assert not worse.metrics["update"]["accepted"]


@pytest.mark.slow
def test_din_dien_and_a_users_function_work_as_the_ranker(tmp_path):
    def own(schema):
        inputs = schema.inputs()
        return keras.Model(inputs, keras.ops.sigmoid(ctr.layers.Linear(schema)(inputs)))

    events = ctr.Events(user="user", item="item", time="time", max_history=5, ages=True)
    for model in ("dien", own, "din"):
        run = ctr.train(LOG, join=ITEMS, model=model, **{**QUICK, "events": events})
        assert run.metrics["top_k"][run.metrics["model"]]["ndcg"] > 0.8
    run.save(tmp_path)
    rows = ctr.data.add_history(LOG[:12].merge(ITEMS), user="user", time="time", columns=run.recipe.histories)
    assert set(ctr.explain(ctr.Run.load(tmp_path).model, rows)["kind"]) == {"history"}


@pytest.mark.slow
@pytest.mark.loader
def test_a_labelled_log_gets_a_click_model_and_lists_without_what_a_user_disliked(tmp_path):
    """Every other user has already had, and disliked, the very item that would follow."""
    liked = LOG.assign(rating=5)
    following = LOG[5::12].assign(item=lambda rows: [f"i{(int(i[1:]) + 1) % 400}" for i in rows["item"]])
    others = LOG.assign(item=ITEMS["item"].sample(len(LOG), replace=True, random_state=0).to_numpy())
    log = pd.concat([liked, following.assign(rating=1, time=0), others.assign(rating=2)], ignore_index=True)
    ctr.train(log, label="rating>=4", model="fm", out=tmp_path, **QUICK)
    run = ctr.Run.load(tmp_path)
    top = run.recommend(log)
    assert run.recommender is not run.model
    assert run.metrics["top_k"]["fm"]["ndcg"] > 0.9
    assert top.merge(log).empty
    assert served_lists(tmp_path, run, log.assign(liked=log["rating"] >= 4), where="liked") == by_user(top)


@pytest.mark.slow
@pytest.mark.loader
def test_from_a_shops_files_to_a_served_top_ten_that_survives_an_update(tmp_path, capsys):
    def cli(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main(list(map(str, arguments)))
        return capsys.readouterr().out

    orders, items = ctr.datasets.generate_orders(rows=16_000)
    orders.columns, items = ["user", "item", "time"], items.rename(columns={"item_id": "item"})
    old, new, folder = tmp_path / "old.csv", tmp_path / "new.csv", tmp_path / "run"
    orders[:12_000].to_csv(old, index=False)
    orders[12_000:].to_csv(new, index=False)
    items.to_parquet(side := tmp_path / "items.parquet")
    cli("train", old, "--join", side, "--user", "user", "--item", "item", "--time", "time", "--out", folder)
    side.unlink()

    measured = json.loads(cli("evaluate", folder, new, "--earlier", old, "--top", 10))
    assert measured["auto"]["precision"] > 2 * measured["popular"]["precision"]
    assert json.loads(cli("evaluate", folder, new))["auc"] > 0.7
    top = pd.read_csv(io.StringIO(cli("recommend", folder, old, "--k", 10)))
    assert list(top) == ["user", "item", "rank", "score"]
    assert served_lists(folder, ctr.Run.load(folder), orders[:12_000].merge(items)) == by_user(top)

    cli("update", folder, new)
    assert ctr.Run.load(folder).recommend(new, k=2)["rank"].max() == 2
