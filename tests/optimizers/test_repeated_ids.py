"""A batch that reads a row several times, in several gathers, gives the update of the dense gradient."""

import subprocess
import sys

import keras
import numpy as np
import pytest
from encoded_arrays import assert_close, make_batch, make_schema, needs_tensorflow, policy, randomize

import keras_ctr as ctr
from keras_ctr.layers import keras_hooks
from keras_ctr.layers.table_rows import gather
from keras_ctr.optimizers import LazyAdagrad, LazyAdam

tf = pytest.importorskip("tensorflow")
pytestmark = needs_tensorflow

RANDOM = np.random.default_rng(0)
START = RANDOM.normal(size=(6, 3)).astype("float32")
ROWS = np.array([[1, 4, 1, 1], [0, 0, 4, 0], [4, 2, 0, 2], [1, 1, 1, 1]])
SLOPES = RANDOM.normal(size=(4, 4, 3)).astype("float32")

STOCK = [
    cls
    for name, cls in vars(keras.optimizers).items()
    if isinstance(cls, type)
    and name not in ("Optimizer", "LossScaleOptimizer", "MultiOptimizer", "OptimizerMap")
]
OPTIONS = [
    {"clipnorm": 0.5},
    {"clipvalue": 0.3},
    {"global_clipnorm": 0.5},
    {"weight_decay": 0.5},
    {"use_ema": True, "ema_momentum": 0.5, "ema_overwrite_frequency": 2},
    {"gradient_accumulation_steps": 2},
    {"loss_scale_factor": 128.0},
    {"loss_scale_factor": 128.0, "global_clipnorm": 0.5, "weight_decay": 0.5},
]


def through_gathers(optimizer, jit_compile=None):
    keras_hooks.install()  # as the layer that owns a table does
    table = keras.Variable(START, name="embeddings")
    optimizer.build([table])

    def step(rows, slopes):
        with tf.GradientTape() as tape:
            read = tf.concat([gather(table, rows[:2]), gather(table, rows[2:])], 0)
            loss = optimizer.scale_loss(tf.reduce_sum(read * slopes))
        optimizer.apply(tape.gradient(loss, [table]))

    step = step if jit_compile is None else tf.function(step, jit_compile=jit_compile)
    for rows, slopes in zip(ROWS, SLOPES, strict=True):
        step(rows, slopes)
    return table.numpy()


def through_dense_gradients(cls, options):
    optimizer = cls(0.1, **{**options, "loss_scale_factor": None})
    table = keras.Variable(START, name="embeddings")
    for rows, slopes in zip(ROWS, SLOPES, strict=True):
        gradient = np.zeros_like(START)
        np.add.at(gradient, rows, slopes)
        optimizer.apply([tf.constant(gradient)], [table])
    return table.numpy()


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        *((cls, options) for cls in [*STOCK, LazyAdam, LazyAdagrad] for options in [{}, *OPTIONS]),
        (keras.optimizers.Adam, {"amsgrad": True}),
        (keras.optimizers.RMSprop, {"centered": True, "momentum": 0.9}),
        (keras.optimizers.SGD, {"momentum": 0.9}),
        (keras.optimizers.SGD, {"momentum": 0.9, "nesterov": True}),
        (
            keras.optimizers.Ftrl,
            {"l1_regularization_strength": 0.1, "l2_shrinkage_regularization_strength": 0.1},
        ),
    ],
    ids=lambda value: getattr(value, "__name__", None) or "-".join(value),
)
def test_every_optimizer_and_option(cls, options):
    assert_close(through_gathers(cls(0.1, **options)), through_dense_gradients(cls, options))


@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize(
    ("cls", "options"), [(keras.optimizers.Adam, {}), *((LazyAdam, options) for options in OPTIONS)], ids=str
)
def test_under_dynamic_loss_scaling(cls, options, jit_compile):
    optimizer = keras.optimizers.LossScaleOptimizer(cls(0.1, **options), dynamic_growth_steps=2)
    assert_close(through_gathers(optimizer, jit_compile), through_dense_gradients(cls, options))


def test_other_models_keep_their_sparse_gradients():
    keras_hooks.install()

    class Recording(keras.optimizers.SGD):
        def update_step(self, gradient, variable, learning_rate):
            seen.append(type(gradient))

    seen = []
    Recording().apply([tf.IndexedSlices(SLOPES[0], ROWS[0], START.shape)], [keras.Variable(START)])
    assert seen == [tf.IndexedSlices]


def fitted(optimizer, jit_compile=False, **options):
    schema = make_schema()
    model = randomize(ctr.models.FM(schema, embedding_dim=2, minibatch_l2=0.1, **options), scale=0.1)
    model.compile(optimizer, "binary_crossentropy", jit_compile=jit_compile)
    before = model.get_layer("embedding").embeddings.numpy()
    model.fit(*make_batch(schema, rows=32), verbose=0)
    return model.get_layer("embedding").embeddings.numpy() - before


@pytest.mark.parametrize(("jit_compile", "l2"), [(False, 0.0), (True, 0.0), (False, 0.1)])
def test_stock_adam_first_moves_each_weight_by_its_rate(jit_compile, l2):
    change = fitted(keras.optimizers.Adam(0.01, epsilon=1e-12), jit_compile, embedding_l2=l2)
    assert np.count_nonzero(change) > change.size / 2
    np.testing.assert_allclose(np.abs(change[change != 0]), 0.01, rtol=1e-3)


def test_a_fixed_loss_scale_trains_as_without_it():
    # Adam would hide a wrong scale, were epsilon not large beside the gradients.
    assert_close(*(fitted(LazyAdam(0.1, epsilon=0.01, loss_scale_factor=scale)) for scale in (128.0, None)))


def logistic_regression(optimizer, rows, **options):
    schema = ctr.Schema({"id": ctr.Categorical(hash_bins=rows - 2)})
    with policy("mixed_float16"):
        inputs = schema.inputs()
        embedded = ctr.layers.FeatureEmbedding(schema, 2)(inputs)["id"]
        logit = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones", trainable=False)(embedded)
        model = keras.Model(inputs, keras.layers.Activation("sigmoid", dtype="float32")(logit))
    model.compile(optimizer, "binary_crossentropy", **options)
    return model, {schema.input_name("id"): np.array([2, 2, 2], "int32")}, np.ones((3, 1), "float32")


@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize(
    "make", [LazyAdam, lambda: keras.optimizers.LossScaleOptimizer(LazyAdam()), keras.optimizers.Adam]
)
def test_an_overflow_in_any_repeat_skips_the_step_and_halves_the_scale(make, jit_compile):
    model, inputs, labels = logistic_regression(make(), 8, jit_compile=jit_compile)
    (before,) = (weight.numpy() for weight in model.trainable_weights)
    for repeat, weights in enumerate(1 + 1e4 * np.eye(3, dtype="float32"), 1):
        model.train_on_batch(inputs, labels, weights)
        np.testing.assert_array_equal(model.trainable_weights[0].numpy(), before)
        assert model.optimizer.dynamic_scale.numpy() == 2.0 ** (15 - repeat)
    model.train_on_batch(inputs, labels, np.ones(3, "float32"))
    assert_close(model.trainable_weights[0].numpy()[2], before[2] + 0.001)


@pytest.mark.parametrize("options", [{}, *OPTIONS[:4]], ids=str)
def test_a_float16_step_makes_nothing_as_large_as_the_table(options):
    model, *batch = logistic_regression(LazyAdam(**options), 1009)
    model.optimizer.build(model.trainable_weights)
    graph = (
        tf.function(model.train_step).get_concrete_function(tuple(batch)).graph.as_graph_def(add_shapes=True)
    )
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    lengths = {
        size.size for node in nodes for shape in node.attr["_output_shapes"].list.shape for size in shape.dim
    }
    assert 3 in lengths
    assert 1009 not in lengths


ON_A_SECOND_DEVICE = """
import keras, numpy as np, tensorflow as tf
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
import keras_ctr as ctr
from encoded_arrays import make_batch, make_schema

keras.utils.set_random_seed(0)
keras.mixed_precision.set_global_policy("mixed_float16")
schema = make_schema()
for build, cls, options in [
    (ctr.models.DIEN, ctr.optimizers.LazyAdam, {"global_clipnorm": 1.0}),
    (ctr.models.DeepFM, ctr.optimizers.LazyAdagrad, {"use_ema": True, "gradient_accumulation_steps": 2}),
]:
    with tf.device("CPU:1"):
        model = build(schema, embedding_dim=2, hidden_units=(2,), dropout=0.1, minibatch_l2=0.1)
        optimizer = cls(weight_decay=0.1, **options)
        model.compile(optimizer, "binary_crossentropy", metrics=[keras.metrics.AUC()], jit_compile=True)
        before = model.get_layer("embedding").embeddings.numpy()
        for _ in range(20):  # The loss scale first halves until no gradient overflows.
            model.train_on_batch(*make_batch(schema))
    assert model.jit_compile
    variables = [*model.variables, *model.optimizer.variables, *model.metrics_variables]
    assert {variable.value.device[-5:] for variable in variables} == {"CPU:1"}
    change = model.get_layer("embedding").embeddings.numpy() - before
    assert np.isfinite(change).all() and change.any()
"""


@pytest.mark.slow
def test_a_step_runs_under_xla_on_a_device_that_is_not_the_host():
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path = {sys.path}\n{ON_A_SECOND_DEVICE}"], check=True
    )
