"""What holds without the legacy-Keras switch, and the run of the tests that need it."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import serving_cases
import tensorflow as tf

import keras_ctr as ctr
from keras_ctr.retrieval.towers import Towers

SWITCH = "TF_USE_LEGACY_KERAS"
needs_tfrs = pytest.mark.skipif(
    importlib.util.find_spec("tensorflow_recommenders") is None, reason="needs the extra [tfrs]"
)


@pytest.fixture(scope="module")
def schema():
    return serving_cases.every_kind(serving_cases.click_log())


def test_a_score_is_the_dot_product_of_vectors_that_each_see_one_side(schema, tmp_path):
    model = ctr.retrieval.TwoTower(
        schema, candidate_columns=serving_cases.CANDIDATE_COLUMNS, hidden_units=(5,)
    )
    serving_cases.spread_embeddings(model).save(tmp_path / "towers.keras")
    towers = Towers(keras.models.load_model(tmp_path / "towers.keras"))
    assert towers.item_columns == serving_cases.CANDIDATE_COLUMNS

    encoded = ctr.data.encode(serving_cases.awkward_rows(), schema)
    of_item = {schema.input_name(column) for column in towers.item_columns}
    user = towers.vectors("user", {name: tf.constant(encoded[name]) for name in encoded.keys() - of_item})
    item = towers.vectors("item", {name: tf.constant(encoded[name]) for name in of_item})
    np.testing.assert_allclose(np.sum(user * item, axis=1), model(encoded)[:, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (["item"], "Did you mean 'item_id'"),
        ([], "must name some"),
        (["price", "item_id"], "must start with the item's Categorical id"),
        (["item_id", "item_history", "category_history"], "Leave histories out"),
    ],
)
def test_bad_candidate_columns(schema, columns, message):
    with pytest.raises(ValueError, match=message):
        ctr.retrieval.TwoTower(schema, candidate_columns=columns)


@needs_tfrs
@pytest.mark.skipif(SWITCH in os.environ, reason=f"{SWITCH} is set")
def test_the_error_says_what_to_set_and_nothing_sets_it(schema, monkeypatch):
    model = ctr.retrieval.TwoTower(schema, candidate_columns=["item_id"])
    with pytest.raises(ImportError, match=f"{SWITCH}=1, which is not set"):
        ctr.retrieval.fit(model, serving_cases.awkward_rows())
    assert SWITCH not in os.environ
    monkeypatch.setenv(SWITCH, "1")
    with pytest.raises(ImportError, match="set too late"):
        ctr.retrieval.fit(model, serving_cases.awkward_rows())


@needs_tfrs
@pytest.mark.slow
def test_with_tensorflow_recommenders():
    """The switch holds for a whole process, so these tests get their own."""
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("with_legacy_keras.py")]
    result = subprocess.run(
        command, env={**os.environ, SWITCH: "1"}, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
