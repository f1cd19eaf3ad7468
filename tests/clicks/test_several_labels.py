"""Models of several tasks, and the position column, from training to the server's replies."""

import io
import json
import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import pytest
import requests
from scipy.special import expit
from scipy.stats import spearmanr
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

import keras_ctr as ctr
from benchmarks.generated import biased_ranking, funnel
from keras_ctr.cli import main

RANDOM = np.random.default_rng(0)
LOG = ctr.datasets.generate_clicks(1500).drop(columns=["timestamp", "genres"])
LOG["minutes"] = (LOG["price"].clip(upper=50) / 10 + RANDOM.normal(size=len(LOG))).where(LOG["clicked"] == 1)
LABELS = ["clicked", "minutes"]
SCHEMA = ctr.Schema.infer(LOG, exclude=LABELS)


def stock_model(schema):
    inputs = schema.inputs()
    fields = ctr.layers.StackFields(list(schema))(ctr.layers.FeatureEmbedding(schema, 4)(inputs))
    x = keras.layers.Flatten()(fields)
    experts = ctr.layers.Experts(2, (4,))(x)
    first, second = (ctr.layers.ExpertGate(label)(x, experts) for label in LABELS)
    outputs = {"clicked": keras.layers.Dense(1, "sigmoid")(first), "minutes": keras.layers.Dense(1)(second)}
    return keras.Model(inputs, outputs)


@pytest.fixture(scope="module")
def model():
    keras.utils.set_random_seed(0)
    model = stock_model(SCHEMA)
    ctr.fit(model, LOG, label=LABELS, task_weights={"minutes": 3}, epochs=1, verbose=False)
    return model


def test_a_missing_label_counts_in_no_loss_or_metric(model):
    scores, known = ctr.predict(model, LOG), LOG["minutes"].notna()
    found = ctr.evaluate(model, LOG, label=LABELS)
    rmse = root_mean_squared_error(LOG["minutes"][known], scores["minutes"][known])
    assert found["clicked"]["auc"] == pytest.approx(roc_auc_score(LOG["clicked"], scores["clicked"]))
    assert (found["minutes"]["rmse"], found["minutes"]["rows"]) == pytest.approx((rmse, known.sum()))
    rows = ctr.data.make_dataset(LOG, SCHEMA, label=LABELS, task={"minutes": "regression"}, batch_size=1500)
    expected = log_loss(LOG["clicked"], scores["clicked"]) + 3 * rmse**2 / LOG["minutes"].var()
    # The weights come from the nine tenths that were trained on.
    assert model.evaluate(rows, verbose=0, return_dict=True)["loss"] == pytest.approx(expected, rel=0.05)


def test_explain_shows_each_tasks_gates(model):
    gates = ctr.explain(model, LOG[:3]).groupby(["row", "task"])["weight"]
    assert gates.size().to_dict() == {(row, label): 2 for row in range(3) for label in LABELS}
    np.testing.assert_allclose(gates.sum(), 1, atol=1e-6)


@pytest.mark.loader
def test_several_outputs_and_a_blended_score_over_rest(model, tmp_path):
    rows = LOG[:4].assign(user_id="u1", device="phone", price=[3.0, 4.0, None, 50.0])
    expected = ctr.predict(model, rows)
    expected["score"] = expected["clicked"] * (rows["price"].fillna(0) + expected["minutes"] ** 2) / 2
    items = ["item_id", "category", "price"]
    ctr.export.save(model, tmp_path, candidate_columns=items, score="clicked * (price + 'minutes' ** 2) / 2")
    with ctr.export.local_server(tmp_path) as url, ctr.export.Client(url, "ctr") as client:
        for served in (client.predict(rows), client.rank({"user_id": "u1", "device": "phone"}, rows[items])):
            pd.testing.assert_frame_equal(served, expected, check_dtype=False, check_like=True, atol=1e-5)
        instances = rows[list(SCHEMA)][:2].to_dict("records")
        with requests.Session() as session:
            session.trust_env = False
            reply = session.post(f"{url}/v1/models/ctr:predict", json={"instances": instances}).json()
    assert reply["predictions"] == [pytest.approx(row, abs=1e-5) for row in expected[:2].to_dict("records")]


@pytest.mark.parametrize("score", ["__import__('os').getcwd()", "clicked * device", "1 + 2", "clicked +"])
def test_a_score_is_arithmetic_on_known_names(model, tmp_path, score):
    with pytest.raises(ValueError, match="The score is"):
        ctr.export.save(model, tmp_path, score=score)


@pytest.mark.parametrize(
    ("build", "label", "message"),
    [
        (ctr.models.FM, LABELS, "no output for each"),
        (stock_model, "clicked", "Pass their labels as a list"),
        (stock_model, ["clicked", "bought"], "no output 'bought'"),
        (stock_model, ["clicked", "clicked"], "different ones"),
        (
            lambda schema: ctr.models.ESMM(schema, tasks=["minutes>9", "clicked"]),
            ["minutes>9", "clicked"],
            "in row",
        ),
    ],
)
def test_labels_that_do_not_fit_the_model_are_refused(build, label, message):
    with pytest.raises(ValueError, match=message):
        ctr.fit(build(SCHEMA), LOG, label=label)


@pytest.mark.slow
def test_a_saved_model_scores_the_same_in_a_fresh_process(model, tmp_path):
    model.save(tmp_path / "model.keras")
    LOG[:9].to_csv(tmp_path / "rows.csv")
    code = "import keras, keras_ctr as ctr; model = keras.models.load_model('model.keras')"
    code += "; print(ctr.predict(model, 'rows.csv').to_json())"
    printed = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    found = pd.DataFrame(json.loads(printed.stdout))
    np.testing.assert_allclose(found[LABELS], ctr.predict(model, LOG[:9])[LABELS], atol=1e-5)


@pytest.mark.slow
def test_the_command_takes_mixed_tasks_a_history_and_a_position(tmp_path, capsys):
    def cli(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main(list(map(str, arguments)))
        return capsys.readouterr().out

    log = LOG.assign(minutes=LOG["minutes"] + 500, t=LOG.index, slot=LOG.index % 3)
    log.to_csv(path := tmp_path / "log.csv", index=False)
    flags = "--label clicked,minutes --task binary,regression --position slot"
    flags += " --user user_id --item item_id --time t"
    printed = cli(
        "train", path, *flags.split(), "--max-history", 4, "--model", "ple", "--epochs", 1, "--out", tmp_path
    )
    assert printed.count("din for this label alone") == 2
    run = ctr.Run.load(tmp_path)
    assert run.metrics["test"]["minutes"]["rmse"] < 5
    assert "slot" not in ctr.Schema.from_model(run.model)
    log.drop(columns="slot").to_csv(path, index=False)
    scored = pd.read_csv(io.StringIO(cli("predict", tmp_path, path)))
    np.testing.assert_allclose(scored["minutes_score"], run.predict(log)["minutes"], rtol=1e-6)
    assert json.loads(cli("evaluate", tmp_path, path, "--by", "device"))["clicked"]["phone"]["rows"] > 0
    assert "expert 1" in run.report


@pytest.mark.slow
def test_esmm_knows_the_conversion_of_all_impressions_better_than_a_model_of_the_clicked():
    log, labels = funnel(30_000), ["clicked", "bought"]
    schema = ctr.Schema({name: ctr.Categorical() for name in ("user", "item")}).adapt(log)
    keras.utils.set_random_seed(0)
    esmm, alone = ctr.models.ESMM(schema, tasks=labels), ctr.models.DNN(schema, hidden_units=(128, 64))
    ctr.fit(esmm, log, label=labels, verbose=False)
    ctr.fit(alone, log[log["clicked"] == 1], label="bought", verbose=False)
    rates = ctr.predict(esmm, log)
    np.testing.assert_allclose(rates["bought"], rates["clicked"] * rates["bought_given_clicked"], rtol=1e-4)
    errors = [
        np.abs(p - log["truth"]).mean() for p in (rates["bought_given_clicked"], ctr.predict(alone, log))
    ]
    assert errors[0] < errors[1]
    assert ctr.evaluate(esmm, log, label=labels)["bought_given_clicked"]["rows"] == log["clicked"].sum()


@pytest.mark.slow
def test_the_position_recovers_the_true_order_of_items():
    log, truth = biased_ranking(30_000)
    schema, items = ctr.Schema.infer(log[["user", "item"]]), truth.assign(user="u0")

    def agreement(**options):
        keras.utils.set_random_seed(0)
        ctr.fit(model := ctr.models.FM(schema), log, label="clicked", verbose=False, **options)
        return spearmanr(ctr.predict(model, items), expit(items["appeal"])).statistic

    assert agreement(position="position") > agreement() + 0.2
