"""Crosses and rates: their values, their limits, and that no row trains on its own label."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from encoded_arrays import arguments_of
from serving_cases import spread_embeddings
from sklearn.metrics import roc_auc_score

import keras_ctr as ctr
from keras_ctr.agents.layout import Layout
from keras_ctr.export.servable import Servable
from keras_ctr.features import keys, reading
from keras_ctr.recommend.catalog import Catalog
from keras_ctr.retrieval.towers import Towers
from keras_ctr.tables import open_table

FIXTURES = Path(__file__).parents[1] / "fixtures"
RAW = {"user": ctr.Categorical(min_count=50), "item": ctr.Categorical(), "price": ctr.Numeric()}
PAIR = ["user", "item"]


def log(rows=600, users=40, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "user": random.integers(users, size=rows),
            "item": random.choice(["a", "b", "c", ""], rows),
            "price": random.integers(50, size=rows) / 10,
            "y": random.integers(2, size=rows),
        }
    )


def adapted(table, **derived):
    return ctr.Schema(RAW | derived).adapt(table, label="y")


def encoded(table, schema, column="x"):
    return ctr.data.encode(table, schema)[schema.input_name(column)]


def folds_of(table, schema):
    return reading.read_cells(next(open_table(table).batches()), schema, RAW).folds


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(reading, "BATCH_ROWS", 100)
    monkeypatch.setattr(keys, "_FEWEST_TO_MERGE", 1)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("columns", [["user"], PAIR, ["price", "item"]], ids=str)
@pytest.mark.parametrize("task", ["binary", "regression"])
def test_a_rate_is_what_pandas_groups_give(columns, task):
    table = log()
    if task == "regression":
        table["y"] = table["y"] * 3.5 - table["user"]
    schema = adapted(table[:400], x=ctr.Rate(columns, smoothing=3)).extend(table[400:], label="y")
    table["fold"] = folds_of(table, schema)
    whole, own = (
        np.stack([table.groupby(by)["y"].transform(how) for how in ("count", "sum")])
        for by in (columns, [*columns, "fold"])
    )
    rate_knots, count_knots = schema.encoding("x").knots
    expected = []
    for counts, sums in (whole, whole - own):
        rates = (sums + 3 * table["y"].mean()) / (counts + 3)
        expected.append(np.interp(rates, rate_knots, range(len(rate_knots))))
        of_counts = np.interp(np.log1p(counts), np.log1p(count_knots), range(len(count_knots)))
        expected.append(len(rate_knots) + of_counts)
    np.testing.assert_allclose(encoded(table, schema), np.transpose(expected), atol=1e-5)


def test_a_rate_embeds_as_the_sum_of_two_interpolations():
    schema = adapted(log(), x=ctr.Rate(PAIR))
    inputs, layer = ctr.data.encode(log(seed=1), schema), ctr.layers.Linear(schema)
    layer(inputs)
    rows = np.random.default_rng(0).normal(size=schema.encoding("x").size)
    layer.embeddings.assign(np.pad(rows, (layer.embeddings.shape[0] - len(rows), 0))[:, None])
    terms = np.interp(inputs[schema.input_name("x")], range(len(rows)), rows)
    np.testing.assert_allclose(layer(inputs)[:, 0], terms[:, :2].sum(1), atol=1e-5)
    np.testing.assert_allclose(layer(inputs, training=True)[:, 0], terms[:, 2:].sum(1), atol=1e-5)


def test_no_row_trains_on_its_own_label():
    train, test = log(40_000, users=60_000), log(10_000, users=60_000, seed=1)
    schema = adapted(train, of_user=ctr.Rate("user"), of_pair=ctr.Rate(PAIR))
    inputs = ctr.data.encode(train, schema)
    model = ctr.models.FM(schema, embedding_dim=2)
    model.compile(keras.optimizers.Adam(0.03), "binary_crossentropy")
    model.fit(inputs, train["y"].to_numpy(), batch_size=2000, epochs=4, verbose=0)
    assert roc_auc_score(train["y"], model(inputs, training=True)) == pytest.approx(0.5, abs=0.03)
    assert roc_auc_score(test["y"], ctr.predict(model, test)) == pytest.approx(0.5, abs=0.03)
    assert roc_auc_score(train["y"], inputs[schema.input_name("of_pair")][:, 0]) > 0.95  # what is kept out


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("max_size", [10, 1000])
def test_the_labels_of_a_fold_never_reach_it_even_if_keys_are_dropped(max_size):
    table = log(users=60)
    schema = adapted(table, x=ctr.Rate("user", max_size=max_size))
    assert len(schema.encoding("x").keys) == min(max_size, table["user"].nunique())
    in_fold = folds_of(table, schema) == 3
    flipped = adapted(table.assign(y=table["y"] ^ in_fold), x=schema["x"])
    slots = np.arange(len(schema.encoding("x").keys))
    for fold in (3, 4):
        one, other = (each.encoding("x").without_fold(slots, slots * 0 + fold) for each in (schema, flipped))
        assert np.array_equal(one, other) == (fold == 3)


def test_the_most_frequent_keys_are_kept_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(keys, "_FEWEST_TO_MERGE", 100)
    counter, ones = keys.KeyCounter(max_size=3), np.ones(50, int)
    for start in range(0, 5000, 50):
        counter.add(keys.Tally(np.r_[7, 7, 8, 8, 9, 9, 100 + start : 144 + start], ones, ones, ones))
        assert sum(len(part.keys) for part in counter._parts) <= 50 + 100  # merged, and waiting
    assert (counter.result().keys.tolist(), counter.result().counts.tolist()) == ([7, 8, 9], [200] * 3)


def test_folds_are_even_and_ignore_the_order_of_columns():
    table = pd.DataFrame({"user": 1, "item": "a", "price": np.arange(5000) * 1024.0})
    folds = folds_of(table, ctr.Schema(RAW))
    np.testing.assert_allclose(np.bincount(folds), [500] * 10, rtol=0.15)
    np.testing.assert_equal(folds_of(table, ctr.Schema(dict(reversed(RAW.items())))), folds)


@pytest.mark.parametrize("spelling", [(-1, 1), ("no", "yes"), (False, True)], ids=str)
def test_every_spelling_of_a_click_gives_one_rate(spelling):
    table = log()
    spelled = table.assign(y=np.array(spelling)[table["y"]])
    schema = adapted(table, x=ctr.Rate("user"))
    assert adapted(spelled, x=ctr.Rate("user")) == schema
    assert schema.extend(spelled, label="y") == schema.extend(table, label="y") != schema


def test_a_rate_says_what_it_lacks():
    table, schema = log(), ctr.Schema(RAW | {"x": ctr.Rate("user")})
    with pytest.raises(ValueError, match="'x' is learned from the label"):
        schema.adapt(table)
    with pytest.raises(ValueError, match="both the label"):
        schema.adapt(table, label="price")
    with pytest.raises(ValueError, match=r"'y' is the label, but row 1 .*'maybe'"):
        schema.adapt(table[:3].assign(y=["yes", "maybe", "no"]), label="y")
    with pytest.warns(UserWarning, match="always sees a count of 0"):
        adapted(table, x=ctr.Rate(list(RAW)))


@pytest.mark.usefixtures("small_batches")
def test_a_cross_has_an_index_for_each_frequent_combination():
    table = log()
    first = adapted(table[:300], x=ctr.Cross(PAIR, min_count=3))
    indices, sizes = encoded(table[:300], first), table[:300].groupby(PAIR)["y"].transform("size")
    np.testing.assert_equal(indices == 1, sizes.to_numpy() < 3)
    assert (
        len(table[:300][indices > 1].groupby(PAIR)) == len(set(indices) - {1}) == first.encoding("x").size - 2
    )
    np.testing.assert_equal(first.encoding("x").counts, np.bincount(indices))
    extended = first.extend(table[300:])
    later = np.bincount(encoded(table[300:], extended), minlength=extended.encoding("x").size)
    later[: first.encoding("x").size] += first.encoding("x").counts
    np.testing.assert_equal(extended.encoding("x").counts, later)
    assert len(adapted(table, x=ctr.Cross(PAIR, max_size=5)).extend(table).encoding("x").values) == 5


def test_a_number_takes_part_by_its_float32_value():
    table = {"user": [1] * 3, "item": ["a"] * 3, "price": [0.0, 0.1, None]}
    schema = ctr.Schema(RAW | {"x": ctr.Cross("price", min_count=1), "none": ctr.Cross(PAIR, min_count=9)})
    schema = schema.adapt(table)
    assert len(set(encoded(table, schema))) == 3
    np.testing.assert_equal(
        encoded(table | {"price": [-0.0, 0.1 + 1e-12, np.inf]}, schema), encoded(table, schema)
    )
    assert encoded(table | {"price": [1e-45, 0.10000001, -0.1]}, schema).tolist() == [1] * 3


def test_derived_columns_are_dropped_without_adapting_the_others():
    table, derived = log(), {"x": ctr.Rate(PAIR), "pair": ctr.Cross(PAIR)}
    plain, whole = adapted(table), adapted(table, **derived)
    assert whole.without(derived) == plain
    assert whole.without("pair").encoding("x") is whole.encoding("x")
    with pytest.raises(ValueError, match="not derived"):
        whole.without(["price"])


def test_an_agent_packs_derived_columns_as_tables_encode_them():
    table = log().assign(user=3)[:6]
    schema = adapted(log(), x=ctr.Rate(PAIR), of_user=ctr.Rate("user"), pair=ctr.Cross(PAIR))
    layout = Layout(schema, ["item", "price"])
    state, candidates = (
        next(open_table(part).batches()) for part in (table[["user"]][:1], table[["item", "price"]])
    )
    unpacked = layout.unpack(*layout.pack(state, candidates), np.zeros(6, np.int32))
    np.testing.assert_equal(
        {name: np.asarray(value) for name, value in unpacked.items()}, ctr.data.encode(table, schema)
    )

    network = ctr.models.DRN(schema, candidate_columns=["item", "price"], hidden_units=(2,))
    assert network.get_layer("state_fields").columns == ("user", "of_user")
    agent = ctr.agents.DRNAgent(network, seed=0)
    agent.fit(log(20).assign(at=range(20)), user="user", time="at", label="y", epochs=1)
    assert len(agent.recommend({"user": 3}, table[["item", "price"]], 2, user=3, time=99).items) == 2


def test_each_tower_takes_its_own_derived_columns_and_none_that_spans_both():
    table = log()
    schema = adapted(table, x=ctr.Rate(PAIR), of_user=ctr.Rate("user"), of_item=ctr.Rate(["item", "price"]))
    with pytest.raises(ValueError, match=r"'x' is derived from.*both the user and the item"):
        ctr.retrieval.TwoTower(schema, candidate_columns=["item", "price"])
    schema = schema.without("x")
    towers = Towers(spread_embeddings(ctr.retrieval.TwoTower(schema, candidate_columns=["item", "price"])))
    assert towers.item_columns == ["item", "price", "of_item"]
    items = table[table["item"] != ""].drop_duplicates("item")
    catalog = Catalog(items[["item", "price"]], schema, towers.item_columns)
    expected = towers.model(ctr.data.encode(items, schema))["item"]
    np.testing.assert_allclose(towers.vectors("item", catalog.encoded(np.arange(3))), expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["FM", "AFM", "DeepFM", "WideDeep", "DCN", "FinalMLP", "MaskNet", "DIN", "PLE", "ESMM", "DRN"]
)
def test_models_train_on_the_new_kinds_and_ranks_as_it_scores(name, tmp_path):
    table = log(64).assign(seen=[["a", "b"], ["c"]] * 32)
    kinds = {"seen": ctr.History("item", 2), "price": ctr.Numeric(knots=4), "pair": ctr.Cross(PAIR)}
    schema = adapted(table, **kinds, x=ctr.Rate(["user", "price"]), of_user=ctr.Rate("user"))
    candidates = {"candidate_columns": ["item", "price"]}
    model = getattr(ctr.models, name)(schema, **candidates if name == "DRN" else arguments_of(name))
    if isinstance(model.output, dict):
        model = keras.Model(model.input, model.output["bought"])
    spread_embeddings(model)
    model.compile(ctr.optimizers.LazyAdam(), "mse")
    model.fit(ctr.data.make_dataset(table, schema, label="y"), shuffle=False, verbose=0)
    users, items = table[["user", "seen"]][:2], log(6, seed=1)[["item", "price"]]
    request = {
        "user": users["user"].astype(str).to_numpy(object),
        "seen": np.array([["a", "b"], ["c", ""]], object),
    }
    request |= {"item": np.array([items["item"]] * 2, object), "price": np.float32([items["price"]] * 2)}
    (ranked,) = Servable(ctr.export.save(model, tmp_path, **candidates)).run("rank", request).values()
    np.testing.assert_allclose(ranked.ravel(), ctr.predict(model, users.merge(items, how="cross")), atol=1e-5)


ON_JAX = """
import os, sys; os.environ["KERAS_BACKEND"] = "jax"
sys.modules.update(tensorflow=None, pyarrow=None)
import keras, numpy as np, keras_ctr as ctr
inputs, stored = dict(np.load(sys.argv[1])), keras.models.load_model(sys.argv[2])
model = ctr.models.FM(ctr.Schema.from_model(stored), embedding_dim=2)
ctr.warm_start(model, stored)
print([np.ravel(model(inputs, training=training)).tolist() for training in (False, True)])
model.compile("adam", "binary_crossentropy")
losses = model.fit(inputs, np.ones((7, 1)), epochs=2, verbose=0).history["loss"]
assert losses[1] < losses[0]
"""


@pytest.mark.slow
def test_jax_scores_and_trains_on_encoded_arrays(tmp_path):
    stored = json.loads((FIXTURES / "model_v2" / "scores.json").read_text())
    schema = ctr.Schema.load(FIXTURES / "schema_v2" / "schema.json")
    np.savez(tmp_path / "inputs.npz", **ctr.data.encode(stored["rows"], schema))
    command = [sys.executable, "-c", ON_JAX, tmp_path / "inputs.npz", FIXTURES / "model_v2" / "fm.keras"]
    scores = json.loads(subprocess.check_output(command))
    np.testing.assert_allclose(scores, [stored["scores"], stored["training_scores"]], atol=1e-5)


def test_a_model_stores_its_rates_once(tmp_path):
    ctr.models.FM(adapted(log(), x=ctr.Rate(PAIR))).save(tmp_path / "fm.keras")
    with zipfile.ZipFile(tmp_path / "fm.keras") as archive:
        assert sum(b"base64" in archive.read(name) for name in archive.namelist()) == 1
    embedding, linear = map(keras.models.load_model(tmp_path / "fm.keras").get_layer, ["embedding", "linear"])
    assert embedding.schema is linear.schema


def test_version_2_files_still_encode_and_score_as_they_did(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "keras_ctr.features.kinds.rate.KNOTS", 9
    )  # A file stores its knots, and these have nine.
    stored = json.loads((FIXTURES / "model_v2" / "scores.json").read_text())
    schema = ctr.Schema.load(FIXTURES / "schema_v2" / "schema.json")
    model = keras.models.load_model(FIXTURES / "model_v2" / "fm.keras")
    assert ctr.Schema.from_model(model) == schema == ctr.Schema(schema).adapt(stored["train"], label="y")
    inputs = ctr.data.encode(stored["rows"], schema)
    np.testing.assert_allclose(model(inputs)[:, 0], stored["scores"], atol=1e-5)
    np.testing.assert_allclose(model(inputs, training=True)[:, 0], stored["training_scores"], atol=1e-5)
    model.save(tmp_path / "again.keras")
    again = keras.models.load_model(tmp_path / "again.keras")
    inputs = ctr.data.encode(stored["rows"], ctr.Schema.from_model(again))
    np.testing.assert_allclose(again(inputs)[:, 0], stored["scores"], atol=1e-5)
    np.testing.assert_allclose(again(inputs, training=True)[:, 0], stored["training_scores"], atol=1e-5)


def test_a_row_without_a_time_scores_with_the_latest_trend_and_trains_on_none():
    table = {"item": list("xxyy"), "at": [1, 2, 3, 4], "y": [1, 0, 1, 1]}
    kinds = {"item": ctr.Categorical(), "at": ctr.Time(), "lately": ctr.Trend("item", time="at")}
    schema = ctr.Schema(kinds).adapt(table, label="y")
    trend = ctr.data.encode({"item": ["y", "y"], "at": [None, 99]}, schema)[schema.input_name("lately")]
    assert trend[0, 0] == trend[1, 0] > 0
    assert trend[0, 1] == 0
