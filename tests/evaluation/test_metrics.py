import gc
import weakref

import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import metrics as sk

import keras_ctr as ctr
from keras_ctr.evaluation import scoring
from keras_ctr.evaluation.intervals import paired_intervals
from keras_ctr.evaluation.metrics import Outcomes, grouped_auc, summarize


def with_random_weights(model):
    random = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(random.normal(0, 0.2, weight.shape))
    return model


@pytest.fixture(scope="module")
def clicks():
    return ctr.datasets.generate_clicks(3000)


@pytest.fixture(scope="module")
def schema(clicks):
    return ctr.Schema.infer(clicks, exclude=["clicked", "timestamp"])


@pytest.fixture(scope="module")
def model(schema):
    return with_random_weights(ctr.models.FM(schema, embedding_dim=4, embedding_l2=10.0))


def test_predict_equals_keras_in_row_order_from_frames_and_files(model, schema, clicks, tmp_path):
    expected = np.asarray(model(ctr.data.encode(clicks, schema)))[:, 0]
    clicks[:1000].to_csv(tmp_path / "day_2.csv", index=False)
    clicks[1000:].to_parquet(tmp_path / "day_10.parquet")
    for table in (clicks, str(tmp_path / "day_*")):
        scores = ctr.predict(model, table)
        assert scores.dtype == np.float32
        np.testing.assert_allclose(scores, expected, atol=1e-6)


def test_other_sizes_and_new_weights_do_not_retrace_and_the_model_can_be_freed(schema, clicks):
    model = ctr.models.FM(schema, embedding_dim=2)
    before = ctr.predict(model, clicks[:1])
    trace = weakref.ref(scoring._forward_passes[True][model])
    after = ctr.predict(with_random_weights(model), clicks[:77].assign(genres="a|b|c|d|e|f|g"))
    ctr.evaluate(model, clicks, label="clicked")
    assert before[0] != after[0]
    assert scoring._forward_passes[True][model] is trace()
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def test_evaluate_matches_scikit_learn_and_leaves_the_penalty_out(model, clicks):
    rows = clicks.assign(weight=np.arange(len(clicks)) % 3, score=ctr.predict(model, clicks).astype(float))
    found = ctr.evaluate(model, rows, label="clicked", weight="weight")
    labels, scores, weights = rows["clicked"], rows["score"], rows["weight"]
    rate = np.full(len(rows), (labels @ weights) / weights.sum())
    assert {
        k: v for k, v in found.items() if not k.endswith(("_low", "_high")) and "drift" not in k
    } == pytest.approx(
        {
            "normalized_entropy": sk.log_loss(labels, scores, sample_weight=weights)
            / sk.log_loss(labels, rate, sample_weight=weights),
            "auc": sk.roc_auc_score(labels, scores, sample_weight=weights),
            "log_loss": sk.log_loss(labels, scores, sample_weight=weights),
            "predicted_over_observed": (scores @ weights) / (labels @ weights),
            "click_rate": (labels @ weights) / weights.sum(),
            "rows": len(rows),
        }
    )


def test_groups_span_files_and_rows_with_no_group_are_left_out(model, clicks, tmp_path):
    rows = clicks.assign(team=np.where(np.arange(len(clicks)) % 7, clicks["user_id"], ""))
    rows[:1500].to_csv(tmp_path / "a.csv", index=False)
    rows[1500:].to_csv(tmp_path / "b.csv", index=False)
    rows["score"] = ctr.predict(model, rows)
    teams = [team for name, team in rows.groupby("team") if name and team["clicked"].nunique() == 2]
    aucs = [sk.roc_auc_score(team["clicked"], team["score"]) for team in teams]
    found = ctr.evaluate(model, tmp_path, label="clicked", group="team")["gauc"]
    assert found == pytest.approx(np.average(aucs, weights=list(map(len, teams))))


@given(
    st.lists(st.tuples(st.integers(1, 4), st.booleans(), st.integers(0, 3), st.integers(1, 3)), min_size=4)
)
def test_gauc_is_the_weighted_mean_of_counted_pairs(rows):
    groups, labels, scores, weights = np.array(rows, float).T
    total = size = 0
    for group in set(groups):
        clicked, other = (groups == group) & (labels == 1), (groups == group) & (labels == 0)
        if clicked.any() and other.any():
            wins = (np.sign(scores[clicked, None] - scores[other]) + 1) / 2
            auc = np.average(wins, weights=np.outer(weights[clicked], weights[other]))
            total += auc * weights[groups == group].sum()
            size += weights[groups == group].sum()
    assume(size)
    assert grouped_auc(Outcomes(labels, scores, weights, groups)) == pytest.approx(total / size)


def test_auc_is_exact_with_ties_at_one_click_in_a_thousand():
    random = np.random.default_rng(0)
    labels = (np.arange(20_000) % 1000 == 0).astype(np.float32)
    scores = np.round(0.001 + 0.0002 * (random.random(20_000) + labels / 2), 5).astype(np.float32)
    wins = (np.sign(scores[labels == 1, None].astype(float) - scores[labels == 0]) + 1) / 2
    assert summarize(Outcomes(labels, scores), "binary")["auc"] == pytest.approx(wins.mean(), abs=1e-12)


def test_gauc_is_undefined_when_every_group_has_one_class(model, clicks):
    with pytest.warns(UserWarning, match="GAUC is undefined"):
        assert np.isnan(ctr.evaluate(model, clicks, label="clicked", group="clicked")["gauc"])


def test_regression_keeps_negative_labels(schema, clicks):
    model = with_random_weights(ctr.models.FM(schema, embedding_dim=2, task="regression"))
    rows = clicks.assign(target=2 * clicks["clicked"] - 1)
    found = ctr.evaluate(model, rows, label="target")
    assert found["rmse"] == pytest.approx(
        sk.root_mean_squared_error(rows["target"], ctr.predict(model, rows))
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.assign(clicked=rows["clicked"] * 2), "'clicked' is the label, but row"),
        (lambda rows: rows.drop(columns="price"), "'price' is missing"),
        (lambda rows: rows[:0], "no rows"),
    ],
)
def test_bad_tables_are_refused(model, clicks, change, message):
    with pytest.raises(ValueError, match=message):
        ctr.evaluate(model, change(clicks), label="clicked")


def test_a_model_with_several_outputs_a_row_is_refused(model, clicks):
    wide = keras.Model(model.input, keras.layers.Dense(2)(model.output))
    with pytest.raises(ValueError, match="one number a row"):
        ctr.predict(wide, clicks[:4])


def rivals(rows=600, seed=0):
    random = np.random.default_rng(seed)
    labels = (random.random(rows) < 0.3).astype(float)
    weak = labels + random.normal(0, 1.5, rows)
    return labels, weak, weak + 0.3 * labels + random.normal(0, 0.3, rows)


def test_the_paired_interval_agrees_with_delong():
    labels, weak, strong = rivals()
    wins = [scores[labels == 1, None] > scores[labels == 0] for scores in (weak, strong)]
    gain = wins[1].astype(float) - wins[0]
    error = np.sqrt(sum(gain.mean(axis).var(ddof=1) / gain.shape[1 - axis] for axis in (0, 1)))
    outcomes = {
        name: Outcomes(labels, scores) for name, scores in {"a": weak, "b": strong, "same": weak}.items()
    }
    intervals = paired_intervals(outcomes, "binary")
    assert intervals["b"] == pytest.approx(gain.mean() + np.array([-1.96, 1.96]) * error, abs=0.02 * error)
    assert intervals["same"] == (0, 0)


def test_copies_of_a_users_rows_do_not_narrow_the_interval():
    def width(copies):
        labels, weak, strong = (np.repeat(values, copies) for values in rivals(200))
        users = pd.RangeIndex(1, 201).repeat(copies).to_numpy()
        outcomes = {"a": Outcomes(labels, weak, None, users), "b": Outcomes(labels, strong, None, users)}
        return np.ptp(paired_intervals(outcomes, "binary")["b"])

    assert width(9) == pytest.approx(width(1))


def test_each_interval_covers_the_truth_nineteen_times_in_twenty_though_users_are_alike():
    random = np.random.default_rng(0)

    def sample(users):
        groups = np.arange(1, users + 1).repeat(6)
        scores = 1 / (1 + np.exp(1 - random.normal(size=len(groups))))
        labels = random.random(len(groups)) < scores * random.uniform(0, 1, users).repeat(6) ** 2
        return summarize(
            Outcomes(labels * 1.0, scores, random.uniform(1, 2, len(groups)), groups), "binary", True
        )

    truth, samples = sample(60_000), pd.DataFrame(sample(150) for _ in range(200))
    for name in ("auc", "log_loss", "predicted_over_observed"):
        assert (
            0.9
            <= ((samples[f"{name}_low"] < truth[name]) & (truth[name] < samples[f"{name}_high"])).mean()
            < 0.99
        )


def test_slices_equal_their_own_rows_and_one_without_a_click_has_all_but_its_auc(model, clicks):
    rows = clicks.assign(clicked=clicks["clicked"] * (clicks["device"] != "tablet"))
    slices = ctr.evaluate(model, rows, label="clicked", by="device")
    for device, part in rows.groupby("device"):
        alone = ctr.evaluate(model, part, label="clicked")
        assert slices.loc[device].to_dict() == pytest.approx(
            {name: alone[name] for name in slices}, 1e-4, nan_ok=True
        )
    assert np.isnan(slices.loc["tablet", "auc"])
    assert slices.loc["tablet", "log_loss"] > 0


def test_drift_names_the_columns_that_moved_and_how(clicks):
    schema = ctr.Schema(
        {"item_id": ctr.Categorical(), "device": ctr.Categorical(), "price": ctr.Numeric(knots=4)}
    )
    model = ctr.models.FM(schema.adapt(clicks))
    rows = clicks.assign(
        item_id=clicks["item_id"].where(clicks.index % 2 == 0, "new"), price=clicks["price"] + 1e4
    )
    with pytest.warns(UserWarning, match="Column|predicts") as caught:
        found = ctr.evaluate(model, rows, label="clicked")
    assert [found[f"drift_{name}"] for name in schema] == pytest.approx([0.5, 0, 1], abs=1e-9)
    said = " ".join(str(warning.message) for warning in caught)
    assert "50% of its cells hold a value that is not known" in said
    assert "100% of its numbers lie outside" in said
    assert f"predicts {0.5 / rows['clicked'].mean():.2f} times" in said
    assert "device" not in said
