import gc

import keras
import numpy as np
import pytest
from encoded_arrays import assert_close, make_batch, make_schema, randomize, vocabulary

import keras_ctr as ctr
from keras_ctr import layers
from keras_ctr.features.kinds.numeric import Knots


def items_schema(prefix="item"):
    columns = {"item": ctr.Categorical(), "seen": ctr.History("item", 3)}
    return ctr.Schema.from_encodings(
        columns, {"item": vocabulary(prefix, 5)}
    )  # index j is held by j + 1 rows


def items_batch(schema):
    batch = {"item": [2, 2, 4], "seen": [[2, 5, 0], [0, 0, 0], [5, 1, 0]]}
    return {schema.input_name(column): np.array(values, "int32") for column, values in batch.items()}


def test_missing_and_unknown_start_neutral():
    schema = make_schema()
    layer = layers.FeatureEmbedding(schema)
    inputs, _ = make_batch(schema)
    inputs[schema.input_name("user")][:3] = 0, 1, 2
    embedded = layer(inputs)
    assert np.any(embedded["user"][:3], axis=1).tolist() == [False, False, True]
    assert np.any(embedded["price"][:4], axis=1).tolist() == [True, True, True, False]


def test_minibatch_penalty_counts_each_distinct_value_once():
    schema = items_schema()
    layer = layers.FeatureEmbedding(schema, 4, minibatch_l2=0.7)
    layer(items_batch(schema))
    assert layer.losses == []
    randomize(layer)(items_batch(schema), training=True)
    squares = (layer.embeddings.numpy() ** 2).sum(1)
    assert_close(sum(layer.losses), 0.7 * sum(squares[j] / (j + 1) for j in (1, 2, 4, 5)) / 3)


@pytest.mark.parametrize("kind", [layers.FeatureEmbedding, layers.Linear])
def test_the_penalty_on_bends_takes_each_curve_apart_and_spares_missing_values(kind):
    knots = {"x": Knots((0.0, 1.0, 5.0, 6.0)), "flag": Knots((0.0, 1.0)), "y": Knots((0.0, 1.0, 2.0))}
    schema = ctr.Schema.from_encodings(dict.fromkeys(knots, ctr.Numeric(knots=4)), knots)
    batch = {schema.input_name(name): np.ones(5, "float32") for name in knots}
    (layer := kind(schema, bend_l2=0.7))(batch)
    assert layer.losses == []
    randomize(layer)(batch, training=True)
    x, y = (np.diff(layer.embeddings.numpy()[rows], 2, axis=0) ** 2 for rows in np.s_[1:5, 9:12])
    assert_close(sum(layer.losses), 0.7 * (3**3 * x.sum() + 2**3 * y.sum()) / 5)


def test_minibatch_penalty_needs_counts():
    schema = ctr.Schema({"ip": ctr.Categorical(hash_bins=10)})
    with pytest.raises(ValueError, match=r"'ip'.*adapt"):
        ctr.models.FM(schema, minibatch_l2=1.0)


def test_whole_table_l2():
    schema = items_schema()
    layer = layers.FeatureEmbedding(schema, 4, l2=0.3)
    layer(items_batch(schema))
    assert_close(sum(randomize(layer).losses), 0.3 * (layer.embeddings.numpy() ** 2).sum())


@pytest.mark.parametrize("kind", ["raw ids", "another vocabulary"])
@pytest.mark.filterwarnings("ignore:The structure of `inputs`")
def test_a_model_refuses_inputs_that_it_would_misread(kind):
    batch = items_batch(items_schema("other"))
    if kind == "raw ids":
        batch = dict(zip(["item", "seen"], batch.values(), strict=True))
    with pytest.raises(ValueError, match="in_item_"):
        ctr.models.FM(items_schema())(batch)


def test_a_clone_keeps_the_schema():
    model = ctr.models.FM(items_schema())
    assert ctr.Schema.from_model(keras.models.clone_model(model)).encoding("item").values[0] == "item0"


def test_a_model_rebuilt_from_its_config_alone_says_so(tmp_path):
    config = ctr.models.FM(items_schema("forgotten")).to_json()
    keras.backend.clear_session()
    gc.collect()
    rebuilt = keras.models.model_from_json(config)
    assert "forgotten" not in config
    with pytest.raises(ValueError, match="vocabulary of column 'item' is absent"):
        rebuilt.save(tmp_path / "model.keras")


@pytest.mark.parametrize("name", ["model.keras", "model.weights.h5"])
def test_weights_load_only_into_the_same_vocabulary(name, tmp_path):
    model, same = (randomize(ctr.models.FM(items_schema()), seed) for seed in (0, 1))
    (model.save if name.endswith(".keras") else model.save_weights)(tmp_path / name)
    same.load_weights(tmp_path / name)
    assert_close(same(items_batch(items_schema())), model(items_batch(items_schema())))
    with pytest.raises(ValueError, match="another schema"):
        ctr.models.FM(items_schema("other")).load_weights(tmp_path / name)
