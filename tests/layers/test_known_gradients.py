"""The fast path runs only where its gradients are known. Everywhere else a layer is its equation."""

import threading

import keras
import numpy as np
import pytest
import tensorflow as tf
from encoded_arrays import assert_close, make_batch, needs_tensorflow, operations_run, randomize
from fast_path import kernel_calls

import keras_ctr as ctr
from keras_ctr import _compat, layers
from keras_ctr._cpu import known_gradients
from keras_ctr.evaluation.scoring import score

pytestmark = needs_tensorflow

FIELDS = ["user", "item", "category"]
SCHEMA = ctr.Schema(
    {name: ctr.Categorical(hash_bins=7) for name in FIELDS} | {"items": ctr.History("item", 5)}
)
INPUTS, LABELS = make_batch(SCHEMA)
MASK = np.asarray(SCHEMA.mask(INPUTS, "items"))


def build(last=lambda logit, pairs, history: logit, model_class=keras.Model, **dense):
    """A model that skips both its pairs and its padded history on the fast path."""
    inputs = SCHEMA.inputs()
    embedded = layers.FeatureEmbedding(SCHEMA, 3)(inputs)
    pairs = layers.PairwiseInteraction()(layers.StackFields(FIELDS)(embedded))
    mean = layers.MeanPooling()(embedded["items"], mask=SCHEMA.mask(inputs, "items"))
    logit = keras.layers.Dense(1, **dense)(layers.AttentionPooling(2)(pairs) + mean)
    return randomize(model_class(inputs, last(logit, pairs, embedded["items"])))


def slope_of(layer, values):
    """The squared gradient of AFM's pooling with respect to the pairs of `values`."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        pairs = layers.PairwiseInteraction()(values)
        tape.watch(pairs)
        pooled = layer(pairs, training=True)
    return tf.reduce_sum(tape.gradient(pooled, pairs, unconnected_gradients="zero") ** 2)


def built_pooling():
    layer = layers.AttentionPooling(2)
    layer.build((None, 3, 3))
    return randomize(layer)


def test_a_users_function_reaches_the_tensors_that_fit_skips():
    model = build(lambda *tensors: tensors)
    model.get_layer(index=-1).kernel.assign(np.ones((3, 1)))

    def gradients():
        with tf.GradientTape() as tape:
            logit, pairs, history = model(INPUTS, training=True)
        return tape.gradient(logit, [pairs, history])

    of_pairs, of_history = tf.function(gradients, autograph=False)()
    assert_close(of_pairs, gradients()[0])
    assert_close(of_history[:, :, 0], MASK / np.maximum(MASK.sum(1, keepdims=True), 1))


class OwnTape(keras.Layer):
    def build(self):
        self.pooling = built_pooling()

    def call(self, logit, pairs, history):
        self.add_loss(slope_of(self.pooling, pairs))
        return logit

    def compute_output_spec(self, logit, pairs, history):
        return keras.KerasTensor(logit.shape)


class OwnFunction(OwnTape):
    def call(self, logit, pairs, history):
        self.add_loss(tf.function(slope_of, autograph=False)(self.pooling, pairs))
        return logit


class OwnStep(keras.Model):
    def train_step(self, data):
        weights = self.trainable_weights[:4]  # the table and the attention
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                logit = self(data[0], training=True)
            loss = tf.reduce_sum(inner.gradient(logit, weights[1]) ** 2)
        self.optimizer.apply(outer.gradient(loss, weights), weights)
        return {"loss": loss}


class OwnLoss(keras.Model):
    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        with tf.GradientTape() as tape:
            logit = self(x, training=True)
        return tf.reduce_sum(y_pred) + tf.reduce_sum(tape.gradient(logit, self.trainable_weights[1]) ** 2)


def compiled(model, loss="mse", **options):
    model.compile(keras.optimizers.SGD(0.1), loss, jit_compile=False, **options)
    return model


def with_tape_in_loss():
    pooling = built_pooling()
    return build(), lambda labels, logit: slope_of(pooling, logit[:, :, None] + tf.eye(3))


def with_tape_in_regularizer():
    pooling = built_pooling()

    class Slope(keras.Regularizer):
        def __call__(self, kernel):
            return slope_of(pooling, (kernel + tf.eye(3))[None])

    return build(kernel_regularizer=Slope()), "mse"


@pytest.mark.parametrize(
    "make",
    [
        lambda: (build(OwnTape()), "mse"),
        lambda: (build(OwnFunction()), "mse"),
        lambda: (build(model_class=OwnStep), None),
        lambda: (build(model_class=OwnLoss), None),
        with_tape_in_loss,
        with_tape_in_regularizer,
    ],
    ids=["layer", "function in a layer", "train_step", "compute_loss", "loss", "regularizer"],
)
def test_fit_takes_the_eager_step_whoever_opens_a_tape(make):
    traced, eager = compiled(*make()), compiled(*make(), run_eagerly=True)
    for model in (traced, eager):
        model.fit(INPUTS, LABELS, shuffle=False, verbose=0)
    for actual, expected in zip(traced.get_weights(), eager.get_weights(), strict=True):
        assert_close(actual, expected, 1e-4)


class Saliency(keras.Layer):
    """Differentiates the layers before it, with no tape that they could have noticed."""

    def call(self, logit, pairs, history):
        slopes = tf.gradients(logit, [pairs, history], unconnected_gradients="zero")
        return sum(tf.reduce_sum(slope**2, (1, 2)) for slope in slopes)[:, None]

    def compute_output_spec(self, logit, pairs, history):
        return keras.KerasTensor(logit.shape)


def saliency_by_tape(inputs):
    with tf.GradientTape() as tape:
        logit, *skipped = build(lambda *tensors: tensors)(inputs)
    return sum(np.sum(slope**2, (1, 2)) for slope in tape.gradient(logit, skipped))[:, None]


@pytest.mark.filterwarnings("ignore:Gradients do not exist")  # The last bias moves no slope.
def test_a_layer_may_differentiate_the_layers_before_it():
    model, expected = compiled(build(Saliency())), saliency_by_tape(INPUTS)
    error = np.mean((expected - np.reshape(LABELS, (-1, 1))) ** 2)
    assert_close(model.predict(INPUTS, verbose=0), expected)
    assert_close(score(model, INPUTS), expected[:, 0])
    assert model.evaluate(INPUTS, LABELS, verbose=0) == pytest.approx(error, rel=1e-4)
    assert model.fit(INPUTS, LABELS, verbose=0).history["loss"] == pytest.approx([error], rel=1e-4)


def test_a_callback_and_another_thread_trace_the_plain_form_during_fit():
    pooling, values, slopes = built_pooling(), tf.constant(np.arange(9).reshape(1, 3, 3) / 9, "float32"), []

    def trace(*_):
        slopes.append(tf.function(lambda values: slope_of(pooling, values), autograph=False)(values))

    def trace_in_a_thread(logit):
        (thread := threading.Thread(target=trace)).start()
        thread.join()
        return logit

    model = compiled(build(lambda logit, *_: keras.layers.Lambda(trace_in_a_thread, (1,))(logit)))
    with kernel_calls() as calls:
        model.fit(INPUTS, LABELS, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=trace)], verbose=0)
    assert calls == ["forward", "backward"]  # the step's own
    assert len(slopes) >= 2
    np.testing.assert_allclose(slopes, slope_of(pooling, values), rtol=1e-5)


class Wrapper(keras.Model):
    def __init__(self):
        super().__init__()
        self.inner = build()

    def call(self, inputs, training=None):
        return self.inner(inputs, training=training)


@pytest.mark.parametrize(
    "make",
    [
        lambda: compiled(build(), steps_per_execution=2),
        lambda: compiled(build(activation=lambda x: 2 * x), lambda a, b: (a - b) ** 2, metrics=["mae"]),
        lambda: compiled(Wrapper()),
    ],
    ids=["several steps a call", "own activation and loss", "own call"],
)
def test_code_that_takes_no_gradient_keeps_the_kernels(make):
    with kernel_calls() as calls:
        make().fit(INPUTS, LABELS, verbose=0)
    assert calls == ["forward", "backward"]


def test_a_built_in_model_is_traced_without_a_trial():
    model = ctr.models.DIEN(SCHEMA)
    model.compile(ctr.optimizers.LazyAdam(), "binary_crossentropy", metrics=[keras.metrics.AUC()])
    assert not known_gradients._holds_users_code(model)


@pytest.mark.parametrize("method", ["predict", "evaluate"])
def test_keras_scores_packed_events_without_kernels(method, monkeypatch):
    from keras_ctr._cpu.packed_events import PackedEvents

    packed, unpatched = [], PackedEvents._before_unpacking
    monkeypatch.setattr(
        PackedEvents, "_before_unpacking", lambda *args: packed.append(unpatched(*args)) or packed[-1]
    )
    model = compiled(build())
    with kernel_calls() as calls:
        getattr(model, method)(INPUTS, *[LABELS] * (method == "evaluate"), verbose=0)
    assert packed[-1] is not None
    assert calls == []
    assert not {"predict_step", "test_step"} & set(vars(model))


def test_a_forward_trace_calls_no_python_even_for_layers_in_training_mode():
    model = build()
    operations = operations_run(
        lambda inputs: known_gradients.run_forward(model, lambda: model(inputs, training=True)), INPUTS
    )
    assert "SparseSegmentSumWithNumSegments" in operations
    assert not {"ScatterNd", "PyFuncStateless"} & set(operations)


def test_an_export_keeps_its_events_packed_and_calls_no_python(tmp_path):
    folder = ctr.export.save(build(activation="sigmoid"), tmp_path, candidate_columns=["item"])
    graph = _compat.parse_saved_model((folder / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    operations = [node.op for function in graph.library.function for node in function.node_def]
    assert operations.count("SparseSegmentSumWithNumSegments") == 2  # for rows, and for `rank`
    assert not [name for name in operations if "PyFunc" in name]
