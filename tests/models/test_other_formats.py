"""Keras's own ONNX and LiteRT exports, which take encoded inputs."""

import keras
import numpy as np
import pytest
from encoded_arrays import arguments_of, make_batch, make_schema, randomize

import keras_ctr as ctr

pytestmark = pytest.mark.slow
SCHEMA = make_schema()
INPUTS, _ = make_batch(SCHEMA)
FAMILIES = [
    "AFM",
    "DeepFM",
    "AutoInt",
    "DCN",
    "FinalMLP",
    "MaskNet",
    "DIN",
    "DIEN",
    "BST",
    "SIM",
    "MMoE",
    "DRN",
]


@pytest.fixture(scope="module", params=FAMILIES)
def model(request):
    name = request.param
    arguments = {"candidate_columns": ["item", "category"]} if name == "DRN" else arguments_of(name)
    return randomize(getattr(ctr.models, name)(SCHEMA, embedding_dim=4, **arguments), scale=0.2)


def assert_same_scores(outputs, model):
    expected = keras.tree.flatten(model(INPUTS))
    assert np.ptp(expected[0]) > 1e-3
    np.testing.assert_allclose(outputs, expected, atol=1e-4)


def test_onnx(model, tmp_path):
    import onnxruntime

    model(INPUTS)
    model.export(path := str(tmp_path / "model.onnx"), format="onnx", verbose=False)
    assert_same_scores(onnxruntime.InferenceSession(path).run(None, INPUTS), model)


def test_litert(model, tmp_path):
    import tensorflow as tf

    model(INPUTS)
    model.export(path := str(tmp_path / "model.tflite"), format="litert", verbose=False)
    outputs = tf.lite.Interpreter(path).get_signature_runner()(**INPUTS)
    assert_same_scores(keras.tree.flatten(outputs), model)
