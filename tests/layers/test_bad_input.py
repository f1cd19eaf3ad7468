import keras
import pytest
from encoded_arrays import make_schema

import keras_ctr as ctr
from keras_ctr import layers

SCHEMA = make_schema()


def shaped(*shape):
    return keras.Input(shape)


def embedded():
    return layers.FeatureEmbedding(SCHEMA)(SCHEMA.inputs())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: layers.FeatureEmbedding(ctr.Schema({"a": ctr.Categorical()})), "not adapted.*'a'"),
        (lambda: layers.FeatureEmbedding(SCHEMA, 0), "embedding_dim=0. Pass a whole number of at least 1"),
        (lambda: layers.Linear(SCHEMA, l2=-1), "l2.*got -1"),
        (lambda: layers.Linear(SCHEMA)({"user": shaped()}), "'user' is not in"),
        (lambda: layers.StackFields("user"), "list of at least one"),
        (lambda: layers.StackFields(["usr"])(embedded()), "cannot find.*usr"),
        (lambda: layers.StackFields(["user", "items"])(embedded()), "'items' has shape.*Pool a history"),
        (lambda: layers.PairwiseInteraction()(shaped(4)), r"\(batch, fields, dim\)"),
        (lambda: layers.PairwiseInteraction()([shaped(4)] * 3), "one tensor"),
        (lambda: layers.PairwiseInteraction()(shaped(None, 4)), "fixed number of fields"),
        (lambda: layers.AttentionPooling(units=2.5), "units.*2.5"),
        (lambda: layers.Dice(momentum=1), "momentum"),
        (lambda: layers.TargetAttention(80), r"such as \(80, 40\)"),
        (lambda: layers.TargetAttention(score="dot"), "'dot'"),
        (lambda: layers.TargetAttention(activation="dise"), "'dise'"),
        (lambda: layers.TargetAttention()(shaped(3), shaped(5, 4)), "width 3 with events of width 4"),
        (lambda: layers.AUGRU(4)(shaped(5, 4), shaped(6)), "one score for each event"),
        (lambda: keras.layers.RNN(layers.AUGRUCell(4))(shaped(5, 1)), "last input channel"),
        (lambda: layers.MultiHeadSelfAttention(dropout=1), "dropout"),
        (lambda: SCHEMA.mask(SCHEMA.inputs(), "user"), "only a History has a mask"),
    ],
)
def test_the_error_names_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
