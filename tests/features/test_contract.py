"""What every kind of column must do. A new kind adds one case."""

import keras
import numpy as np
import pandas as pd
import pytest
from serving_cases import spread_embeddings

import keras_ctr as ctr
from keras_ctr.features.columns import KINDS

NOW = 1_767_225_600


def days(seed, letters, rows=60):
    random = np.random.default_rng(seed)
    letters = list(letters)
    table = pd.DataFrame(
        {
            "user": random.choice([letter.upper() for letter in letters], rows),
            "item": random.choice(letters, rows),
            "price": random.integers(0, 6, rows) / 10,
            "text": random.choice(letters, rows),
            "number": random.normal(size=rows),
            "lists": [random.choice(letters, length).tolist() for length in random.integers(0, 4, rows)],
            "clicked": random.integers(0, 2, rows),
            "now": NOW + random.integers(10**6, size=rows),
            "vector": list(random.normal(size=(rows, 3)).round(2)),
        }
    )
    times = [NOW - random.integers(10**5, size=len(cell)) for cell in table["lists"]]
    return table.assign(times=times, title=table["lists"].map(", ".join).str.title())


MONDAY, TUESDAY = days(0, "abcd"), days(1, "cdef")
ODD = pd.DataFrame(
    {
        "user": [" A ", "stranger", None, "B"],
        "item": ["new", "a", None, "b"],
        "price": [0.1, 1e30, None, -0.0],
        "text": ["a", "new", None, 7.0],
        "number": [-50, 0.25, None, np.inf],
        "lists": [["a", "", "b", "c"], ["new"], [], ["d"]],
        "title": ["A, b & É-c", "new 靴", None, "?!"],
        "times": [[NOW - 9, None, NOW - 5, NOW], [None], [], [1000 * NOW]],
        "now": [NOW, NOW, NOW + 7, 1000 * NOW + 5000],
        "vector": [[1, 0.5, 0], None, [0, np.nan, 1], [1e30, 0, 0]],
    }
)
ROWS = pd.concat([ODD, MONDAY.head(8)], ignore_index=True)
BASE = {"user": ctr.Categorical(), "item": ctr.Categorical(), "price": ctr.Numeric()}

# The column's name, its kind, and what `explain` shows for the first odd row.
CASES = {
    "categorical": ("text", ctr.Categorical(), "a"),
    "hashed": ("text", ctr.Categorical(hash_bins=20), "a"),
    "scaled": ("number", ctr.Numeric(), -50),
    "binned": ("number", ctr.Numeric(bins=3), -50),
    "multi-valued": ("lists", ctr.MultiValued(), "a|b|c"),
    "text": ("title", ctr.Text(max_words=3), "A, b & É-c"),
    "hashed text": ("title", ctr.Text(hash_bins=20), "A, b & É-c"),
    "history": ("lists", ctr.History("item", max_length=2), "b|c"),
    "history with ages": ("lists", ctr.History("item", max_length=2, times="times", now="now"), "b|c"),
    "time": ("now", ctr.Time(), "2026-01-01T00:00:00"),
    "vector": ("vector", ctr.Vector(), "[1.  0.5 0. ]"),
    "knots": ("number", ctr.Numeric(knots=4), -50),
    "cross": ("derived", ctr.Cross(["user", "item"]), "A & new"),
    "hashed cross": ("derived", ctr.Cross(["price", "user", "item"], hash_bins=50), "0.1 & A & new"),
    "number as a category": ("derived", ctr.Cross("price"), 0.1),
    "rate of a pair": ("derived", ctr.Rate(["user", "price"]), "A & 0.1"),
    "rate by time": ("derived", ctr.Rate("item", time="now"), "new"),
    "trend": ("derived", ctr.Trend("item", time="now"), "new"),
    "rate of the user": ("derived", ctr.Rate("user"), "A"),
}


@pytest.fixture(scope="module", params=CASES.values(), ids=CASES)
def case(request):
    name, kind, shown = request.param
    schema = ctr.Schema({**BASE, name: kind}).adapt(MONDAY, label="clicked")
    keras.utils.set_random_seed(0)
    return name, schema, spread_embeddings(ctr.models.AFM(schema, embedding_dim=3)), shown


def scores(model, table):
    return np.ravel(model(ctr.data.encode(table, ctr.Schema.from_model(model))))


def test_every_kind_has_a_case():
    kinds = [each for _, kind, _ in CASES.values() for each in (kind, *kind.companions().values())]
    # Only `train` makes these, and test_signals.py has their cases.
    of_behavior = {
        "now",
        "event_times",
        "shown_items",
        "shown_numbers",
        "signal",
        "event_signal",
        "last_action",
    }
    assert {kind.kind for kind in kinds} == KINDS.keys() - of_behavior


def test_infer_takes_the_kind_as_given(case):
    _, schema, _, _ = case
    inferred = ctr.Schema.infer(
        MONDAY, exclude=set(MONDAY) - {*schema, "clicked"}, columns=schema, label="clicked"
    )
    assert inferred == schema
    assert "not adapted" not in inferred.summary()


def test_a_streamed_file_adapts_and_encodes_as_a_frame(case, tmp_path, monkeypatch):
    _, schema, _, _ = case
    MONDAY.to_csv(tmp_path / "monday.csv")
    expected = ctr.data.encode(MONDAY, schema)
    monkeypatch.setattr("keras_ctr.features.reading.BATCH_ROWS", 7)
    assert ctr.Schema(schema).adapt(tmp_path / "monday.csv", label="clicked") == schema
    np.testing.assert_equal(ctr.data.encode(tmp_path / "monday.csv", schema), expected)


def test_inputs_and_embeddings_have_the_declared_shapes(case):
    name, schema, _, _ = case
    encoded, layer = ctr.data.encode(ROWS, schema), ctr.layers.FeatureEmbedding(schema, 3)
    declared, actual = schema.inputs()[schema.input_name(name)], encoded[schema.input_name(name)]
    assert actual.dtype == declared.dtype
    assert all(size in (None, found) for size, found in zip(declared.shape, actual.shape, strict=True))
    embedded = np.asarray(layer(encoded)[name])
    assert embedded.shape[1:] == layer(schema.inputs())[name].shape[1:]
    assert np.isfinite(embedded).all()
    assert np.ptp(embedded, axis=0).all()
    mixed = ctr.layers.FeatureEmbedding(schema, 3, dtype="mixed_float16")
    mixed.build()
    mixed.set_weights(layer.get_weights())
    np.testing.assert_allclose(mixed(encoded)[name], embedded, rtol=5e-3, atol=5e-5)


def test_a_saved_model_keeps_the_schema(case, tmp_path):
    _, schema, model, _ = case
    schema.save(tmp_path / "schema.json")
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert ctr.Schema.load(tmp_path / "schema.json") == ctr.Schema.from_model(loaded) == schema
    np.testing.assert_equal(scores(loaded, ROWS), scores(model, ROWS))


@pytest.mark.filterwarnings("error:warm_start")
def test_a_warm_start_carries_the_rows_into_an_extended_schema(case):
    name, schema, model, _ = case
    extended = schema.extend(TUESDAY, label="clicked")
    newer = ctr.models.AFM(extended, embedding_dim=3)
    ctr.warm_start(newer, model)
    # What was unknown may be known now, and a rate has moved. Other inputs keep their meaning.
    before, after = (list(ctr.data.encode(MONDAY, each).values()) for each in (schema, extended))
    known = np.all(np.reshape(before[-1] != 1, (len(MONDAY), -1)), axis=1)
    if getattr(schema[name], "knots", None):  # It may have gained a knot below the others.
        before = after
    if not schema[name].uses_label:
        np.testing.assert_equal(after[-1][known], before[-1][known])
    carried = newer(dict(zip(extended.inputs(), before, strict=True)))
    np.testing.assert_allclose(np.ravel(carried), scores(model, MONDAY), atol=1e-6)


def test_explain_shows_the_raw_value(case):
    name, _, model, shown = case
    lines = ctr.explain(model, ODD)
    assert lines.query(f"row == 0 and kind == 'linear' and column == {name!r}")["value"].tolist() == [shown]


@pytest.mark.slow
@pytest.mark.loader
def test_the_client_gets_the_offline_scores(case, tmp_path):
    _, schema, model, _ = case
    candidates = [column for column in schema.raw_columns if column != "user"]
    ctr.export.save(model, tmp_path, candidate_columns=candidates)
    with ctr.export.local_server(tmp_path) as url, ctr.export.Client(url, "ctr") as client:
        np.testing.assert_allclose(client.predict(ROWS), scores(model, ROWS), atol=1e-5)
        for user in ("A", "stranger"):
            expected = scores(model, ROWS.assign(user=user))
            np.testing.assert_allclose(client.rank({"user": user}, ROWS), expected, atol=1e-5)
