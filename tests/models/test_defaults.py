"""A model's signature holds its defaults, and its layers decide its learning rate."""

import re
from functools import partial
from pathlib import Path

import keras
import pytest
from encoded_arrays import make_schema

import keras_ctr as ctr
from benchmarks.papers import PAPER_FORMS
from benchmarks.workloads import MODEL_OPTIONS, rebuild
from keras_ctr.clicks.blending import blend
from keras_ctr.layers.graph import output_bias
from keras_ctr.model_choice import MODELS, SEVERAL_TASKS, builders, counts_repeats
from keras_ctr.training.defaults import default_learning_rate

SCHEMA = make_schema()
CLICKS = {"clicked": "binary"}


def hashed(columns):
    return ctr.Schema({f"c{index}": ctr.Categorical(hash_bins=3) for index in range(columns)})


def regularisers(model):
    """The penalty, and whether the model normalises and drops."""
    held = [
        any(isinstance(layer, cls) for layer in model.layers)
        for cls in (keras.layers.BatchNormalization, keras.layers.Dropout)
    ]
    return model.get_layer("embedding").minibatch_l2, *held


@pytest.mark.parametrize("name", MODELS)
def test_a_name_adds_nothing_to_the_signature_but_the_task(name):
    tasks = CLICKS | {"bought": "binary"} if name in SEVERAL_TASKS else CLICKS
    (build,) = builders(name, tasks, {}).values()
    assert build.func is getattr(ctr.models, MODELS[name])
    assert build.keywords in ({"task": "binary"}, {"tasks": tasks})


@pytest.mark.parametrize(
    ("schema", "arguments", "expected"),
    [
        (SCHEMA, {}, (200, True, True)),
        (SCHEMA, {"task": "regression"}, (0, False, False)),
        (SCHEMA, {"task": "regression", "dropout": 0.1, "minibatch_l2": 200.0}, (200, False, True)),
        (SCHEMA, {"embedding_l2": 0.1}, (0, True, True)),
        (SCHEMA, {"embedding_l2": 0.1, "minibatch_l2": 3.0}, (3, True, True)),
        (hashed(1), {}, (0, True, True)),
        (hashed(1).adapt({"c0": ["a"]}), {}, (200, True, True)),
    ],
)
def test_default_regularisers_apply_only_where_they_suit(schema, arguments, expected):
    assert regularisers(ctr.models.DNN(schema, **arguments)) == expected


@pytest.mark.parametrize(
    ("first", "expected"), [("binary", (200, False, True)), ("regression", (0, False, False))]
)
def test_several_tasks_are_regularised_if_one_is_binary(first, expected):
    model = ctr.models.SharedBottom(SCHEMA, tasks={"a": first, "b": "regression"})
    assert regularisers(model) == expected
    assert output_bias(model, "a") is model.get_layer("tower_0_logit").bias
    assert output_bias(model, "b") is model.get_layer("tower_1_logit").bias


@pytest.mark.parametrize(
    ("task", "expected"), [("binary", (2000, False, False)), ("regression", (0, False, False))]
)
def test_a_candidate_of_auto_follows_the_same_rules(task, expected):
    assert regularisers(builders("auto", {"y": task}, {}, behavior=True)["dnn"](SCHEMA)) == expected


def test_repeats_are_counted_unless_turned_off():
    assert counts_repeats(builders([partial(ctr.models.DIN, embedding_dim=4)], CLICKS, {}))
    assert not counts_repeats(builders("din,fm", CLICKS, {"use_repeats": False}))


def test_the_docs_list_the_papers_forms():
    page = (Path(__file__).parents[2] / "docs" / "models.md").read_text(encoding="utf-8")
    section = page.split("## The papers' exact forms")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (`.+`) \| `(.+)` \|$", section, re.MULTILINE)
    listed = {name: arguments for names, arguments in rows for name in re.findall(r"\w+", names)}
    assert listed == {
        name: ", ".join(f"{key}={value}" for key, value in PAPER_FORMS[name].items())
        for name in MODELS.values()
    }


@pytest.mark.parametrize(
    ("name", "columns", "rate"),
    [
        *[("FM", 3, 0.01), ("AFM", 12, 0.01), ("AFM", 48, 0.0025), ("NFM", 48, 0.005)],
        *[("AutoInt", 3, 0.005), ("DeepFM", 3, 0.003), ("DNN", 48, 0.003), ("TabM", 3, 0.006)],
    ],
)
def test_the_rate_follows_the_layers_and_not_the_name(name, columns, rate):
    model = getattr(ctr.models, name)(hashed(columns))
    model.name = "renamed"
    assert default_learning_rate(model) == rate


def test_stored_calibrated_and_rebuilt_models_get_the_rate_of_their_design():
    stored = keras.models.load_model(Path(__file__).parents[1] / "fixtures" / "weights_v1" / "afm.keras")
    calibrated = keras.Model(stored.input, ctr.layers.Calibration(0.5)(stored(stored.input)))
    rebuilt = rebuild("AFM", hashed(3), MODEL_OPTIONS["AFM"])
    assert [default_learning_rate(model) for model in (stored, calibrated, rebuilt)] == [0.01] * 3


@pytest.mark.parametrize(("columns", "rate"), [(3, 0.003), (48, 0.0025)])
def test_a_blend_takes_the_lower_rate(columns, rate):
    members = {"fm": ctr.models.FM(hashed(columns)), "dnn": ctr.models.DNN(hashed(columns))}
    assert default_learning_rate(blend(members, {"fm": 0.5, "dnn": 0.5}, "auto")) == rate
