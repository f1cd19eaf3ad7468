import json
import shutil
from collections import Counter
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import serving_cases
import tensorflow as tf
from serving_cases import CANDIDATE_COLUMNS, awkward_rows, post
from tensorflow_serving.apis import prediction_log_pb2

import keras_ctr as ctr
from keras_ctr.export.servable import Servable, all_nodes, read_meta_graph
from keras_ctr.export.warmup import WARMUP_FILE

FIXTURE = Path(__file__).parents[1] / "fixtures" / "export_v1"


def with_last_step(schema, step):
    """A model that applies `step` to its joined embeddings, of shape (batch, 4)."""
    inputs = schema.inputs()
    embedded = ctr.layers.FeatureEmbedding(schema, 2)(inputs)
    joined = keras.layers.Concatenate()(list(embedded.values()))
    stepped = keras.layers.Lambda(step, output_shape=(4,))(joined)
    return serving_cases.spread_embeddings(keras.Model(inputs, keras.layers.Dense(1)(stepped)))


def test_versions_are_numbered_and_leave_nothing_else(tiny):
    assert tiny.versions == [tiny.base / "1", tiny.base / "2"]
    assert sorted(tiny.base.iterdir()) == tiny.versions


def test_weights_are_stored_once_and_without_the_optimizer(served):
    assert served.model.optimizer.variables
    stored = tf.train.list_variables(str(served.version / "variables" / "variables"))
    shapes = [tuple(shape) for name, shape in stored if name != "_CHECKPOINTABLE_OBJECT_GRAPH"]
    trainable, every = (
        Counter(tuple(weight.shape) for weight in weights)
        for weights in (served.model.trainable_weights, served.model.weights)
    )
    assert trainable <= Counter(shapes) <= every


def test_the_warmup_file_parses_with_the_servers_own_definitions(served):
    records = tf.data.TFRecordDataset(str(served.version / WARMUP_FILE)).as_numpy_iterator()
    requests = [prediction_log_pb2.PredictionLog.FromString(record).predict_log.request for record in records]
    inputs = {request.model_spec.signature_name: request.inputs for request in requests}
    declared = read_meta_graph(served.version).signature_def
    assert set(inputs) == {"serving_default", "regress", "rank", "schema"}
    for signature, tensors in inputs.items():
        assert {name: tensor.dtype for name, tensor in tensors.items()} == {
            name: tensor.dtype for name, tensor in declared[signature].inputs.items()
        }


def test_a_full_disk_is_named_as_one(schema, tmp_path, monkeypatch):
    def full(*_):
        raise tf.errors.ResourceExhaustedError(None, None, "saved_model.pb.tmp; No space left on device")

    monkeypatch.setattr(tf.saved_model, "save", full)
    with pytest.raises(OSError, match="No space left on device") as caught:
        ctr.export.save(ctr.models.FM(schema), tmp_path)
    assert (caught.value.filename, list(tmp_path.iterdir())) == (str(tmp_path), [])


@pytest.mark.loader
def test_any_column_name_works(tmp_path):
    names = [
        "User-ID",
        "user id",
        "user_id",
        "prix (€)",
        "größe",
        "class",
        "self",
        "b64",
        "年龄",
        "性别",
        "1st",
    ]
    names += ["arg_1st", "Age", "age", "hist/item", "hist", "a.b", "_x", "name", "Class", "inputs", "args_0"]
    rows = pd.DataFrame({name: np.roll(["a", "b", "c"], shift) for shift, name in enumerate(names)})
    schema = ctr.Schema(dict.fromkeys(names, ctr.Categorical())).adapt(rows)
    model = serving_cases.spread_embeddings(ctr.models.DNN(schema, embedding_dim=2, hidden_units=()))
    ctr.export.save(model, tmp_path / "größe und raum")
    with ctr.export.local_server(tmp_path / "größe und raum") as url:
        client = ctr.export.Client(url, "ctr")
        np.testing.assert_allclose(client.predict(rows), ctr.predict(model, rows), atol=1e-5)
        inputs = client.metadata()["signatures"]["serving_default"]["inputs"]
    assert {"User-ID", "hist/item", "a.b", "1st", "Age", "class_1", "prix", "groe"} <= set(inputs)


@pytest.mark.parametrize("policy", ["mixed_float16", pytest.param("mixed_bfloat16", marks=pytest.mark.slow)])
@pytest.mark.loader
def test_mixed_precision_exports_as_float32(schema, tmp_path, policy):
    def build():
        return ctr.models.DIN(schema, embedding_dim=4, hidden_units=(8,), attention_units=(8,))

    keras.config.set_dtype_policy(policy)
    try:
        mixed = serving_cases.spread_embeddings(build())
        version = ctr.export.save(mixed, tmp_path, candidate_columns=CANDIDATE_COLUMNS)
    finally:
        keras.config.set_dtype_policy("float32")
    assert mixed.get_layer("embedding").dtype_policy.name == policy
    types = {
        value.type for node in all_nodes(read_meta_graph(version).graph_def) for value in node.attr.values()
    }
    assert tf.float32.as_datatype_enum in types
    assert not {tf.float16.as_datatype_enum, tf.bfloat16.as_datatype_enum} & types

    twin = build()
    twin.set_weights(mixed.get_weights())
    with ctr.export.local_server(tmp_path) as url:
        scores = ctr.export.Client(url, "ctr").predict(awkward_rows())
    np.testing.assert_allclose(scores, ctr.predict(twin, awkward_rows()), atol=1e-5)


@pytest.mark.loader
def test_down_sampling_is_corrected_in_every_signature(tiny, tmp_path):
    rows = pd.DataFrame(tiny.rows)
    version = ctr.export.save(
        tiny.models[0], tmp_path, candidate_columns=["item"], sample=rows, negative_sample_rate=0.1
    )
    odds = 0.1 * tiny.scores[0] / (1 - tiny.scores[0])
    expected = odds / (1 + odds)
    with ctr.export.local_server(tmp_path) as url:
        client = ctr.export.Client(url, "ctr")
        np.testing.assert_allclose(client.predict(rows), expected, rtol=1e-5)
        np.testing.assert_allclose(client.rank({"user": "b"}, {"item": ["y"]}), expected[[1]], rtol=1e-5)
        body = {"signature_name": "regress", "examples": rows.to_dict("records")}
        np.testing.assert_allclose(post(url, body, ":regress")["results"], expected, rtol=1e-5)
    sample = json.loads((version / "assets.extra" / "serving_default_request.json").read_text())
    assert sample["instances"] == rows.to_dict("records")


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (tf.function(lambda x: x * 2, jit_compile=True), "compiled with XLA"),
        (
            lambda x: tf.reshape(tf.numpy_function(np.tanh, [x], tf.float32), (-1, 4)),
            "calls back into Python",
        ),
        (lambda x: x + tf.random.normal(tf.shape(x)), "where Keras gives"),
        (lambda x: x * np.nan, "did not diverge"),
    ],
    ids=["xla", "python", "random", "nan"],
)
def test_a_model_that_would_fail_on_the_server_is_not_published(tiny, tmp_path, step, message):
    shutil.copytree(tiny.versions[0], tmp_path / "1")
    with pytest.raises(ValueError, match=message):
        ctr.export.save(with_last_step(tiny.schema, step), tmp_path)
    assert [child.name for child in tmp_path.iterdir()] == ["1"]


def test_loading_as_the_server_does_notices_what_tensorflows_loader_hides(tmp_path):
    class Holder(tf.Module):
        def __init__(self):
            self.model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])

    holder, ones = Holder(), np.ones((1, 1), "float32")
    function = tf.function(lambda x: holder.model(x)).get_concrete_function(
        tf.TensorSpec((None, 1), name="x")
    )
    tf.saved_model.save(holder, str(tmp_path), function)
    tf.saved_model.load(str(tmp_path)).signatures["serving_default"](x=ones)
    with pytest.raises(tf.errors.FailedPreconditionError, match="Could not find variable"):
        Servable(tmp_path).run("serving_default", {"x": ones})


def test_a_custom_layers_own_lookup_table_is_exported(tiny, tmp_path):
    inputs = tiny.schema.inputs()
    regrouped = keras.layers.IntegerLookup(vocabulary=[3, 2])(inputs[tiny.schema.input_name("user")])
    score = ctr.layers.Linear(tiny.schema)(inputs) + keras.ops.cast(regrouped[:, None], "float32")
    version = ctr.export.save(keras.Model(inputs, score), tmp_path)
    rows = {name: np.array(values, object) for name, values in tiny.rows.items()}
    assert Servable(version).run("serving_default", rows)["prediction"].round().tolist() == [2, 1, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"candidate_columns": ["item"]}, "no column 'item'. Did you mean 'item_id'"),
        ({"candidate_columns": ["item_history"]}, "all of them or none"),
        ({"negative_sample_rate": 0}, "share of negative rows"),
        ({"negative_sample_rate": 10}, "share of negative rows"),
        ({"negative_sample_rate": float("nan")}, "share of negative rows"),
        ({"sample": {"user_id": ["u1"]}}, "'device' is missing"),
        ({"base_path": "gs://bucket/ctr"}, "must be a local folder"),
        ({"base_path": __file__}, "is a file"),
        ({"base_path": FIXTURE / "1"}, "itself a SavedModel"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_bad_options_are_refused_before_anything_is_written(served, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        ctr.export.save(served.model, **{"base_path": tmp_path / "out", **options})
    assert not (tmp_path / "out").exists()


def test_models_of_the_wrong_kind_are_refused(tiny, tmp_path):
    inputs = tiny.schema.inputs()
    vectors = keras.Model(inputs, ctr.layers.FeatureEmbedding(tiny.schema)(inputs)["user"])
    with pytest.raises(ValueError, match="one number a row"):
        ctr.export.save(vectors, tmp_path)
    with pytest.raises(ValueError, match="corrects one probability"):
        ctr.export.save(ctr.models.FM(tiny.schema, task="regression"), tmp_path, negative_sample_rate=0.5)
    with pytest.raises(TypeError, match="load_model"):
        ctr.export.save("model.keras", tmp_path)


@pytest.mark.loader
def test_an_export_of_format_1_is_still_served_and_read():
    """The fixture is a linear model: 1 for item "a", 2 for item "b", and 10 times the share of "a" seen."""
    with ctr.export.local_server(FIXTURE) as url:
        client = ctr.export.Client(url, "ctr")
        rows = {"item id": ["a", "b", "c"], "seen": [[], "a|b", ["b", "a", "a"]]}
        assert client.predict(rows).tolist() == [1, 7, 10]
        assert client.rank({"seen": ["a"]}, {"item id": ["b", "a"]}).tolist() == [12, 11]


@pytest.mark.loader
def test_a_version_2_export_still_serves_its_outputs():
    # "tea" has odds of 3 and 2 minutes, and "jam" even odds and 6 minutes. The score is their product.
    with ctr.export.local_server(FIXTURE.with_name("export_v2")) as url:
        scores = ctr.export.Client(url, "ctr").predict({"item": ["tea", "jam"]})
    np.testing.assert_allclose(scores[["clicked", "minutes", "score"]], [[0.75, 2, 1.5], [0.5, 6, 3]], 1e-6)
