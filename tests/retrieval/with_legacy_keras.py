"""Tests on the real TensorFlow Recommenders. test_retrieval.py runs them with TF_USE_LEGACY_KERAS=1."""

import keras
import numpy as np
import pandas as pd
import pytest
import serving_cases
from scipy.special import logsumexp
from serving_cases import CANDIDATE_COLUMNS, awkward_rows, http

import keras_ctr as ctr
from keras_ctr.recommend import catalog
from keras_ctr.retrieval import Recommender, TwoTower, fit


@pytest.fixture(scope="module")
def log():
    return serving_cases.click_log()


@pytest.fixture(scope="module")
def items(log):
    return log[CANDIDATE_COLUMNS].drop_duplicates("item_id")


@pytest.fixture(scope="module")
def models(log):
    keras.utils.set_random_seed(0)
    schema = serving_cases.every_kind(log)
    retriever = TwoTower(schema, candidate_columns=CANDIDATE_COLUMNS, embedding_dim=4)
    ranker = ctr.models.DIN(schema, embedding_dim=4, hidden_units=(8,), attention_units=(8,))
    return [serving_cases.spread_embeddings(model) for model in (retriever, ranker)]


@pytest.fixture(scope="module")
def recommender(models, log):
    return Recommender(models[0], log, ranker=models[1], k=3, shortlist=8)


def by_hand(users, items, stages, exclude_seen=True):
    """Scores every pair with `ctr.predict`, and keeps the best `count` at each (model, count)."""
    lists = []
    for number in range(len(users)):
        user = users.iloc[[number]].drop(columns=CANDIDATE_COLUMNS)
        pairs = user.merge(items, how="cross")
        if exclude_seen:
            pairs = pairs[~pairs["item_id"].isin(user["item_history"].iloc[0])]
        for model, count in stages:
            pairs = pairs.iloc[np.argsort(-ctr.predict(model, pairs), kind="stable")[:count]]
        lists.append(pairs["item_id"].tolist())
    return lists


def test_recommendations_are_the_rankers_best_of_the_retrievers_best(recommender, models, items):
    expected = by_hand(awkward_rows(), items, [(models[0], 8), (models[1], 3)])
    assert recommender.recommend(awkward_rows()) == expected
    assert expected != by_hand(awkward_rows(), items, [(models[0], 3)])
    assert expected != by_hand(awkward_rows(), items, [(models[1], 3)])


@pytest.mark.parametrize("exclude_seen", [True, False])
def test_retrieval_alone_and_a_catalog_smaller_than_k(models, items, exclude_seen):
    lists = Recommender(models[0], items, k=100, exclude_seen=exclude_seen).recommend(awkward_rows())
    assert lists == by_hand(awkward_rows(), items, [(models[0], 100)], exclude_seen)
    assert ("i1" in lists[3]) != exclude_seen  # the oldest event of that user, beyond max_length


def test_the_last_row_of_an_item_counts_and_rows_without_an_id_do_not(models, items):
    changed = items.head(5).assign(price=[1e6, 0.0, 1e6, 0.0, 1e6], genres="retro")
    table = pd.concat([items, changed, changed.head(1).assign(item_id=None)])
    expected = by_hand(awkward_rows(), pd.concat([changed, items.iloc[5:]]), [(models[0], 100)])
    assert Recommender(models[0], table, k=100).recommend(awkward_rows()) == expected


def test_the_export_recommends_what_python_does(recommender, models, log, items, tmp_path):
    recommender.export(tmp_path)
    everything = awkward_rows().head(1).assign(item_history=[list(items["item_id"])[1:]])
    everything = everything.assign(category_history=[list(items["category"])[1:]])
    users = pd.concat([awkward_rows(), everything, log.tail(70)])
    expected = recommender.recommend(users)
    assert expected[5] == [items["item_id"].iloc[0]]
    with ctr.export.local_server(tmp_path) as url:
        client = ctr.export.Client(url, "ctr")
        assert client.recommend(users) == expected
        np.testing.assert_allclose(client.predict(users), ctr.predict(models[1], users), atol=1e-5)
        wrong = {"signature_name": "recommend", "inputs": serving_cases.padded_json(awkward_rows())[0]}
        assert (
            "must have the shape" in http("POST", f"{url}/v1/models/ctr:predict", json=wrong).json()["error"]
        )


def test_the_loss_is_a_softmax_over_the_batch_corrected_for_popularity():
    rows = pd.DataFrame({"user": list("abcde"), "item": list("xxyzz"), "clicked": [1, 1, 1, 1, 0]})
    schema = ctr.Schema({"user": ctr.Categorical(), "item": ctr.Categorical()}).adapt(rows)
    model = serving_cases.spread_embeddings(TwoTower(schema, candidate_columns=["item"], embedding_dim=3))
    clicks = rows.head(4)
    scores = ctr.predict(model, clicks[["user"]].merge(clicks[["item"]], how="cross")).reshape(4, 4)
    logits = scores - np.log([3, 3, 2, 2])  # each item's clicks, plus one
    logits[0, 1] = logits[1, 0] = -np.inf  # a row's own item is not its negative
    expected = np.mean(logsumexp(logits, axis=1) - np.diag(logits))
    history = fit(model, rows, label="clicked", epochs=1, verbose=0)
    assert history["loss"] == pytest.approx([expected], rel=1e-5)


def test_training_finds_each_users_group_and_stops_early():
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    users = rng.integers(20, size=1200)
    rows = pd.DataFrame({"user": users, "item": users % 4 * 10 + rng.integers(5, size=len(users))})
    schema = ctr.Schema({"user": ctr.Categorical(), "item": ctr.Categorical()}).adapt(rows)
    model = TwoTower(schema, candidate_columns=["item"], embedding_dim=8)
    history = fit(
        model, rows[:1000], valid=rows[1000:], epochs=100, batch_size=100, learning_rate=0.05, verbose=0
    )
    assert len(history["val_loss"]) < 100
    for user, best in enumerate(Recommender(model, rows, k=5).recommend({"user": range(20)})):
        assert sorted(map(int, best)) == [user % 4 * 10 + offset for offset in range(5)]


def test_bad_input(models, log, monkeypatch):
    retriever, ranker = models
    with pytest.raises(ValueError, match="not a two-tower model"):
        fit(ranker, log)
    with pytest.raises(ValueError, match="never 1"):
        fit(retriever, log.assign(clicked=0), label="clicked")
    with pytest.raises(ValueError, match="different schemas"):
        Recommender(retriever, log, ranker=ctr.models.FM(serving_cases.every_kind(log.head(50))))
    with pytest.raises(ValueError, match="k <= shortlist"):
        Recommender(retriever, log, ranker=ranker, k=20, shortlist=10)
    with pytest.raises(ValueError, match="'price' is missing"):
        Recommender(retriever, log.drop(columns="price"))
    with pytest.raises(ValueError, match="empty in every row"):
        Recommender(retriever, log.assign(item_id=None))
    monkeypatch.setattr(catalog, "MAX_CATALOG_ITEMS", 5)
    with pytest.raises(ValueError, match="over 5 items"):
        Recommender(retriever, log)


def test_two_towers_are_a_source_of_a_run_that_saves_and_serves(tmp_path):
    steps = np.arange(6000) % 6
    starts = np.random.default_rng(0).integers(300, size=1000).repeat(6)
    log = pd.DataFrame({"user": np.arange(6000) // 6, "item": (starts + steps) % 300, "time": steps})
    events = ctr.Events(user="user", item="item", time="time", max_history=5, sources=["two_tower"])
    run = ctr.train(log, events=events, fitting=ctr.Fitting(epochs=2), out=tmp_path)
    top = run.metrics["top_k"]
    assert top["two_tower alone"]["hit_rate"] > 5 * top["popular"]["hit_rate"]
    loaded = ctr.Run.load(tmp_path)
    np.testing.assert_equal(loaded.retriever.get_weights(), run.retriever.get_weights())
    users = ctr.data.latest_history(log[:60], user="user", time="time", columns=run.recipe.histories)
    with ctr.export.local_server(tmp_path / "serving") as url, ctr.export.Client(url, "ctr") as client:
        assert (
            client.recommend(users) == loaded.recommend(log[:60]).groupby("user")["item"].agg(list).tolist()
        )
