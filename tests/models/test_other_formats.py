"""Keras's own ONNX and LiteRT exports, which take encoded inputs."""

import keras
import numpy as np
import pytest
import serving_cases
from encoded_arrays import arguments_of, randomize

import keras_ctr as ctr

pytestmark = pytest.mark.slow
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


@pytest.fixture(scope="module")
def schema():
    log = serving_cases.click_log()
    derived = {"timestamp": ctr.Numeric(knots=4), "item_rate": ctr.Rate("item_id")}
    return ctr.Schema({**serving_cases.every_kind(log), **derived}).adapt(log, label="clicked")


@pytest.fixture(scope="module", params=FAMILIES)
def case(request, schema):
    name = request.param
    arguments = {"candidate_columns": ["item_id", "category"]} if name == "DRN" else arguments_of(name)
    model = randomize(getattr(ctr.models, name)(schema, embedding_dim=4, **arguments), scale=0.2)
    inputs = ctr.data.encode(serving_cases.awkward_rows(), schema)
    expected = keras.tree.flatten(model(inputs))
    assert np.ptp(expected[0]) > 1e-4
    return model, inputs, expected


def test_onnx(case, tmp_path):
    import onnxruntime

    model, inputs, expected = case
    model.export(path := str(tmp_path / "model.onnx"), format="onnx", verbose=False)
    np.testing.assert_allclose(onnxruntime.InferenceSession(path).run(None, inputs), expected, atol=1e-5)


def test_litert(case, tmp_path):
    import tensorflow as tf

    model, inputs, expected = case
    fixed = [{name: tf.TensorSpec(each.shape, each.dtype, name) for name, each in inputs.items()}]
    signature = fixed if model.name == "dien" else None  # LiteRT's loops need a fixed batch.
    model.export(path := str(tmp_path / "model.tflite"), "litert", verbose=False, input_signature=signature)
    outputs = tf.lite.Interpreter(path).get_signature_runner()(**inputs)
    np.testing.assert_allclose(keras.tree.flatten(outputs), expected, atol=1e-5)
