import equations
import keras
import numpy as np
import pytest
from encoded_arrays import assert_close, randomize
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays

from keras_ctr import layers

RANDOM = np.random.default_rng(0)
SEQUENCES = RANDOM.normal(size=(3, 4, 2)).astype("float32")
SCORES = RANDOM.uniform(size=(3, 4)).astype("float32")
MASK = np.arange(4) < np.array([[4], [1], [3]])


def augru(**options):
    layer = layers.AUGRU(3, **options)
    layer(SEQUENCES, SCORES)
    return randomize(layer)


def test_a_score_of_zero_freezes_the_state():
    states = augru(return_sequences=True)(SEQUENCES, SCORES * [1, 1, 0, 0])
    assert np.abs(states[:, 1]).min() > 0
    assert_close(states[:, 3], states[:, 1])


def test_a_score_of_one_is_the_keras_gru():
    layer = augru()
    kernel, recurrent_kernel, bias = (w * np.repeat([-1, 1, 1], 3) for w in layer.get_weights())  # z = 1 - u
    gru = keras.layers.GRU(3, use_cudnn=False)
    gru.build(SEQUENCES.shape)
    gru.set_weights([kernel, recurrent_kernel, np.stack([bias, np.zeros(9)])])
    assert_close(layer(SEQUENCES, np.ones_like(SCORES)), gru(SEQUENCES))


@settings(max_examples=10)
@given(arrays(bool, (3, 4)))
def test_any_mask_acts_as_leaving_the_events_out(mask):
    layer = augru()
    expected = [
        equations.gru_states(row[real], scores[real], layer.get_weights(), "augru")[-1]
        for row, scores, real in zip(SEQUENCES, SCORES, mask, strict=True)
    ]
    assert_close(layer(SEQUENCES, SCORES, sequences_mask=mask), np.array(expected))


def test_masks_arrive_from_keras_layers():
    embedded = keras.layers.Embedding(5, 2, mask_zero=True)(np.array([[1, 2, 0, 0]] * 3))
    _, scores = layers.TargetAttention(use_softmax=True)(
        SEQUENCES[:, 0], embedded, return_attention_scores=True
    )
    assert_close(scores[:, 2:], np.zeros((3, 2)))
    layer = augru()
    assert_close(layer(embedded, SCORES), layer(np.array(embedded)[:, :2], SCORES[:, :2]))


def extractor(**options):
    layer = layers.InterestExtractor(seed=3, **options)
    layer(SEQUENCES)
    return randomize(layer)


def hand_computed(layer, negatives):
    histories, drawn = (
        [row[real] for row, real in zip(x, MASK, strict=True)] for x in (SEQUENCES, negatives)
    )
    return equations.auxiliary_loss(histories, drawn, layer.get_weights())


def test_auxiliary_loss_with_injected_negatives():
    layer = extractor(auxiliary_loss_weight=0.5)
    negatives = RANDOM.normal(size=SEQUENCES.shape).astype("float32")
    negatives[0, 2] = SEQUENCES[0, 2]  # the true next event is no negative
    layer(SEQUENCES, mask=MASK, negatives=negatives, training=True)
    assert_close(sum(layer.losses), 0.5 * hand_computed(layer, negatives))


def test_fit_logs_the_auxiliary_loss_of_real_drawn_events_and_learns_from_it():
    layer = extractor()
    candidates = []
    for shift in range(MASK.sum()):
        negatives = np.zeros_like(SEQUENCES)
        negatives[MASK] = np.roll(SEQUENCES[MASK], shift, axis=0)
        candidates.append(hand_computed(layer, negatives))
    inputs = keras.Input((4, 2)), keras.Input((4,), dtype="bool")
    model = keras.Model(
        inputs, 0 * layer(inputs[0], mask=inputs[1])
    )  # only the auxiliary loss has a gradient
    model.compile("sgd", "mse")
    before = layer.get_weights()
    logs = model.fit((SEQUENCES, MASK), np.zeros_like(SEQUENCES), shuffle=False, verbose=0).history
    assert np.isclose(candidates, logs["loss"][0], atol=1e-5).any()
    if keras.backend.backend() == "tensorflow":
        assert logs["auxiliary_loss"] == pytest.approx(logs["loss"])
    else:
        assert "auxiliary_loss" not in logs
    assert all((old != new).any() for old, new in zip(before, layer.get_weights(), strict=True))


@pytest.mark.parametrize(("weight", "training"), [(1.0, False), (0.0, True)])
def test_no_auxiliary_loss_outside_training_or_without_weight(weight, training):
    layer = extractor(auxiliary_loss_weight=weight)
    layer(SEQUENCES, training=training)
    assert layer.losses == []
