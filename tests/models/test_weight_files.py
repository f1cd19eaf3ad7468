"""`load_weights` takes the files of version 0.1, and those of the same model under other options."""

import inspect
import json
from pathlib import Path

import keras
import numpy as np
import pytest
from encoded_arrays import assert_close, make_batch, make_schema, randomize

import keras_ctr as ctr
from benchmarks.papers import paper_form

FIXTURE = Path(__file__).parents[1] / "fixtures" / "weights_v1"
STORED = json.loads((FIXTURE / "scores.json").read_text())


def like_the_stored(file, rows=STORED["rows"], **changes):
    columns = {"user": ctr.Categorical(), "item": ctr.Categorical(), "seen": ctr.History("item", 3)}
    case = STORED["files"][file]
    return paper_form(case["model"], ctr.Schema(columns).adapt(rows), **case["options"] | changes)


def assert_scores_as_stored(model, file):
    scores = model(ctr.data.encode(STORED["rows"], ctr.Schema.from_model(model)))
    assert_close(np.ravel(scores), STORED["files"][file]["scores"])


@pytest.mark.parametrize("dropout", [0.0, 0.1])
@pytest.mark.parametrize("file", STORED["files"])
def test_version_1_weights_load_with_or_without_dropout(file, dropout):
    model = like_the_stored(file, dropout=dropout)
    model.load_weights(FIXTURE / file)
    assert_scores_as_stored(model, file)


def test_optimizer_state_in_another_order_is_left_out_with_a_warning():
    model = like_the_stored("drn_dice_dropout.keras")
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    with pytest.warns(UserWarning, match="Skipping variable loading for optimizer"):
        model.load_weights(str(FIXTURE / "drn_dice_dropout.keras"))
    assert_scores_as_stored(model, "drn_dice_dropout.keras")


def test_optimizer_state_in_the_same_order_survives_rearranging(tmp_path):
    old, new = (like_the_stored("dien.weights.h5", cell=cell) for cell in ("augru", "aigru"))
    for model in (old, new):
        model.compile("adam", "mse")
        model.optimizer.build(model.trainable_variables)
    old.optimizer.iterations.assign(7)
    old.save_weights(tmp_path / "old.weights.h5")
    new.load_weights(tmp_path / "old.weights.h5")
    assert new.optimizer.iterations.numpy() == 7


@pytest.mark.filterwarnings("ignore:Skipping nested container")
def test_rearranged_weights_of_another_schema_are_refused():
    model = like_the_stored("afm.keras", rows=STORED["rows"] | {"user": ["d", "e", "f"]})
    with pytest.raises(ValueError, match="trained with another schema"):
        model.load_weights(FIXTURE / "afm.keras")


@pytest.mark.filterwarnings("ignore:Skipping nested container")
def test_weights_are_not_rearranged_to_fit_a_model_that_lacks_some_of_them():
    with pytest.raises(ValueError, match="could not be loaded"):
        like_the_stored("din.weights.h5").load_weights(FIXTURE / "din_batch_norm.weights.h5")


WITHOUT_WEIGHTS = {
    "task": "regression",
    "dropout": 0.1,
    "embedding_l2": 0.1,
    "attention_l2": 0.1,
    "attention_dropout": 0.1,
    "use_scale": True,
    "use_softmax": True,
    "cell": "aigru",
    "auxiliary_loss_weight": 0.0,
    "history_scale": 2.0,
    "recent_events": 2,
    "minibatch_l2": 1.0,
}
WITH_WEIGHTS = {
    *("schema", "candidate_columns", "embedding_dim", "hidden_units", "activation", "batch_norm"),
    *("attention_units", "num_layers", "num_heads", "head_dim", "use_layer_norm", "use_mean_history"),
    *("use_recency", "use_product", "use_repeats", "click_model"),
}


@pytest.mark.parametrize("activations", [("dice", "dice"), ("relu", "tanh")])
@pytest.mark.parametrize(
    "name", ["FM", "AFM", "NFM", "DeepFM", "WideDeep", "DNN", "AutoInt", "DIN", "DIEN", "DRN"]
)
def test_options_that_add_no_weights_move_none(name, activations, tmp_path):
    arguments = inspect.signature(getattr(ctr.models, name)).parameters
    assert set(arguments) <= WITH_WEIGHTS | set(WITHOUT_WEIGHTS)
    shared = {"candidate_columns": ["item"], "hidden_units": (3, 3), "embedding_dim": 2}
    old, new = (
        paper_form(name, make_schema(), **{key: value for key, value in options.items() if key in arguments})
        for options in (
            shared | {"activation": activations[0]},
            shared | {"activation": activations[1]} | WITHOUT_WEIGHTS,
        )
    )
    randomize(old).save_weights(tmp_path / "old.weights.h5")
    new.load_weights(tmp_path / "old.weights.h5")
    for layer in filter(lambda layer: layer.weights, old.layers):
        loaded = new.get_layer(layer.name).get_weights()  # The penalty's counts come last.
        np.testing.assert_equal(loaded[: len(layer.weights)], layer.get_weights())


@pytest.mark.parametrize(("saved", "wanted"), [(0.0, 1.0), (1.0, 0.0)])
def test_weights_load_with_or_without_the_penalty(saved, wanted, tmp_path):
    old, new, fresh = (ctr.models.FM(make_schema(), minibatch_l2=l2) for l2 in (saved, wanted, wanted))
    randomize(old).save_weights(tmp_path / "old.weights.h5")
    new.load_weights(tmp_path / "old.weights.h5")
    inputs, _ = make_batch(make_schema())
    assert_close(new(inputs), old(inputs))
    np.testing.assert_equal(*([w.numpy() for w in each.non_trainable_weights] for each in (new, fresh)))


def test_keras_itself_finds_dins_weights_under_dropout(tmp_path):
    old, new = (
        randomize(paper_form("DIN", make_schema()), scale=0.1),
        paper_form("DIN", make_schema(), dropout=0.1),
    )
    old.save_weights(tmp_path / "old.weights.h5")
    keras.Model.load_weights(new, tmp_path / "old.weights.h5")
    inputs, _ = make_batch(make_schema())
    assert_close(new(inputs), old(inputs))
