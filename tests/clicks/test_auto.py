import keras
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.metrics import log_loss

import keras_ctr as ctr
from keras_ctr.clicks.blending import blend, blend_weights
from keras_ctr.evaluation.metrics import Outcomes

LOG = ctr.datasets.generate_clicks(3000).drop(columns="timestamp")


@pytest.fixture(scope="module")
def run():
    fitting = ctr.Fitting(epochs=2, model_options={"embedding_dim": 4, "members": 2})
    columns = ctr.Columns(kinds={"pair": ctr.Rate(["USER_ID", "category"])})
    arguments = {"test": LOG[2500:], "events": ctr.Events(item="item_id"), "columns": columns}
    return ctr.train(LOG[:2500], label="clicked", fitting=fitting, verbose=False, **arguments)


@pytest.mark.loader
def test_the_default_is_one_model_that_saves_serves_and_ranks(run, tmp_path):
    assert run.metrics["model"] == "auto"
    assert list(run.metrics["models"]["auto"]["blend"]) == ["tabm", "linear"]  # on so few rows
    run.save(tmp_path)
    rows = LOG[2500:2600].assign(user_id=["someone new", *LOG["user_id"][:99]])
    scores = run.predict(rows)
    np.testing.assert_allclose(
        ctr.predict(keras.models.load_model(tmp_path / "model.keras"), rows), scores, atol=1e-6
    )
    with ctr.export.local_server(tmp_path / "serving") as url, ctr.export.Client(url, "ctr") as client:
        np.testing.assert_allclose(client.predict(rows), scores, atol=1e-5)
        user = rows.iloc[1][["user_id", "device"]]
        ranked = client.rank(user, rows[["item_id", "category", "price", "genres"]])
    np.testing.assert_allclose(ranked, run.predict(rows.assign(**user)), atol=1e-5)


def test_the_shares_of_the_default_add_up_to_its_logit(run):
    lines = ctr.explain(run.model, LOG[:20])
    assert set(lines["kind"]) == {"column", "linear", "bias"}
    np.testing.assert_allclose(
        lines.groupby("row")["contribution"].sum(), logit(run.predict(LOG[:20])), atol=1e-4
    )


def test_a_network_that_is_clearly_ahead_stands_alone_and_names_the_columns_that_it_uses():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 3)), columns=["a", "b", "idle"])
    rows["y"] = rows["a"] * rows["b"] > 0
    epochs = []
    count = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: epochs.append(logs["val_log_loss"])
    )
    run = ctr.train(rows, label="y", fitting=ctr.Fitting(epochs=4), callbacks=[count], verbose=False)
    assert list(run.metrics["models"]) == ["auto"]
    assert run.metrics["models"]["auto"]["best_epoch"] == 1 + np.argmin(epochs)
    assert run.metrics["test"]["auc"] > 0.98
    lines = run.explain(rows[:50])
    assert set(lines["kind"]) == {"column", "bias"}
    assert lines[lines["kind"] == "bias"].groupby("layer")["contribution"].std().max() < 1e-3
    bars = ctr.evaluation.plot_fields(run.explain(rows, average=True), values="importance")
    assert bars.get_yticklabels()[0].get_text() == "idle"


def test_a_tabm_starts_from_the_default_on_a_wider_schema(run):
    schema = ctr.Schema.from_model(run.model)
    newer = ctr.models.TabM(schema.extend(LOG.assign(item_id="new")), embedding_dim=4, members=2)
    assert ctr.Schema.from_model(newer).encoding("pair") is schema.encoding("pair")
    with pytest.warns(UserWarning, match="warm_start"):
        ctr.warm_start(newer, run.model)
    np.testing.assert_equal(*(each.get_layer("towers").get_weights() for each in (newer, run.model)))


def test_without_a_report_a_folder_says_so_and_still_serves(tmp_path):
    run = ctr.train(LOG, label="clicked", fitting=ctr.Fitting(epochs=1), report=False, out=tmp_path)
    assert "importance" not in run.metrics
    assert "trained without a report" in ctr.Run.load(tmp_path).report
    assert (tmp_path / "serving/1/saved_model.pb").exists()


def test_a_run_stands_beside_its_baselines_and_shows_what_matters(run):
    labels = LOG["clicked"][2500:]
    constant = log_loss(labels, np.full(len(labels), LOG["clicked"][:2500].mean()))
    assert run.metrics["baselines"]["constant rate"]["test"]["log_loss"] == pytest.approx(constant, abs=1e-3)
    assert run.metrics["baselines"]["logistic regression"]["test"]["auc"] > 0.6
    assert set(run.metrics["importance"]) == set(LOG) - {"clicked"}
    assert "Which columns matter" in run.report
    for part in ("logistic regression", "Precision and recall", "Lift", "Thresholds for", "one encoded row"):
        assert part in run.report


def test_a_blend_is_the_weighted_sum_of_its_members_logits():
    whole = ctr.Schema.infer(LOG, label="clicked")
    members = {
        "a": ctr.models.FM(whole.without(set(whole) - set(LOG))),
        "b": ctr.models.DNN(whole, batch_norm=False),
    }
    for member in members.values():
        member.set_weights([np.random.default_rng(0).normal(0, 0.1, w.shape) for w in member.get_weights()])
    first, second = (logit(ctr.predict(member, LOG[:50])) for member in members.values())
    blended = blend(members, {"a": 0.25, "b": 0.5}, "both")
    assert ctr.Schema.from_model(blended) == whole
    np.testing.assert_allclose(ctr.predict(blended, LOG[:50]), expit(first / 4 + second / 2), atol=1e-6)


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_the_weights_of_a_blend_are_the_true_ones(task):
    random = np.random.default_rng(0)
    logits = dict(zip(["afm", "a", "b", "noise"], random.normal(0, 2, (4, 50_000)), strict=True))
    truth = 0.7 * logits["a"] + 0.3 * logits["b"]
    labels = random.binomial(1, expit(truth)) if task == "binary" else random.normal(truth)
    outcomes = {name: Outcomes(labels, expit(z) if task == "binary" else z) for name, z in logits.items()}
    weights = blend_weights(outcomes, task, kept="afm")
    assert weights == pytest.approx({"afm": 0, "a": 0.7, "b": 0.3}, abs=0.025)


def test_a_spent_budget_leaves_one_epoch_and_a_leak_is_named_in_the_report():
    table = LOG.assign(rating=LOG["clicked"] * 3 + np.arange(len(LOG)) % 2 + 0.5)
    with pytest.warns(UserWarning, match="'rating' gives the label 'clicked' away"):
        run = ctr.train(table, label="clicked", fitting=ctr.Fitting(budget=1e-6), verbose=False)
    assert len(run.metrics["models"]["auto"]["epochs"]) == 1
    assert run.report.split("<li")[1].startswith(' class="caution">Column &#39;rating&#39; gives the label')
    assert "rating" in run.metrics["left_out"].keys() - run.metrics["importance"].keys()


def test_a_model_that_learns_nothing_is_called_out():
    def stuck(schema):
        inputs = schema.inputs()
        return keras.Model(inputs, keras.ops.sigmoid(0 * ctr.layers.Linear(schema)(inputs)))

    with pytest.warns(UserWarning, match="does not beat") as caught:
        run = ctr.train(LOG, label="clicked", model=stuck, columns=ctr.Columns(derive=False), verbose=False)
    assert list(ctr.Schema.from_model(run.model)) == list(LOG)[:-1]
    said = " ".join(str(each.message) for each in caught)
    assert "does not beat the constant rate" in said
    assert "does not beat the logistic regression" in said


def test_rates_that_mislead_on_validation_are_left_out():
    random = np.random.default_rng(0)
    a, b = random.integers(10, size=(2, 4000))
    rows = pd.DataFrame({"a_id": a, "b_id": b, "n": random.normal(size=4000), "y": (a + b) % 2})
    arguments = {"label": "y", "model": "fm", "fitting": ctr.Fitting(epochs=1), "verbose": False}
    run = ctr.train(rows[:3000], valid=rows[3000:].assign(y=1 - rows["y"]), **arguments)
    assert list(ctr.Schema.from_model(run.model)) == ["a_id", "b_id", "n"]
    assert "so they are left out" in run.report


def test_rows_that_fit_holds_out_are_not_scored_with_their_own_labels():
    random = np.random.default_rng(0)
    ids = random.integers(4000, size=8000)
    rows = pd.DataFrame({"id": ids, "n": random.normal(size=8000), "y": random.integers(2, size=8000)})
    kinds = {"id": ctr.Categorical(max_size=1), "n": ctr.Numeric(), "rate": ctr.Rate("id")}
    model = ctr.models.FM(ctr.Schema(kinds).adapt(rows, label="y"))
    table = model.get_layer("linear").embeddings
    rate = ctr.Schema.from_model(model).encoding("rate")
    weights = np.zeros(table.shape, "float32")
    weights[-rate.size : -len(rate.count_knots), 0] = rate.rate_knots  # so that the score is the rate
    table.assign(weights)
    assert ctr.evaluate(model, rows, label="y")["auc"] > 0.65
    history = ctr.fit(model, rows, label="y", epochs=1, learning_rate=1e-9, verbose=False).history
    assert history["val_auc"][0] == pytest.approx(0.5, abs=0.06)


@pytest.mark.slow
def test_the_default_on_an_event_log_tries_din_and_serves(tmp_path):
    log, events = (
        ctr.datasets.generate_clicks(4000),
        ctr.Events(user="user_id", item="item_id", time="timestamp"),
    )
    run = ctr.train(log, label="clicked", events=events, fitting=ctr.Fitting(epochs=3), out=tmp_path)
    assert "din" in run.metrics["models"]["auto"]["blend"]
    assert run.metrics["test"]["auc"] > 0.65
    np.testing.assert_allclose(ctr.Run.load(tmp_path).predict(log), run.predict(log), atol=1e-6)
    assert (tmp_path / "serving/1/assets.extra/rank_request.json").exists()


@pytest.mark.slow
def test_the_default_learns_a_number_far_from_zero():
    noise = np.random.default_rng(0).normal(size=len(LOG))
    table = LOG.drop(columns="clicked").assign(
        spend=5000 + 3 * LOG["price"] + 40 * (LOG["device"] == "phone") + noise
    )
    metrics = ctr.train(table, label="spend", task="regression").metrics
    assert metrics["test"]["rmse"] < metrics["baselines"]["constant mean"]["test"]["rmse"] / 3
