import equations
import keras
import numpy as np
import pytest
from encoded_arrays import assert_close, policy, randomize

from keras_ctr import layers


def fields(count, rows=3):
    return np.random.default_rng(count).normal(size=(rows, count, 4)).astype("float32")


def built(layer, inputs):
    layer(inputs)
    return randomize(layer)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_pooled_pairs_are_the_same_in_a_traced_training_step(count):
    inputs, pooling = keras.Input((count, 4)), layers.AttentionPooling(3)
    model = randomize(keras.Model(inputs, pooling(layers.PairwiseInteraction()(inputs))))
    expected = np.asarray(model(fields(count)))
    assert np.any(expected) == (count > 1)
    model.compile("sgd", "mae")
    assert model.train_on_batch(fields(count), expected) < 1e-6


def test_pooling_scores_are_the_softmax_over_items():
    pooling = built(layers.AttentionPooling(3), fields(5))
    expected = [equations.attention_pooling(row, *pooling.get_weights())[1] for row in fields(5)]
    assert_close(pooling(fields(5), return_attention_scores=True)[1], np.array(expected))


def test_a_masked_field_drops_out_of_every_pair():
    inputs = fields(4) * np.array([1, 0, 1, 1], "float32")[:, None]
    pairs = layers.PairwiseInteraction()(keras.layers.Masking()(inputs))
    pooling = built(layers.AttentionPooling(3), pairs)
    assert_close(pooling(pairs), pooling(layers.PairwiseInteraction()(inputs[:, [0, 2, 3]])))


def test_self_attention_scores_by_head():
    layer = built(layers.MultiHeadSelfAttention(2, 3), fields(5))
    expected = [equations.self_attention(row, layer.get_weights(), 2, 1)[1] for row in fields(5)]
    assert_close(layer(fields(5), return_attention_scores=True)[1], np.array(expected))


def test_attention_dropout_keeps_the_expected_value():
    layer = layers.MultiHeadSelfAttention(1, 1, use_residual=False, dropout=0.4, seed=0)
    inputs = np.ones((2000, 5, 1), "float32")
    layer(inputs)
    layer.set_weights([np.ones((1, 1))] * 3)
    outputs = np.asarray(layer(inputs, training=True))  # a fifth for each kept weight, over 0.6
    assert outputs.mean() == pytest.approx(1, abs=0.02)
    assert outputs.var() == pytest.approx(0.4 / (5 * 0.6), rel=0.1)


def test_float16_softmax_survives_large_scores_and_an_empty_row():
    with policy("mixed_float16"):
        layer = layers.TargetAttention(score="bilinear", use_softmax=True)
    mask = np.array([[True] * 5, [True] + [False] * 4, [False] * 5])
    _, scores = layer(30 * fields(1)[:, 0], 30 * fields(5), value_mask=mask, return_attention_scores=True)
    assert_close(keras.ops.sum(scores, axis=1), np.array([1, 1, 0]), 1e-2)
