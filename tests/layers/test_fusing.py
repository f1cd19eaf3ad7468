"""What the CPU path skips between layers, and that it skips nothing that a result depends on."""

import os
import subprocess
import sys
from functools import partial

import keras
import pytest
from encoded_arrays import (
    assert_close,
    kernels_run,
    make_batch,
    make_schema,
    needs_tensorflow,
    operations_run,
    randomize,
)
from fast_path import training_pass

import keras_ctr as ctr
from benchmarks.papers import paper_form
from keras_ctr import layers, models
from keras_ctr._cpu import switch
from keras_ctr._cpu.kernels import buffers

pytestmark = needs_tensorflow

SCHEMA = make_schema()
INPUTS, LABELS = make_batch(SCHEMA)


def join(*parts, axis=-1):
    return keras.layers.Concatenate(axis)(list(parts))


def own_mask(inputs):
    return SCHEMA.mask(inputs, "items")


def embedded_by(build):
    inputs = SCHEMA.inputs()
    return randomize(keras.Model(inputs, build(inputs, layers.FeatureEmbedding(SCHEMA, 4)(inputs))))


@pytest.mark.parametrize(
    ("events", "mask", "is_padded"),
    [
        (lambda a, b: a, own_mask, False),
        (lambda a, b: join(a, b), own_mask, False),
        (lambda a, b: join(b, a), own_mask, False),
        (lambda a, b: join(b), own_mask, False),
        (lambda a, b: join(join(a, a) * 3.0, b), own_mask, False),
        (lambda a, b: a * b, own_mask, True),
        (lambda a, b: join(a, b + 1), own_mask, True),
        (lambda a, b: join(a, b), lambda inputs: None, True),
        (lambda a, b: join(a, b), lambda inputs: keras.ops.flip(own_mask(inputs), 1), True),
        (lambda a, b: join(a, b), lambda inputs: inputs[SCHEMA.input_name("items")] != 3, True),
        (lambda a, b: join(a, b), lambda inputs: inputs[SCHEMA.input_name("categories")] > 2, True),
        (lambda a, b: join(a, b, axis=1), lambda inputs: keras.ops.tile(own_mask(inputs), (1, 2)), True),
    ],
)
def test_histories_stay_packed_only_under_their_own_mask(events, mask, is_padded):
    def build(inputs, embedded):
        return layers.MeanPooling()(events(embedded["items"], embedded["categories"]), mask=mask(inputs))

    model = embedded_by(build)
    assert_close(model.predict(INPUTS, verbose=0), model(INPUTS))
    assert ("ScatterNd" in operations_run(training_pass(model), INPUTS)) == is_padded


@pytest.mark.parametrize(
    ("pairs_of", "kernels"),
    [
        (layers.PairwiseInteraction(), 1),
        (lambda fields: 2 * layers.PairwiseInteraction()(fields), 0),
        (lambda fields: layers.PairwiseInteraction()(keras.layers.Masking()(fields)), 0),
    ],
)
def test_pairs_are_fused_only_if_they_come_untouched_and_unmasked(pairs_of, kernels):
    model = embedded_by(
        lambda _, e: layers.AttentionPooling(3)(pairs_of(layers.StackFields(["user", "item", "age"])(e)))
    )
    assert kernels_run(training_pass(model), INPUTS) == kernels


@pytest.mark.parametrize(("name", "count"), [("AFM", 1), ("AutoInt", 3), ("DIN", 2), ("DIEN", 4)])
def test_models_train_through_kernels_and_keep_them_out_of_a_plain_call(name, count):
    model = paper_form(name, SCHEMA)
    assert kernels_run(training_pass(model), INPUTS) == count
    assert kernels_run(partial(model, training=True), INPUTS) == 0


@pytest.fixture
def _kernels_back_on():
    yield
    switch.use_kernels(True)


@pytest.mark.usefixtures("_kernels_back_on")
def test_the_switch_reaches_a_model_that_has_trained_and_scored(monkeypatch):
    from keras_ctr._cpu.kernels import pair_attention

    calls, forward = [], pair_attention._forward
    monkeypatch.setattr(pair_attention, "_forward", lambda *arrays: calls.append(1) or forward(*arrays))
    table = {"user": ["a", "b"], "item": ["x", "y"]}
    schema = ctr.Schema.infer(table)
    model = models.AFM(schema)
    model.compile("sgd", "mse")
    counts = []
    for enabled in (True, False, True):
        ctr.use_kernels(enabled)
        model.train_on_batch(ctr.data.encode(table, schema), LABELS[:2])
        ctr.predict(model, table)
        counts.append(len(calls))
    assert counts == [2, 2, 4]


@pytest.mark.usefixtures("_kernels_back_on")
@pytest.mark.parametrize("release", [switch.release_buffers, partial(switch.use_kernels, False)])
def test_buffers_are_released_also_those_still_in_use(release):
    import tracemalloc

    buffers.release()
    tracemalloc.start()
    in_use, _ = buffers.empty(2**20), buffers.empty(2**20).size
    held = tracemalloc.get_traced_memory()[0]
    release()
    del in_use
    left = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held > 2**23
    assert left < 2**21


def test_the_switch_takes_only_a_boolean():
    with pytest.raises(ValueError, match="True or False, but got 'off'"):
        switch.use_kernels("off")


@pytest.mark.slow
@pytest.mark.parametrize(("setting", "output"), [("0", "False"), ("no", "Set it to 0")])
def test_the_environment_sets_the_switch(setting, output):
    script = "import keras_ctr as ctr; ctr.use_kernels; print(ctr._cpu.switch.kernels_enabled())"
    environment = {**os.environ, "KERAS_CTR_KERNELS": setting}
    run = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert output in (run.stderr if run.returncode else run.stdout)
