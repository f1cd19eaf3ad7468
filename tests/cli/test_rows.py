import io
import json

import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_ctr as ctr
from keras_ctr.clicks.preparation import prepare
from keras_ctr.data.holding_out import Splitter
from keras_ctr.data.planning import plan_columns
from keras_ctr.data.training_rows import first_rows
from keras_ctr.events.event_rows import EventRows
from keras_ctr.events.recipe import Recipe
from keras_ctr.events.timeline import Timeline
from keras_ctr.tables import open_table
from keras_ctr.training.defaults import default_batch_size

KEYS = {"user": "user_id", "item": "item_id", "time": "timestamp"}


def prepared_log(path, label):
    source, events = open_table(path), ctr.Events(**KEYS)
    plan = plan_columns(source, {label: "binary"}, None, None, ctr.Columns(), events)
    return prepare(first_rows({"train": source}, plan, events, True), None, ctr.Columns())


def frames(parts):
    return [part.source.to_frame() for part in parts.values()]


@given(st.integers(2, 9), st.integers(0, 2**31 - 1))
def test_a_random_split_shares_out_rare_clicks_and_every_row_once(tens, seed):
    rows = pd.DataFrame({"id": range(1000), "y": np.arange(1000) < 10 * tens})
    parts = Splitter({"y": "binary"}, seed=seed).split_rows({"train": open_table(rows)})
    assert [(part.rows, part.clicks) for part in parts.values()] == [
        (800, 8 * tens),
        (100, tens),
        (100, tens),
    ]
    assert sorted(pd.concat(frames(parts))["id"]) == list(range(1000))


def test_a_random_split_follows_the_seed_and_not_the_files(clicks, tmp_path):
    clicks[:1234].to_csv(tmp_path / "1.csv", index=False)
    clicks[1234:].to_csv(tmp_path / "2.csv", index=False)

    def held_out(table, seed):
        parts = Splitter({"clicked": "binary"}, seed=seed).split_rows({"train": open_table(table)})
        return frames(parts)[2]["timestamp"].astype(int).tolist()

    assert held_out(tmp_path, 0) == held_out(clicks, 0) != held_out(clicks, 1)


def test_a_labelled_log_is_split_by_time_and_only_training_rows_are_learned_from(clicks, tmp_path):
    log = clicks.assign(device=np.where(clicks.index < 2900, clicks["device"], "watch"))
    log.sample(frac=1, random_state=0).to_csv(tmp_path / "log.csv", index=False)
    prepared = prepared_log(tmp_path / "log.csv", "clicked")
    train, valid, test = (
        frame.assign(timestamp=frame["timestamp"].astype("int64") // 10**9)
        for frame in frames(prepared.parts)
    )
    assert (
        train["timestamp"].max()
        < valid["timestamp"].min()
        <= valid["timestamp"].max()
        < test["timestamp"].min()
    )
    assert "watch" not in prepared.schema.encoding("device").values
    assert "timestamp" not in prepared.schema
    assert prepared.recipe.item_columns == ["category", "price", "genres"]
    for row in test[:20].itertuples():
        past = log[
            (log["user_id"] == row.user_id) & (log["timestamp"] < row.timestamp) & (log["clicked"] == 1)
        ]
        assert list(row.item_id_history) == past["item_id"].tolist()[-50:]
        assert list(row.category_history) == past["category"].tolist()[-50:]


def test_decimal_commas_in_an_event_log_change_only_its_numbers(tmp_path):
    (path := tmp_path / "log.csv").write_text("u;i;t;price;y\na;1.234;1;2,50;1\na;1234;2;1.000,25;0\n")
    recipe = Recipe("y", user="u", item="i", time="t", histories={"h": "i"})
    kinds = {"i": ctr.Categorical(), "price": ctr.Numeric(), "h": ctr.History("i")}
    rows = EventRows(Timeline(recipe, kinds, [ctr.Files(path, decimal=",")])).to_frame()
    assert (rows["i"].tolist(), rows["price"].astype(float).tolist()) == (["1.234", "1234"], [2.5, 1000.25])


def test_an_earlier_log_fills_histories_and_an_overlap_counts_once():
    recipe = Recipe("y", user="u", item="i", time="t", histories={"h": "i"})
    log = pd.DataFrame({"u": [7] * 4, "i": list("abcd"), "t": [1, 2, 3, 4], "y": [1, 0, 1, 1]})

    def histories(new):
        timeline = Timeline(
            recipe,
            {"i": ctr.Categorical(), "h": ctr.History("i")},
            [open_table(new)],
            earlier=open_table(log),
            labelled=False,
        )
        return ["".join(cell) for cell in EventRows(timeline).to_frame()["h"]]

    assert histories(log[2:].astype(str)) == ["a", "ac"]
    assert histories(log[2:].drop(columns="y")) == ["a", "ac"]
    assert histories(pd.DataFrame({"u": [7, 7, 8], "i": list("xyz"), "t": [5, 6, 6], "y": None})) == [
        "acd",
        "acd",
        "",
    ]


@pytest.mark.parametrize(("rows", "size"), [(50, 32), (8_000, 64), (200_000, 1024), (50_000_000, 4096)])
def test_the_batch_size_suits_the_table(rows, size):
    assert default_batch_size(rows) == size


def test_din_goes_from_a_log_of_positives_to_an_export_that_ranks(cli, clicks, tmp_path):
    events = clicks[clicks["clicked"] == 1].drop(columns="clicked")
    events.to_csv(log := tmp_path / "events.csv", index=False)
    flags = [text for name, column in KEYS.items() for text in (f"--{name}", column)]
    small = ["--epochs", 1, "--max-history", 5, "--set", "hidden_units=4", "--set", "attention_units=4"]
    cli("train", log, "--out", tmp_path, "--model", "din", *flags, *small)

    columns = {"item_id_history": "item_id", "category_history": "category"}
    rows = ctr.data.add_history(events, user="user_id", time="timestamp", columns=columns)
    expected = ctr.predict(keras.models.load_model(tmp_path / "model.keras"), rows)
    events[-50:].to_csv(tmp_path / "latest.csv", index=False)
    scored = pd.read_csv(io.StringIO(cli("predict", tmp_path, tmp_path / "latest.csv", "--earlier", log).out))
    np.testing.assert_allclose(scored["probability"], expected[-50:], atol=1e-6)
    assert json.loads(cli("evaluate", tmp_path, log).out)["rows"] == pytest.approx(2 * len(events), abs=5)
    assert (tmp_path / "serving/1/assets.extra/rank_request.json").exists()
