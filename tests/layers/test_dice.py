import equations
import keras
import numpy as np
import pytest
from encoded_arrays import assert_close, randomize

from keras_ctr import layers

RANDOM = np.random.default_rng(0)
SIGNAL = RANDOM.normal(3, 2, (16, 5, 4)).astype("float32")
MASK = RANDOM.uniform(size=(16, 5)) < 0.6


def built(**options):
    dice = layers.Dice(**options)
    dice.build(SIGNAL.shape)
    return dice


def test_training_uses_the_statistics_of_real_positions():
    dice = randomize(built())
    outputs = dice(np.where(MASK[..., None], SIGNAL, 1e4), mask=MASK, training=True)
    real = SIGNAL[MASK]
    assert_close(
        np.asarray(outputs)[MASK], equations.dice(real, dice.alpha.numpy(), real.mean(0), real.var(0))
    )
    assert_close(dice.moving_mean, real.mean(0))
    assert_close(dice.moving_variance, real.var(0))


def test_averages_settle_on_the_momentum():
    dice = built(momentum=0.1)
    dice(SIGNAL, training=True)
    dice(SIGNAL + 1, training=True)
    assert_close(dice.moving_mean, SIGNAL.mean((0, 1)) + 0.9)


def test_averages_are_usable_after_a_few_steps_of_drift():
    dice = built()
    for shift in np.linspace(0, 10, 20):
        dice(SIGNAL + shift, training=True)
    assert_close(dice.moving_mean - SIGNAL.mean((0, 1)), np.full(4, 10.0), 0.12)


@pytest.mark.parametrize("situation", ["inference", "frozen", "nothing real"])
def test_averages_stay_put(situation):
    dice = built(trainable=situation != "frozen")
    outputs = dice(SIGNAL, mask=MASK & (situation != "nothing real"), training=situation != "inference")
    assert np.isfinite(outputs).all()
    assert_close(dice.moving_mean, np.zeros(4))
    assert_close(dice.moving_variance, np.ones(4))


def test_fit_moves_the_averages():
    model = keras.Sequential([keras.Input((4,)), layers.Dice()])
    model.compile("sgd", "mse")
    model.fit(SIGNAL[:, 0], SIGNAL[:, 1], verbose=0)
    assert_close(model.layers[0].moving_mean, SIGNAL[:, 0].mean(0))
