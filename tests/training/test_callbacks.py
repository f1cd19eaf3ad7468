from pathlib import Path

import keras
import numpy as np
import pytest

import keras_ctr as ctr
from keras_ctr.training.callbacks import AverageWeights, Checkpoint, KeepBest

X, Y = np.ones((4, 1)), np.full((4, 1), 9.0)


def line(optimizer=None):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(optimizer or ctr.optimizers.LazyAdam(0.1), "mse")
    return model


def scripted(model, scores, seen):
    scores = iter(scores)

    def validate(epoch, logs):
        seen.append(model.get_weights())
        logs["val_auc"] = next(scores)

    return keras.callbacks.LambdaCallback(on_epoch_end=validate)


def test_a_plateau_rewinds_cuts_the_rate_and_stops():
    model, seen = line(), []
    callbacks = [scripted(model, [0.6, 0.5, 0.7, 0.6, 0.6, 0.9], seen), KeepBest(patience=2)]
    history = model.fit(X, Y, epochs=9, callbacks=callbacks, verbose=0).history
    assert history["learning_rate"] == pytest.approx([0.1, 0.1, 0.03, 0.03, 0.009])
    np.testing.assert_equal(model.get_weights(), seen[2])


def test_a_schedule_is_left_alone():
    model = line(ctr.optimizers.LazyAdam(keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)))
    callbacks = [scripted(model, [0.6, 0.5, 0.5], []), KeepBest(patience=2)]
    history = model.fit(X, Y, epochs=9, callbacks=callbacks, verbose=0).history
    assert history["learning_rate"] == pytest.approx([0.05, 0.025, 0.0125])


def test_training_from_a_checkpoint_ends_as_unbroken_training_does(tmp_path):
    def train(scores, epochs, name):
        model, keep_best = line(), KeepBest(patience=2)
        saver = Checkpoint(tmp_path / name, keep_best)
        callbacks = [scripted(model, scores, []), keep_best, saver]
        history = model.fit(
            X, Y, initial_epoch=saver.initial_epoch, epochs=epochs, callbacks=callbacks, verbose=0
        )
        return model.get_weights(), history.history

    train([0.6, 0.5], 2, "broken.npz")
    np.testing.assert_equal(
        train([0.7, 0.6, 0.6], 9, "broken.npz"), train([0.6, 0.5, 0.7, 0.6, 0.6], 9, "whole.npz")
    )


def test_a_version_1_checkpoint_resumes():
    # It holds one step of plain descent at 0.1 on (w + b - 9)^2 from zero, which takes both to 1.8.
    model, keep_best = line(keras.optimizers.SGD(0.5)), KeepBest()
    saver = Checkpoint(Path(__file__).parents[1] / "fixtures/checkpoint_v1/line.npz", keep_best)
    history = model.fit(X, Y, initial_epoch=saver.initial_epoch, callbacks=[keep_best, saver], verbose=0)
    assert (history.history["loss"], keep_best.best_epoch) == ([81], 1)
    assert [weight.item() for weight in model.get_weights()] == pytest.approx([1.8, 1.8])


def test_a_loss_that_is_not_finite_stops_training_with_the_best_weights():
    model, seen = line(), []

    def poison(epoch, logs):
        if epoch == 1:
            model.set_weights([np.full_like(weight, np.nan) for weight in model.get_weights()])

    callbacks = [scripted(model, [0.6, 0.9], seen), KeepBest(), keras.callbacks.LambdaCallback(poison)]
    with pytest.warns(UserWarning, match="diverged in epoch 2.*epoch 1 are kept"):
        model.fit(X, Y, batch_size=1, epochs=9, callbacks=callbacks, verbose=0)
    np.testing.assert_equal(model.get_weights(), seen[0])
    assert int(model.optimizer.iterations.numpy()) == 4 + 1
    with pytest.raises(ValueError, match="lower learning rate"):
        model.fit(X, Y * np.nan, callbacks=[scripted(model, [0.6], []), KeepBest()], verbose=0)


def test_the_average_follows_its_equation_and_does_not_steer_training():
    # Under the absolute error, plain descent adds the rate to each weight at every step.
    model, seen = line(), []
    model.compile(keras.optimizers.SGD(0.01), "mae")
    callbacks = [AverageWeights(epochs=0.5), scripted(model, [0] * 4, seen)]
    model.fit(X, Y, batch_size=1, epochs=4, callbacks=callbacks, verbose=0)
    average, expected = 0.0, []
    for step in range(1, 17):
        kept = min(np.exp(-1 / 2), ((step - 1) / step) ** 3)
        average = kept * average + (1 - kept) * 0.01 * step
        expected.append(average)
    assert [bias.item() for _, bias in seen] == pytest.approx(expected[3::4], rel=1e-5)
    np.testing.assert_equal(model.get_weights(), seen[-1])


def test_training_goes_on_from_the_best_average_after_a_rewind():
    model, seen, starts = line(), [], []
    note = keras.callbacks.LambdaCallback(lambda *_: starts.append(model.get_weights()))
    callbacks = [AverageWeights(), scripted(model, [0.6, 0.5, 0.5], seen), KeepBest(), note]
    model.fit(X, Y, batch_size=1, epochs=3, callbacks=callbacks, verbose=0)
    assert starts[1][1] > seen[0][1]
    np.testing.assert_equal(starts[2], seen[0])


@pytest.mark.parametrize("edited", [False, True])
def test_a_table_in_pieces_is_averaged_and_goes_on_from_itself_unless_edited(edited, monkeypatch):
    monkeypatch.setattr("keras_ctr.training.callbacks._pieces._NUMBERS_PER_PIECE", 2)
    table = keras.layers.Embedding(5, 1, embeddings_initializer="zeros")
    model, seen, starts = keras.Sequential([keras.Input(()), table]), [], []
    model.compile(keras.optimizers.SGD(5.0), "mae")  # Each step adds 1 to every row.

    def edit(epoch, logs):
        table.embeddings.assign_add(np.eye(5, dtype="float32")[:, 4:] * 1e-3 * edited)

    watch = keras.callbacks.LambdaCallback(lambda *_: starts.append(model.get_weights()[0]), edit)
    callbacks = [AverageWeights(), scripted(model, [0, 0], seen), watch]
    ids, far = np.tile(np.arange(5), 2), np.full(10, 99.0)
    model.fit(ids, far, batch_size=5, epochs=2, shuffle=False, callbacks=callbacks, verbose=0)
    average = 1 / 8 * 1 + 7 / 8 * 2
    np.testing.assert_allclose(seen[0][0], average, rtol=1e-6)
    np.testing.assert_allclose(starts[1][:, 0], [average] * 4 + [average + 1e-3] if edited else 2, rtol=1e-6)


@pytest.mark.parametrize(("rows", "reads"), [(10, 32 + 1), (1_600_000, 1 + 1)])
def test_a_larger_table_is_read_less_often(rows, reads, monkeypatch):
    model = keras.Sequential([keras.Input(()), keras.layers.Embedding(rows, 1)])
    model.compile(ctr.optimizers.LazyAdam(), "mse")
    calls, read = [], AverageWeights._pieces
    monkeypatch.setattr(AverageWeights, "_pieces", lambda self: calls.append(1) or read(self))
    model.fit(np.zeros(32), np.ones(32), batch_size=1, callbacks=[AverageWeights(0.5)], verbose=0)
    assert len(calls) == reads
