import numpy as np
import pytest
from encoded_arrays import assert_close, make_batch, make_schema, randomize

import keras_ctr as ctr
from keras_ctr.features.kinds.numeric import Scale
from keras_ctr.features.vocabulary import Vocabulary


def schema_of(users, items):
    columns = {"user": ctr.Categorical(), "item": ctr.Categorical()}
    return ctr.Schema.from_encodings(columns, {"user": Vocabulary(users), "item": Vocabulary(items)})


def scores(model, user, item):
    schema = ctr.Schema.from_model(model)
    return model({schema.input_name("user"): np.array(user), schema.input_name("item"): np.array(item)})


@pytest.mark.parametrize("build", [ctr.models.AFM, ctr.models.DeepFM])
def test_rows_follow_their_values(build):
    old, new = randomize(build(schema_of("ab", "xy"))), build(schema_of("cba", "yz"))
    initial = new.get_layer("embedding").embeddings.numpy()
    ctr.warm_start(new, old)
    assert_close(
        scores(new, [4, 3, 1], [2, 0, 2]), scores(old, [2, 3, 1], [3, 0, 3])
    )  # a-y, b-missing, unknown-y
    assert_close(new.get_layer("embedding").embeddings.numpy()[[2, 8]], initial[[2, 8]], 0)  # c and z


def test_afm_starts_from_fm():
    schema = make_schema()
    fm, afm = randomize(ctr.models.FM(schema)), ctr.models.AFM(schema)
    with pytest.warns(UserWarning, match="did not copy.*'pair_attention', which only the new.*'projection'"):
        ctr.warm_start(afm, fm)
    inputs, _ = make_batch(schema)
    assert_close(afm.get_layer("embedding").embeddings, fm.get_layer("embedding").embeddings, 0)
    assert_close(afm.get_layer("linear")(inputs), fm.get_layer("linear")(inputs), 0)


def test_layers_that_only_the_old_model_has_are_named():
    with pytest.warns(UserWarning, match="'tower_logit', which only the old model has"):
        ctr.warm_start(ctr.models.FM(make_schema()), ctr.models.DeepFM(make_schema()))


@pytest.mark.filterwarnings("ignore:warm_start did not copy")
def test_afm_with_even_attention_scores_as_the_fm_it_starts_from():
    schema = make_schema()
    fm, afm = randomize(ctr.models.FM(schema, task="regression")), ctr.models.AFM(schema, task="regression")
    ctr.warm_start(afm, fm)
    attention = afm.get_layer("pair_attention")
    attention.projection.assign(np.zeros(attention.projection.shape))
    inputs, _ = make_batch(schema)
    assert_close(afm(inputs), fm(inputs))


def test_a_dice_tower_is_matched_layer_by_layer_with_one_that_has_dropout():
    schema = make_schema()
    old, new = randomize(ctr.models.DIN(schema), scale=0.1), ctr.models.DIN(schema, dropout=0.5)
    ctr.warm_start(new, old)
    inputs, _ = make_batch(schema)
    assert_close(new(inputs), old(inputs))


def test_what_cannot_be_matched_is_named():
    old = ctr.Schema.from_encodings({"price": ctr.Numeric()}, {"price": Scale(0, 1)})
    new = ctr.Schema.from_encodings({**old, "ip": ctr.Categorical(hash_bins=3)}, {"price": Scale(5, 1)})
    with pytest.warns(UserWarning, match="column 'price'.*column 'ip', which only.*layer 'tower_dense_0'"):
        ctr.warm_start(ctr.models.DNN(new), ctr.models.DNN(old))


def test_another_embedding_dim_is_refused():
    with pytest.raises(ValueError, match="embedding_dim=4 and the new one 16"):
        ctr.warm_start(ctr.models.FM(make_schema()), ctr.models.FM(make_schema(), embedding_dim=4))
