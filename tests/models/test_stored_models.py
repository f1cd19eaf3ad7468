"""`.keras` files open in a fresh process, and those of released versions keep opening."""

import json
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from encoded_arrays import arguments_of, make_batch, make_schema, randomize

import keras_ctr as ctr
from keras_ctr import layers
from keras_ctr.recommend.sources import NextItem

FIXTURE = Path(__file__).parents[1] / "fixtures" / "model_v1"


def every_layer(schema):
    """A custom model that holds each layer that a stored file can, but for the built-in tower."""
    inputs = schema.inputs()
    embedded = layers.FeatureEmbedding(schema, 2, minibatch_l2=0.1)(inputs)
    fields = layers.StackFields(["user", "item", "price", "age", "tags"])(embedded)
    fields = layers.MultiHeadSelfAttention(1, 2, use_layer_norm=True)(fields)
    mask = schema.mask(inputs, "items")
    history = layers.stored.JoinHistories()([embedded["items"]])
    history = layers.InterestExtractor()(history, mask=mask)
    interest, scores = layers.TargetAttention((2,), use_softmax=True)(
        embedded["item"], history, value_mask=mask, return_attention_scores=True
    )
    scored = keras.ops.concatenate([history, keras.ops.expand_dims(scores, -1)], axis=-1)
    parts = [
        interest,
        layers.Linear(schema)(inputs),
        layers.AttentionPooling(2)(layers.PairwiseInteraction()(fields)),
        layers.stored.PairAttention(2)(fields),
        layers.BiInteraction()(fields),
        layers.MeanPooling()(embedded["categories"], mask=mask),
        *(gru(2)(history, scores, sequences_mask=mask) for gru in (layers.AUGRU, layers.AGRU, layers.AIGRU)),
        *(keras.layers.RNN(cell(2))(scored, mask=mask) for cell in (layers.AUGRUCell, layers.AGRUCell)),
    ]
    hidden = layers.Dice()(keras.layers.Concatenate()(parts))
    return randomize(keras.Model(inputs, keras.layers.Dense(1, activation="sigmoid")(hidden)))


@pytest.mark.filterwarnings("error:Skipping variable loading")
def test_a_version_1_file_opens_whole():
    stored = json.loads((FIXTURE / "scores.json").read_text())
    model = keras.models.load_model(FIXTURE / "every_layer.keras")
    np.testing.assert_allclose(ctr.predict(model, stored["rows"]), stored["scores"], atol=1e-5)
    assert model.optimizer.iterations.numpy() == 1


def test_a_version_1_file_with_a_dice_tower_opens_whole():
    stored = json.loads((FIXTURE / "din_scores.json").read_text())
    model = keras.models.load_model(FIXTURE / "din.keras")
    np.testing.assert_allclose(ctr.predict(model, stored["rows"]), stored["scores"], atol=1e-5)


def test_a_version_1_file_is_explained():
    rows = json.loads((FIXTURE / "scores.json").read_text())["rows"]
    lines = ctr.explain(keras.models.load_model(FIXTURE / "every_layer.keras"), rows)
    pairs = lines[(lines["kind"] == "pair") & (lines["row"] == 0)].groupby("layer")
    assert [len(set(of_layer["column"] + of_layer["other_column"])) for _, of_layer in pairs] == [10, 10]
    assert set(lines[lines["kind"] == "history"]["column"]) == {"items"}


LOAD_AND_SCORE = """
import sys, numpy as np
inputs = dict(np.load(sys.argv[1]))
for path in sys.argv[2:]:
    model = keras.models.load_model(path, safe_mode=True)
    assert keras_ctr.Schema.from_model(model).encoding("items").values[3] == "item3"
    np.save(path + ".npy", keras.tree.flatten(model(inputs)))
"""


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["keras_ctr, keras", "keras, keras_ctr"])
def test_models_load_in_a_fresh_process_in_either_import_order(imports, tmp_path):
    schema = make_schema()
    inputs, _ = make_batch(schema)
    np.savez(tmp_path / "inputs.npz", **inputs)
    built_in = [name for name in ctr.models.__all__ if name != "DRN"] if imports.endswith("keras") else []
    models = [
        every_layer(schema),
        *(randomize(getattr(ctr.models, name)(schema, **arguments_of(name)), scale=0.1) for name in built_in),
    ]
    paths = [str(tmp_path / f"{index}.keras") for index in range(len(models))]
    for model, path in zip(models, paths, strict=True):
        model.save(path)
    command = [sys.executable, "-c", f"import {imports}{LOAD_AND_SCORE}", tmp_path / "inputs.npz", *paths]
    subprocess.run(command, check=True)
    for model, path in zip(models, paths, strict=True):
        np.testing.assert_allclose(np.load(path + ".npy"), keras.tree.flatten(model(inputs)), atol=1e-6)


def test_importing_the_package_loads_no_heavy_library():
    heavy = ("keras", "tensorflow", "pandas", "pyarrow")
    script = f"import sys, keras_ctr; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.slow
def test_models_run_on_jax_without_tensorflow():
    script = (
        "import os, sys; os.environ['KERAS_BACKEND'] = 'jax'\n"
        "sys.modules.update(tensorflow=None, pyarrow=None, duckdb=None)\n"
        "import keras, keras_ctr as ctr\n"
        f"model = keras.models.load_model({str(FIXTURE / 'every_layer.keras')!r})\n"
        "print(ctr.models.DIEN(ctr.Schema.from_model(model)).output_shape)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "(None, 1)"


def test_the_ensemble_and_the_trained_source_of_format_3_find_their_weights():
    folder = Path(__file__).parents[1] / "fixtures" / "layers_v3"
    towers = keras.models.load_model(folder / "ensemble_tower.keras")
    members = 1 * 2 * 5 + 1, (3 * 2 * 7 + 2) / 2
    np.testing.assert_allclose(towers(np.ones((1, 1, 1))), 100 + 10 * (np.mean(members) + 4))
    # Two items at right angles, of lengths 3 and 4, whose biases are 1 and 2.
    source = keras.models.load_model(folder / "next_item.keras").get_layer("next_item")
    assert isinstance(source, NextItem)
    scores = source.scores(np.array([[2, 3]], "int32"))
    np.testing.assert_allclose(np.log(scores[0, 2:]), [10 * 3 / 5 + 1, 10 * 4 / 5 + 2], rtol=1e-5)
