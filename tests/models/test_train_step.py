"""The quicker way into the training step gives what Keras's own gives."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_ctr as ctr
from keras_ctr._cpu import train_step

LOG = ctr.datasets.generate_clicks(rows=100)[["user_id", "item_id", "clicked"]]
SCHEMA = ctr.Schema({"user_id": ctr.Categorical(), "item_id": ctr.Categorical()}).adapt(LOG)


class Traced(keras.layers.Layer):
    def __init__(self, needs_rows=False):
        super().__init__()
        self.needs_rows, self.traces = needs_rows, 0

    def call(self, scores):
        self.traces += 1
        return scores * tf.ones((scores.shape[0], 1)) if self.needs_rows else scores

    def compute_output_shape(self, shape):
        return shape


def fitted(last, batch_size):
    keras.utils.set_random_seed(0)
    inner = ctr.models.FM(SCHEMA)
    model = keras.Model(inner.input, last(inner.output))
    model.compile(ctr.optimizers.LazyAdam(0.1), "binary_crossentropy")
    batches = ctr.data.make_dataset(LOG, SCHEMA, label="clicked", batch_size=batch_size, shuffle=False)
    last.traces = 0
    losses = model.fit(batches, epochs=2, shuffle=False, verbose=0).history["loss"]
    return model, [np.array(losses), *model.get_weights()]


@pytest.mark.parametrize(("needs_rows", "batch_size"), [(False, 32), (True, 50)])
def test_it_trains_as_keras_does(monkeypatch, needs_rows, batch_size):
    model, ours = fitted(Traced(needs_rows), batch_size)
    assert isinstance(model.train_function, train_step.TrainFunction)
    assert train_step.takes_whole_batches(model)
    monkeypatch.setattr(train_step, "takes_whole_batches", lambda model: False)
    for actual, expected in zip(ours, fitted(Traced(needs_rows), batch_size)[1], strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_a_shorter_last_batch_is_not_traced_again():
    fitted(last := Traced(), batch_size=32)
    assert last.traces == 2  # The first only shows that the layer takes no gradient.


def test_a_model_without_our_layers_is_left_alone():
    inputs = keras.Input((1,))
    model = keras.Model(inputs, keras.layers.Dense(1)(inputs))
    model.compile("sgd", "mse")
    model.make_train_function()
    assert not isinstance(model.train_function, train_step.TrainFunction)
