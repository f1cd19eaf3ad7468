import keras
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge

import keras_ctr as ctr
from keras_ctr.clicks import linear
from keras_ctr.data import spool
from keras_ctr.data.encoded_rows import encode_rows
from keras_ctr.tables import open_table
from keras_ctr.training.training_terms import TrainingTerms

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame({"a": RANDOM.integers(8, size=3000), "x": RANDOM.normal(size=3000)})
TRUTH = np.sin(ROWS["a"]) + ROWS["x"]
ROWS = ROWS.assign(binary=RANDOM.binomial(1, expit(TRUTH)), regression=1e4 * RANDOM.normal(TRUTH + 50))
ROWS["w"] = RANDOM.integers(1, 4, len(ROWS))
SCHEMA = ctr.Schema({"a": ctr.Categorical(), "x": ctr.Numeric(knots=16)}).adapt(ROWS)


@pytest.mark.parametrize("training", [False, True])
def test_the_design_matrix_gives_the_scores_of_the_layer_for_every_kind(training):
    log = ctr.datasets.generate_clicks(300)
    log = log.assign(
        seen=[list(log["item_id"][row : row + row % 4]) for row in range(300)],
        vector=list(RANDOM.normal(size=(300, 3))),
        plain=log["price"].where(log.index % 7 > 0),
        knots=log["price"].where(log.index % 5 > 0),
        title=log["device"] + " " + log["category"],
    )
    kinds = {
        **{"item_id": ctr.Categorical(), "genres": ctr.MultiValued(), "seen": ctr.History("item_id")},
        **{"price": ctr.Numeric(bins=4), "plain": ctr.Numeric(), "knots": ctr.Numeric(knots=5)},
        **{"vector": ctr.Vector(), "timestamp": ctr.Time(), "title": ctr.Text(), "rate": ctr.Rate("item_id")},
    }
    schema = ctr.Schema(kinds).adapt(log, label="clicked")
    inputs, layer = (
        ctr.data.encode(log, schema),
        ctr.layers.Linear(schema, embeddings_initializer="he_normal"),
    )
    expected = keras.ops.convert_to_numpy(layer(inputs, training=training))
    found = linear.design_matrix(schema, inputs, training) @ layer.embeddings.numpy()
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("pool_bytes", "tolerance"), [(spool.POOL_BYTES, 0.01), (12_000, 0.06)])
@pytest.mark.parametrize("task", ["binary", "regression"])
def test_the_weights_are_those_of_scikit_learn_in_one_pool_or_several(
    task, pool_bytes, tolerance, monkeypatch
):
    monkeypatch.setattr(linear, "_PENALTIES", [3])
    monkeypatch.setattr(linear, "_ROUNDS_BY_COLUMN", 0)
    monkeypatch.setattr(spool, "POOL_BYTES", pool_bytes)
    rows = encode_rows(open_table(ROWS.sort_values(task)), SCHEMA, {task: task}, "w")
    found = ctr.predict(linear.solve_linear(rows, rows, SCHEMA, task).model(), ROWS)
    matrix = linear.design_matrix(SCHEMA, ctr.data.encode(ROWS, SCHEMA), False).toarray().astype(float)
    places = np.linspace(0, 1, 16)
    matrix[:, -16:] = matrix[:, -16:] @ np.linalg.cholesky(
        2 * np.exp(-(abs(places[:, None] - places) ** 1.5))
    )
    theirs = LogisticRegression(C=1 / 3, tol=1e-8, max_iter=999) if task == "binary" else Ridge(3)
    theirs.fit(matrix, ROWS[task], ROWS["w"] / ROWS["w"].mean())
    expected = theirs.predict_proba(matrix)[:, 1] if task == "binary" else theirs.predict(matrix)
    assert np.abs(found - expected).mean() < tolerance * expected.std()


def test_each_column_is_shrunk_as_far_as_its_own_signal_warrants():
    random = np.random.default_rng(1)
    table = pd.DataFrame({name: random.integers(300, size=3000) for name in ("signal", "noise")})
    truth = random.normal(size=300)[table["signal"]]
    table["y"] = random.normal(truth)
    schema = ctr.Schema(dict.fromkeys(["signal", "noise"], ctr.Categorical())).adapt(table)
    train, valid = (
        encode_rows(open_table(part), schema, {"y": "regression"}) for part in (table[300:], table[:300])
    )
    found = ctr.predict(linear.solve_linear(train, valid, schema, "regression").model(), table)
    matrix = linear.design_matrix(schema, ctr.data.encode(table, schema), False).toarray()
    shared = [
        Ridge(penalty).fit(matrix[300:], table["y"][300:]).predict(matrix) for penalty in (0.3, 1, 3, 10)
    ]
    assert np.mean((found - truth) ** 2) < 0.85 * min(np.mean((each - truth) ** 2) for each in shared)


def test_positions_and_offsets_are_no_part_of_the_weights():
    position = RANDOM.integers(2, size=len(ROWS)) * (ROWS["a"] < 4)
    table = ROWS.assign(
        position=position, offset=ROWS["a"] % 2, y=RANDOM.normal(ROWS["x"] + 3 * position, 0.1)
    )
    table["y"] += table["offset"]
    terms = TrainingTerms(source := open_table(table), SCHEMA, "position", "offset")
    rows = encode_rows(source, SCHEMA, {"y": "regression"}, extra=terms)
    found = ctr.predict(linear.solve_linear(rows, rows, SCHEMA, "regression").model(), ROWS)
    assert np.abs(found - ROWS["x"] - 3 * position.mean()).mean() < 0.05
