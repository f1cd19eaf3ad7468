"""Calibrating, updating, comparing and going back."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from serving_cases import spread_embeddings
from sklearn.linear_model import LinearRegression, LogisticRegression

import keras_ctr as ctr
from keras_ctr.cli import main
from keras_ctr.clicks.blending import blend
from keras_ctr.clicks.calibrating import fit_platt
from keras_ctr.evaluation.outcomes import Outcomes
from keras_ctr.models.rebuilding import rebuilt_on

LOG = ctr.datasets.generate_clicks(9000).drop(columns="genres")
MONDAY, TUESDAY = LOG[:4500], LOG[4500:]
SCHEMA = ctr.Schema({"item_id": ctr.Categorical(), "price": ctr.Numeric(knots=4)}).adapt(MONDAY[:60])


def test_platt_scaling_is_a_regression_on_the_score():
    random = np.random.default_rng(0)
    scores = random.uniform(0.01, 0.99, 20_000)
    clicks, numbers = random.random(20_000) < scores**3, 3 * scores + random.normal(50, 1, 20_000)
    logistic = LogisticRegression(C=1e9, tol=1e-8).fit(logit(scores)[:, None], clicks)
    linear = LinearRegression().fit(scores[:, None], numbers)
    fit = fit_platt(Outcomes(clicks, scores), "binary")
    assert fit == pytest.approx((logistic.coef_.item(), logistic.intercept_.item(), True), abs=0.01)
    fit = fit_platt(Outcomes(numbers, scores), "regression")
    assert fit == pytest.approx((linear.coef_.item(), linear.intercept_, True), abs=0.01)
    assert not fit_platt(Outcomes(random.random(20_000) < scores, scores), "binary").helps


def test_a_calibrated_model_saves_exports_and_explains(tmp_path):
    model = spread_embeddings(ctr.models.AFM(SCHEMA, embedding_dim=2))
    calibrated = ctr.calibrate(ctr.calibrate(model, negative_sample_rate=0.5), MONDAY, label="clicked")
    scores = ctr.predict(calibrated, MONDAY)
    assert scores.mean() == pytest.approx(MONDAY["clicked"].mean(), rel=1e-3)
    assert len(calibrated.layers) == len(model.layers) + 1
    shares = ctr.explain(calibrated, MONDAY[:5]).groupby("row")["contribution"].sum()
    np.testing.assert_allclose(shares, logit(scores[:5]), atol=1e-4)
    calibrated.save(tmp_path / "model.keras")
    ctr.export.save(keras.models.load_model(tmp_path / "model.keras"), tmp_path / "serving")
    with ctr.export.local_server(tmp_path / "serving") as url, ctr.export.Client(url, "ctr") as client:
        np.testing.assert_allclose(client.predict(MONDAY[:5]), scores[:5], atol=1e-6)


def test_a_regrown_blend_scores_as_before_until_it_is_trained():
    members = {
        name: spread_embeddings(getattr(ctr.models, name)(SCHEMA, embedding_dim=2)) for name in ("FM", "DNN")
    }
    model = ctr.calibrate(blend(members, {"FM": 0.3, "DNN": 0.7}, "auto"), negative_sample_rate=0.5)
    model.get_layer("FM_embedding").embeddings.assign_add(np.ones((SCHEMA.encoding("item_id").size + 5, 2)))
    dearer = TUESDAY.assign(price=3 * TUESDAY["price"])
    wider = SCHEMA.extend(dearer)
    assert wider.encoding("price").knots[-1] == np.float32(dearer["price"].max())
    assert wider.encoding("item_id").size > SCHEMA.encoding("item_id").size
    np.testing.assert_allclose(
        ctr.predict(rebuilt_on(model, wider), dearer), ctr.predict(model, dearer), atol=1e-5
    )


@pytest.fixture(scope="module")
def run():
    fitting, events = ctr.Fitting(negative_sample_rate=0.3, epochs=4), ctr.Events(time="timestamp")
    return ctr.train(MONDAY, label="clicked", model="fm", events=events, fitting=fitting, verbose=False)


def test_down_sampled_negatives_leave_true_probabilities_and_the_report_opens_with_a_verdict(run):
    assert run.evaluate(TUESDAY)["predicted_over_observed"] == pytest.approx(1, abs=0.15)
    verdict = "Fit to ship" if run.metrics["verdict"]["fit_to_ship"] else "Not fit to ship"
    assert run.report.split("<h2>")[1].startswith(verdict)
    assert "By category" in run.report


def test_an_update_on_shuffled_labels_is_not_published(run, tmp_path):
    shuffled = TUESDAY.assign(clicked=np.random.default_rng(0).permutation(TUESDAY["clicked"]))
    newer = run.update(shuffled, verbose=False)
    assert not newer.metrics["update"]["accepted"]
    run.save(tmp_path)
    with pytest.raises(ValueError, match=r"(?s)not published.*guessing.*force=True"):
        newer.save(tmp_path)
    assert [path.name for path in (tmp_path / "serving").iterdir()] == ["1"]


@pytest.mark.slow
def test_update_compare_and_roll_back_by_the_command_line(run, tmp_path, capsys, monkeypatch):
    def cli(*arguments, status=0):
        with pytest.raises(SystemExit, match=str(status)):
            main(list(map(str, arguments)))
        return capsys.readouterr()

    def served():
        with ctr.export.local_server(folder / "serving") as url, ctr.export.Client(url, "ctr") as client:
            return client.predict(today[:20])

    folder, path = tmp_path / "run", tmp_path / "today.csv"
    today = TUESDAY.assign(device=TUESDAY["device"].replace("tablet", "watch"))
    today.to_csv(path, index=False)
    run.save(folder)
    with monkeypatch.context() as patch:
        patch.setattr("keras_ctr.export.writing.publish", lambda *_: sys_exit())
        cli("update", folder, path, "--force", status=130)
    np.testing.assert_allclose(served(), ctr.Run.load(folder).predict(today[:20]), atol=1e-5)

    cli("update", folder, path, "--forget-after", 1, "--force")
    newer = ctr.Run.load(folder)
    assert set(ctr.Schema.from_model(newer.model).encoding("device").values) == {"phone", "desktop", "watch"}
    np.testing.assert_allclose(served(), newer.predict(today[:20]), atol=1e-5)
    record = json.loads((folder / "serving/2/assets.extra/version.json").read_text())
    assert (record["parent"], record["data"]["name"], record["metrics"]) == (
        1,
        "today.csv",
        newer.metrics["test"],
    )

    line = cli("compare", folder / "versions/1", folder, path).out.splitlines()[1].split()
    aucs = [each.evaluate(today)["auc"] for each in (run, newer)]
    assert list(map(float, line[1:4])) == pytest.approx([*aucs, aucs[1] - aucs[0]], abs=1e-4)
    assert line[-1] == str(folder)

    cli("rollback", folder)
    for scores in (served(), ctr.Run.load(folder).predict(today[:20])):
        np.testing.assert_allclose(scores, run.predict(today[:20]), atol=1e-5)
    assert "no version before" in cli("rollback", folder, status=1).err

    cli("export", folder, "--negative-sample-rate", 0.1)
    corrected = served()
    cli("export", folder)
    np.testing.assert_equal(served(), corrected)
    with pytest.raises(ValueError, match="has not been trained"):
        ctr.export.save(ctr.models.FM(SCHEMA), folder / "serving")


def sys_exit():
    raise KeyboardInterrupt


@pytest.mark.slow
def test_a_version_1_run_can_be_updated_and_gone_back_to(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures/run_v1", tmp_path / "run")
    log = pd.DataFrame({"user": np.arange(400) % 9, "item": ["tea", "new"] * 200, "time": range(400)})
    log["clicked"] = np.random.default_rng(0).random(400) < np.where(log["item"] == "tea", 0.1, 0.9)
    before = ctr.Run.load(folder).predict(log)
    newer = ctr.Run.load(folder).update(log, out=folder, force=True, verbose=False)
    assert "new" in ctr.Schema.from_model(newer.model).encoding("item").values
    np.testing.assert_equal(ctr.Run.rollback(folder).predict(log), before)
