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


@pytest.mark.parametrize("as_list", [False, True])
def test_a_sequence_in_two_parts_ends_as_it_does_whole(as_list):
    layer = augru(return_sequences=True, return_state=True)
    _, state = layer(SEQUENCES[:, :2], SCORES[:, :2], sequences_mask=MASK[:, :2])
    later = {"sequences_mask": MASK[:, 2:], "initial_state": [state] if as_list else state}
    states, last = layer(SEQUENCES[:, 2:], SCORES[:, 2:], **later)
    expected = [
        equations.gru_states(row[real], scores[real], layer.get_weights(), "augru")[-1]
        for row, scores, real in zip(SEQUENCES, SCORES, MASK, strict=True)
    ]
    assert_close(last, np.array(expected))
    assert_close(states[0, -1], expected[0])


def test_a_first_state_of_another_width_is_refused():
    with pytest.raises(ValueError, match=r"shape \(batch, 3\)"):
        augru()(SEQUENCES, SCORES, initial_state=np.ones((3, 2), "float32"))


@pytest.mark.parametrize("in_keras_rnn", [False, True])
@pytest.mark.parametrize("option", ["dropout", "recurrent_dropout"])
def test_dropout_keeps_one_mask_for_a_row_and_never_drops_the_score(option, in_keras_rnn):
    """With one feature and one unit, a row's mask is 0 or 2: the same as that factor on a kernel."""
    events, scores = SEQUENCES[[0] * 40, :, :1], SCORES[[0] * 40]
    if in_keras_rnn:
        layer, inputs = (
            keras.layers.RNN(layers.AUGRUCell(1, seed=0, **{option: 0.5})),
            [np.dstack([events, scores])],
        )
    else:
        layer, inputs = layers.AUGRU(1, seed=0, **{option: 0.5}), [events, scores]
    layer(*inputs)
    weights = [weight.numpy() for weight in randomize(layer).trainable_weights]

    def with_factor(factor):
        scaled = [w * factor if n == (option == "recurrent_dropout") else w for n, w in enumerate(weights)]
        return equations.gru_states(events[0], scores[0], scaled, "augru")[-1]

    results = keras.ops.convert_to_numpy(layer(*inputs, training=True))
    is_dropped, is_kept = (np.isclose(results, with_factor(factor), atol=1e-5) for factor in (0, 2))
    assert (is_dropped != is_kept).all()
    assert 8 < is_kept.sum() < 32
    assert_close(layer(*inputs)[0], with_factor(1))
