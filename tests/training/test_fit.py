import keras
import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import keras_ctr as ctr
from keras_ctr.layers.graph import task_of

LOG = ctr.datasets.generate_clicks(2000).drop(columns="timestamp")
TRAIN, VALID = LOG[:1500], LOG[1500:]
SCHEMA = ctr.Schema.infer(TRAIN, exclude=["clicked"])
L = keras.layers


def custom(end):
    inputs = SCHEMA.inputs()
    return keras.Model(inputs, end(ctr.layers.Linear(SCHEMA)(inputs)))


def two_sigmoids(logit):
    return [L.Dense(1, activation="sigmoid")(logit) for _ in range(2)]


def blend(logit):
    first, second = two_sigmoids(logit)
    return 0.3 * first + 0.7 * second


def test_fit_is_plain_keras_with_the_public_callbacks():
    def built():
        keras.utils.set_random_seed(1)
        return ctr.models.FM(SCHEMA)

    ours, plain = built(), built()
    history = ctr.fit(ours, TRAIN, label="clicked", valid=VALID, epochs=5, verbose=False).history
    plain.compile(ctr.optimizers.LazyAdam(0.01), "binary_crossentropy")
    rows = ctr.data.make_dataset(TRAIN, SCHEMA, label="clicked", batch_size=32, shuffle=True, seed=0)
    callbacks = ctr.callbacks
    steps = [callbacks.AverageWeights(), callbacks.Validate(VALID, label="clicked"), callbacks.KeepBest()]
    assert plain.fit(rows, epochs=5, callbacks=steps, shuffle=False, verbose=0).history == history
    np.testing.assert_equal(ours.get_weights(), plain.get_weights())
    assert roc_auc_score(VALID["clicked"], ctr.predict(ours, VALID)) == pytest.approx(max(history["val_auc"]))


def test_a_custom_model_holds_out_a_tenth_and_keeps_its_own_optimizer(capsys):
    model = custom(lambda logit: L.Average()(two_sigmoids(logit)))
    model.compile(keras.optimizers.SGD(0.5), "binary_crossentropy")
    history = ctr.fit(model, LOG, label="clicked", epochs=1, batch_size=100, learning_rate=0.25).history
    assert int(model.optimizer.iterations.numpy()) == 18
    assert history["learning_rate"] == [0.25]
    assert f"validation AUC {history['val_auc'][0]:.4f}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("end", "task"),
    [
        (lambda logit: L.Average()(two_sigmoids(logit)), "binary"),
        (lambda logit: L.Multiply()(two_sigmoids(logit)), "binary"),
        (lambda logit: L.Flatten()(keras.ops.sigmoid(logit)), "binary"),
        (lambda logit: keras.ops.squeeze(keras.Sequential([L.Dense(1, "sigmoid")])(logit), 1), "binary"),
        (lambda logit: L.Dense(1)(keras.ops.sigmoid(logit)), "regression"),
        (lambda logit: L.Flatten()(logit * 2), "regression"),
        (lambda logit: 5 * keras.ops.sigmoid(logit), "unclear"),
        (lambda logit: L.Lambda(keras.ops.sigmoid)(logit), "unclear"),
        (blend, "unclear"),
    ],
)
def test_the_task_is_read_from_the_whole_end_of_the_graph(end, task):
    assert task_of(custom(end), unclear="unclear") == task


def test_an_unclear_task_is_asked_for_and_the_caller_or_the_loss_answers(tmp_path):
    model = custom(blend)
    for call in (ctr.evaluate, ctr.fit):
        with pytest.raises(ValueError, match="Pass task='binary' or task='regression'"):
            call(model, VALID, label="clicked")
    assert "rmse" in ctr.evaluate(model, VALID, label="clicked", task="regression")
    ctr.fit(model, TRAIN, label="clicked", task="binary", epochs=1, verbose=False)
    assert "auc" in ctr.evaluate(model, VALID, label="clicked")


def test_a_logit_is_never_trained_or_measured_as_a_number():
    model = custom(lambda logit: L.Dense(1, bias_initializer=keras.initializers.Constant(-1))(logit))
    for task in (None, "binary"):
        with pytest.raises(ValueError, match="End it in a sigmoid"):
            ctr.fit(model, TRAIN, label="clicked", task=task)
    with pytest.raises(ValueError, match="not probabilities"):
        ctr.evaluate(model, VALID, label="clicked", task="binary")
    model.compile("sgd", keras.losses.BinaryCrossentropy(from_logits=True))
    expected = log_loss(VALID["clicked"], np.full(len(VALID), 1 / (1 + np.e)))
    assert ctr.evaluate(model, VALID, label="clicked")["log_loss"] == pytest.approx(expected, rel=1e-5)


def test_predict_refuses_weights_that_hold_nan():
    model = ctr.models.FM(SCHEMA)
    model.set_weights([np.full_like(weight, np.nan) for weight in model.get_weights()])
    with pytest.raises(ValueError, match="holds NaN"):
        ctr.predict(model, VALID)


@pytest.mark.slow
def test_afm_on_frappe_with_nothing_set(real_data):
    train, valid, test = ctr.datasets.load_frappe()
    keras.utils.set_random_seed(0)
    model = ctr.models.AFM(ctr.Schema.infer(train, exclude=["clicked"]))
    ctr.fit(model, train, label="clicked", valid=valid, verbose=False)
    assert ctr.evaluate(model, test, label="clicked")["auc"] > 0.975
