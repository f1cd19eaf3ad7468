"""The measure of a top k, the negatives that train it, and the road from a log to a served list."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras_ctr.training.hard_negatives import HardNegatives
from scipy.special import logit
from sklearn.metrics import ndcg_score

import keras_ctr as ctr
from keras_ctr.cli import main
from keras_ctr.clicks.blending import blend, set_member
from keras_ctr.events.recipe import Recipe
from keras_ctr.events.timeline import Timeline
from keras_ctr.recommend.measuring import NextBaskets, top_metrics
from keras_ctr.retrieval.towers import Towers
from keras_ctr.tables import open_table

KEYS = {"user": "u", "item": "i", "time": "t"}


@given(st.permutations(range(8)), st.sets(st.integers(0, 7), min_size=1), st.integers(1, 6))
def test_the_metrics_match_scikit_learn_and_counting(order, basket, k):
    hits = len(basket & set(order[:k]))
    ndcg = ndcg_score([np.isin(order, list(basket))], [-np.arange(8)], k=k)
    found = top_metrics(np.array([order[:k]]), [np.array(sorted(basket))], k)
    np.testing.assert_allclose(found, [[hits > 0, hits / k, hits / len(basket), ndcg]])


def test_baselines_know_only_the_past_and_are_judged_on_the_next_basket_alone():
    past = [
        ("a", "x", 1),
        ("a", "y", 2),
        ("a", "y", 3),
        ("b", "z", 1),
        ("c", "z", 1),
        ("d", "z", 1),
        ("d", "w", 4),
    ]
    later = [("a", "y", 5), ("a", "q", 5), ("a", "z", 6), ("a", "w", 6), ("new", "z", 5)]
    logs = [open_table(pd.DataFrame(rows, columns=list("uit"))) for rows in (later, past)]
    timeline = Timeline(Recipe("y", **KEYS, negatives=1), {}, logs[:1], earlier=logs[1])
    judged = np.concatenate([block.logs == 0 for block in timeline.blocks()])
    found = NextBaskets(timeline, judged).of_baselines(~judged, 1, exclude_seen=False)
    assert found["buy again"].tolist() == [[1, 1, 0.5, 1]]
    assert found["popular"].tolist() == [[0, 0, 0, 0]]


def test_offsets_make_hard_negatives_count_as_one_uniform_negative():
    """Each item's draws, weighted by the odds that their offset stands for, must come to 1 / items."""
    log = pd.DataFrame({"u": "a", "i": [0, 0, 0, 1, *range(2, 8)], "t": range(10)})
    schema = ctr.Schema({"i": ctr.Categorical(), "h": ctr.History("i")}).adapt(log.assign(h=""))
    recipe = Recipe("y", **KEYS, histories={"h": "i"}, negatives=1, repeats=True)
    timeline = Timeline(recipe, schema, [open_table(log)])
    towers = Towers(ctr.retrieval.TwoTower(schema, candidate_columns=["i"], temperature=0.2))
    sampler = HardNegatives(timeline, towers, 40_000, np.ones(8, bool))
    (items,), (offsets,) = sampler(next(timeline.blocks(["h"])), np.array([4]))
    drawn = items[1:] >= 0
    assert np.ptp(np.bincount(items[1:][drawn])[[0, 1, 3]]) > 2000
    masses = np.bincount(items[1:][drawn], np.exp(offsets[1:][drawn]))
    np.testing.assert_allclose(masses, np.where(np.arange(8) == 2, 0, 1 / 8), atol=0.01)


def test_a_small_labelled_log_is_ranked_whole_with_its_rates(tmp_path):
    log = ctr.datasets.generate_clicks(1500)
    events = ctr.Events(user="user_id", item="item_id", time="timestamp", max_history=5)
    columns = ctr.Columns(kinds={"pair": ctr.Cross(["device", "category"])})
    fitting = ctr.Fitting(epochs=1)
    run = ctr.train(
        log, label="clicked", model="fm", events=events, columns=columns, fitting=fitting, verbose=False
    )
    assert list(run.metrics["top_k"]) == ["fm", "popular", "popular lately", "buy again"]
    top = run.recommend(log, k=3, exclude_seen=False).query("user_id == 'u3'")
    last = log[log["user_id"] == "u3"].iloc[-1]
    pairs = log.drop_duplicates("item_id").assign(
        user_id="u3", device=last["device"], timestamp=2e9, clicked=None
    )
    scores = pd.Series(run.predict(pairs, earlier=log), pairs["item_id"]).nlargest(3)
    assert (top["item_id"].tolist(), top["rank"].tolist()) == (scores.index.tolist(), [1, 2, 3])
    np.testing.assert_allclose(top["score"], scores, atol=1e-5)


def test_a_blend_takes_a_members_new_weights_and_keeps_the_others():
    rows = {"i": list("abcd")}
    schema = ctr.Schema({"i": ctr.Categorical()}).adapt(rows)
    members = {name: ctr.models.DNN(schema, hidden_units=(2,)) for name in ("first", "second")}
    mixture = blend(members, {"first": 0.25, "second": 0.75}, "mixture", "second")
    members["first"].set_weights([weight + 0.1 for weight in members["first"].get_weights()])
    set_member(mixture, "first", members["first"])
    encoded = ctr.data.encode(rows, schema)
    first, second, mixed = (logit(model(encoded).numpy()) for model in (*members.values(), mixture))
    np.testing.assert_allclose(mixed, 0.25 * first + 0.75 * second, atol=1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*not beat")
def test_held_out_events_are_learned_after_measuring_unless_the_user_chose_them(monkeypatch):
    monkeypatch.setattr("keras_ctr.training.ranking.SMALL_CATALOG", 20)
    orders, _ = ctr.datasets.generate_orders(rows=1200)
    events = ctr.Events(user="user_id", item="item_id", time="timestamp", max_history=5)
    refreshed, kept = (
        ctr.train(orders, model="fm", events=events, split=split, fitting=ctr.Fitting(epochs=1))
        for split in (None, "last")
    )
    assert all(refreshed.metrics[name] == kept.metrics[name] for name in ("test", "top_k"))
    counted = [
        ctr.Schema.from_model(r.model).encoding("item_id_trend").clicks.sum() for r in (refreshed, kept)
    ]
    assert counted == [len(orders), kept.origin["data"]["train"]["positives"]]
    assert not np.allclose(refreshed.retriever.get_weights()[0], kept.retriever.get_weights()[0])
    tables = (run.model.get_layer("embedding").get_weights()[0] for run in (refreshed, kept))
    np.testing.assert_array_equal(*tables)


@pytest.mark.slow
def test_from_a_shops_files_to_a_served_top_ten_that_survives_an_update(tmp_path, capsys):
    def cli(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main(list(map(str, arguments)))
        return capsys.readouterr().out

    orders, items = ctr.datasets.generate_orders(rows=16_000)
    cut = orders["timestamp"].quantile(0.75)
    for name, table in {
        "old": orders[orders["timestamp"] < cut],
        "new": orders[orders["timestamp"] >= cut],
    }.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    items.to_parquet(tmp_path / "items.parquet")
    old, new, folder = tmp_path / "old.csv", tmp_path / "new.csv", tmp_path / "run"
    keys = ["--user", "user_id", "--item", "item_id", "--time", "timestamp", "--ages", "--epochs", 3]
    cli("train", old, "--join", tmp_path / "items.parquet", *keys, "--model", "din", "--out", folder)
    (tmp_path / "items.parquet").unlink()

    measured = json.loads(cli("evaluate", folder, new, "--earlier", old, "--top", 10))
    assert measured["din"]["precision"] > max(
        measured[name]["precision"] for name in ("popular", "retriever alone")
    )
    top = pd.read_csv(io.StringIO(cli("recommend", folder, old, "--k", 10)))
    assert list(top) == ["user_id", "item_id", "rank", "score"]
    later = pd.read_csv(new)
    later = later[later["timestamp"] == later.groupby("user_id")["timestamp"].transform("min")]
    assert (
        measured["din"]["users"]
        == later["user_id"].isin(top["user_id"]).groupby(later["user_id"]).any().sum()
    )

    run, past = ctr.Run.load(folder), pd.read_csv(old).merge(items)
    users = ctr.data.latest_history(
        past, user="user_id", time="timestamp", columns=run.recipe.histories, max_length=10_000
    )
    users = users[:5].assign(timestamp=past["timestamp"].max())
    with ctr.export.local_server(folder / "serving") as url, ctr.export.Client(url, "ctr") as client:
        for served, (_, user) in zip(client.recommend(users), users.iterrows(), strict=True):
            offline = top[top["user_id"] == user["user_id"]]
            assert served == offline["item_id"].tolist()
            np.testing.assert_allclose(client.rank(user, offline.merge(items)), offline["score"], atol=1e-5)

    cli("update", folder, new, "--earlier", old, "--epochs", 1, "--force")
    assert ctr.Run.load(folder).recommend(new, k=2)["rank"].max() == 2
