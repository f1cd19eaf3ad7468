from pathlib import Path

import keras
import numpy as np
import pytest
from encoded_arrays import assert_close, make_batch, make_schema, needs_tensorflow, policy, randomize

import keras_ctr as ctr
from keras_ctr.optimizers import LazyAdagrad, LazyAdam

RANDOM = np.random.default_rng(0)
START = RANDOM.normal(size=(6, 3)).astype("float32")
STEPS = [
    (np.array(rows), RANDOM.normal(size=(3, 3)).astype("float32"))
    for rows in ([1, 4, 1], [0, 0, 0], [4, 2, 0])
]


def dense(rows, values):
    gradient = np.zeros_like(START)
    np.add.at(gradient, rows, values)
    return gradient


def descend(optimizer, form="dense", name="embeddings"):
    variable = keras.Variable(START, name=name)
    optimizer.build([variable])
    if form == "dense":
        for step in STEPS:
            optimizer.apply([keras.ops.array(dense(*step))], [variable])
        return variable.numpy()
    import tensorflow as tf

    @tf.function(jit_compile=form == "sparse under XLA")
    def apply(rows, values):
        optimizer.apply([tf.IndexedSlices(values, rows, tf.constant(START.shape))], [variable])

    for step in STEPS:
        apply(*step)
    return variable.numpy()


every_form = pytest.mark.parametrize(
    "form",
    ["dense", *(pytest.param(form, marks=needs_tensorflow) for form in ("sparse", "sparse under XLA"))],
)


@every_form
@pytest.mark.parametrize("decay", [None, 2.0])
def test_adam_by_hand(form, decay):
    weights, mean, square, last = START.astype(float), np.zeros((6, 3)), np.zeros((6, 3)), np.zeros(6)
    for t, step in enumerate(STEPS, 1):
        for row in set(step[0]):
            gradient = dense(*step)[row]
            mean[row] = 0.9 * mean[row] + 0.1 * gradient
            square[row] = 0.999 * square[row] + 0.001 * gradient**2
            weights[row] *= (1 - 0.1 * (decay or 0)) ** (t - last[row])
            weights[row] -= 0.1 * (mean[row] / (1 - 0.9**t)) / np.sqrt(square[row] / (1 - 0.999**t))
            last[row] = t
    actual = descend(LazyAdam(0.1, weight_decay=decay), form)
    assert_close(actual, weights)
    np.testing.assert_array_equal(actual[[3, 5]], START[[3, 5]])


@every_form
@pytest.mark.parametrize("clipping", [{}, {"clipnorm": 0.5}, {"clipvalue": 0.3}, {"global_clipnorm": 0.5}])
def test_adagrad_equals_keras_on_the_summed_gradient(form, clipping):
    options = {"learning_rate": 0.1, "initial_accumulator_value": 0.1, "epsilon": 1e-7, **clipping}
    assert_close(descend(LazyAdagrad(**options), form), descend(keras.optimizers.Adagrad(**options)))


def test_other_weights_get_ordinary_adamw():
    ours, stock = (cls(0.1, weight_decay=0.5) for cls in (LazyAdam, keras.optimizers.AdamW))
    assert_close(descend(ours, name="kernel"), descend(stock, name="kernel"))


def test_a_table_can_be_excluded_from_decay():
    optimizer = LazyAdam(0.1, weight_decay=2.0)
    optimizer.exclude_from_weight_decay(var_names=["embeddings"])
    assert_close(descend(optimizer), descend(LazyAdam(0.1)))


@pytest.mark.parametrize(
    "optimizer", [LazyAdam(0.25, 0.8, 0.9, 1e-5, 0.1), LazyAdagrad(0.25, 0.2, clipnorm=1.0)]
)
def test_config_round_trip(optimizer):
    copy = keras.optimizers.deserialize(keras.optimizers.serialize(optimizer))
    assert_close(descend(copy), descend(optimizer), 0)


@needs_tensorflow
@pytest.mark.parametrize("options", [{}, {"global_clipnorm": 1.0}, {"clipvalue": 1.0, "weight_decay": 0.1}])
def test_gradients_reach_the_update_sparse_under_loss_scaling(options):
    import tensorflow as tf

    sparse = []

    class Recording(LazyAdam):
        def update_step(self, gradient, variable, learning_rate):
            if "embeddings" in variable.name:
                sparse.append(isinstance(gradient, tf.IndexedSlices))
            super().update_step(gradient, variable, learning_rate)

    schema = make_schema()
    with policy("mixed_float16"):
        model = ctr.models.FM(schema, minibatch_l2=0.1)
    model.compile(Recording(**options), "binary_crossentropy")
    model.train_on_batch(*make_batch(schema))
    assert isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer)
    assert sparse
    assert all(sparse)


@pytest.mark.filterwarnings("error:Skipping variable loading")
def test_a_version_1_state_with_weight_decay_loads_and_goes_on():
    """The file's one step, at a rate of 0.1 and a decay of 2, read row 2 of its one column."""
    model = keras.models.load_model(Path(__file__).parents[1] / "fixtures" / "optimizer_v1" / "decayed.keras")
    (last_step,) = (variable for variable in model.optimizer.variables if "last_step" in variable.name)
    assert last_step.numpy().ravel().tolist() == [0, 0, 1, 0]
    model.train_on_batch({model.inputs[0].name: np.array([3])}, np.ones((1, 1)))
    assert last_step.numpy().ravel().tolist() == [0, 0, 1, 2]


@pytest.mark.parametrize("jit_compile", [False, True])
def test_fit_leaves_unread_rows_bit_identical(jit_compile):
    schema = ctr.Schema({name: ctr.Categorical(hash_bins=8) for name in "ab"})
    model = randomize(ctr.models.FM(schema))
    model.compile(LazyAdam(0.1), "binary_crossentropy", jit_compile=jit_compile)
    table = model.get_layer("embedding").embeddings
    for index in (2, 3):  # the second step would move row 2 again if its momentum ran on
        before = table.numpy()
        model.train_on_batch(
            {schema.input_name(name): np.array([index] * 2) for name in "ab"}, np.ones((2, 1))
        )
        assert np.flatnonzero((table.numpy() != before).any(1)).tolist() == [index, 10 + index]
