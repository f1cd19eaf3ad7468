import gc
import logging
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_classifiers_train, parametrize_with_checks

import keras_ctr as ctr
from keras_ctr.clicks import verdict

LOG = ctr.datasets.generate_clicks(1500).drop(columns="timestamp")
X, Y = LOG.drop(columns="clicked"), LOG["clicked"].map({0: "skipped", 1: "clicked"})
BRIEF = ctr.Fitting(epochs=2)


def test_a_frame_with_text_labels_pickles_and_has_a_report_only_when_asked(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(verdict, "render_report", None)
        fitted = ctr.CTRClassifier().fit(X[:1000].rename(columns={"device": "label"}), Y[:1000])
        copy = pickle.loads(pickle.dumps(fitted))
    rows = X[1000:].rename(columns={"device": "label"})
    scores = fitted.predict_proba(rows)
    assert list(fitted.classes_) == ["clicked", "skipped"]
    assert roc_auc_score(Y[1000:] == "clicked", scores[:, 0]) > 0.6
    np.testing.assert_equal(fitted.predict(rows) == "clicked", scores[:, 0] >= 0.5)
    np.testing.assert_allclose(copy.predict_proba(rows), scores, atol=1e-6)
    np.testing.assert_allclose(fitted.predict_proba(rows[::-7]), scores[::-7], atol=1e-6)
    assert "importance" not in fitted.run_.metrics
    assert "Which columns matter" in fitted.run_.report
    assert "There are no test rows" in fitted.run_.report
    assert sum(len(batch) for batch in fitted.run_.tables["waiting"].batches()) in range(98, 103)
    with pytest.raises(ValueError, match="feature names"):
        fitted.predict(X)


def test_weights_count_by_their_ratios():
    rows, labels = pd.DataFrame({"a": list("ab") * 400}), np.arange(800) // 2 % 2
    fitted = ctr.CTRClassifier().fit(rows, labels, sample_weight=np.where(labels, 3e-6, 1e-6))
    np.testing.assert_allclose(fitted.predict_proba(rows[:2])[:, 1], 0.75, atol=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-3, 1e5])
def test_the_regressor_in_a_pipeline_beats_a_line_in_any_units(scale):
    rows, numbers = make_friedman1(3000, noise=1, random_state=0)
    ours, line = (
        cross_val_score(make_pipeline(StandardScaler(), last), rows, scale * (numbers + 100), cv=2)
        for last in (ctr.CTRRegressor(), LinearRegression())
    )
    assert ours.min() > 0.92 > line.max()


@pytest.mark.slow
def test_a_search_neither_warns_of_retracing_nor_keeps_its_models(caplog):
    first = weakref.ref(ctr.CTRClassifier(fitting=BRIEF).fit(X, Y).run_.model)
    grid = {"model": ["auto", "dnn"], "model_options": [{"embedding_dim": 2}, {"embedding_dim": 3}]}
    with caplog.at_level(logging.WARNING, "tensorflow"):
        search = GridSearchCV(ctr.CTRClassifier(fitting=BRIEF), grid, scoring="roc_auc", cv=2).fit(X, Y)
    assert search.best_score_ > 0.6
    assert not hasattr(clone(search.best_estimator_), "run_")
    assert "retracing" not in caplog.text
    gc.collect()
    assert first() is None


def cannot_apply(estimator):
    return {
        "check_sample_weight_equivalence_on_dense_data": "Repeated rows change the batches.",
        "check_methods_sample_order_invariance": "It allows less than the rounding of float32.",
        "check_methods_subset_invariance": "The same.",
        "check_classifiers_train": "One column alone decides its label, and is left out as a leak.",
    }


@pytest.mark.slow
def test_the_check_of_accuracy_passes_once_its_columns_are_named():
    columns = ctr.Columns(kinds=dict.fromkeys(["x0", "x1"], ctr.Numeric(knots=16)))
    check_classifiers_train("CTRClassifier", ctr.CTRClassifier(columns=columns))


@pytest.mark.slow
@parametrize_with_checks(
    [kind(fitting=ctr.Fitting(epochs=3)) for kind in (ctr.CTRClassifier, ctr.CTRRegressor)],
    expected_failed_checks=cannot_apply,
)
def test_the_checks_of_scikit_learn(estimator, check):
    check(estimator)
