"""However many models and epochs a run has, it parses the user's file once and encodes each row once."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

import keras_ctr as ctr
from keras_ctr.evaluation.importance import permutation_importance
from keras_ctr.tables import open_table
from keras_ctr.tables.delimited import CsvFile

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def table(rows=400):
    random = np.random.default_rng(0)
    a, b = random.integers(4, size=(2, rows))
    clicked = random.binomial(1, expit(a - b))
    return pd.DataFrame({"a": np.array([*"wxyz"])[a], "b": np.array([*"pqrs"])[b], "clicked": clicked})


@pytest.mark.parametrize(("model", "epochs"), [("afm", 1), ("afm", 3), ("auto", 1)])
def test_the_reading_does_not_grow_with_models_or_epochs(model, epochs, tmp_path, monkeypatch):
    table().to_csv(tmp_path / "rows.csv", index=False)
    counts, parse, encode = Counter(), CsvFile.pieces, ctr.Categorical.spread

    def counted_parse(self, positions):
        counts["parses"] += 1
        return parse(self, positions)

    def counted_encode(self, cells, encoded):
        counts["cells"] += len(cells.codes)
        return encode(self, cells, encoded)

    monkeypatch.setattr(CsvFile, "pieces", counted_parse)
    monkeypatch.setattr(ctr.Categorical, "spread", counted_encode)
    fitting = ctr.Fitting(epochs=epochs, patience=3, batch_size=128)
    run = ctr.train(tmp_path / "rows.csv", label="clicked", model=model, fitting=fitting, verbose=False)
    assert len(run.metrics["models"][model]["epochs"]) == epochs
    # The report takes two samples of the test rows: one for importance, and one for any attention.
    samples = 2 if model == "afm" else 1
    assert counts == {"parses": 1, "cells": 2 * (400 + samples * run.metrics["test"]["rows"])}


def test_importance_is_the_rise_in_loss_when_the_raw_column_is_shuffled():
    rows = table().assign(c=np.arange(400) % 7)
    kinds = {name: ctr.Categorical() for name in "abc"} | {"ab": ctr.Rate(["a", "b"])}
    model = ctr.models.FM(ctr.Schema(kinds).adapt(rows, label="clicked"))
    model.set_weights([np.random.default_rng(0).normal(0, 0.2, w.shape) for w in model.get_weights()])
    shuffled = rows.sample(frac=1, random_state=0).reset_index(drop=True)

    def loss(table):
        return log_loss(rows["clicked"], ctr.predict(model, table).astype(float))

    expected = {name: loss(rows.assign(**{name: shuffled[name]})) - loss(rows) for name in "abc"}
    found = permutation_importance(model, open_table(rows), len(rows), {"clicked": "binary"}, None)
    assert found["clicked"] == pytest.approx(expected, abs=1e-6)
