"""Each CPU kernel against its layer's plain form, at sizes on both sides of a lane, a tile and a block."""

import os
import subprocess
import sys
from functools import partial

import keras
import numpy as np
import pytest
from encoded_arrays import needs_tensorflow, randomize
from fast_path import as_in_fit, training_pass
from hypothesis import example, given, settings
from hypothesis import strategies as st

from keras_ctr import layers
from keras_ctr._cpu import switch
from keras_ctr.layers import DiceTower
from keras_ctr.layers.dropout import Dropout

pytestmark = needs_tensorflow

widths = st.sampled_from([1, 3, 15, 16, 17, 36, 48, 70])
batches = st.sampled_from([1, 7, 200])
few = settings(max_examples=12)


@pytest.fixture(scope="module", autouse=True)
def three_threads():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("keras_ctr._cpu.kernels.threads.COUNT", 3)
        yield


@pytest.fixture(autouse=True, scope="module")
def _kernels_in_eager_calls():
    with as_in_fit():
        yield


class PairAttention(layers.AttentionPooling):
    """Its kernel on eager tensors. The public layers reach it only while they are traced."""

    def call(self, inputs, training=None):
        from keras_ctr._cpu.kernels.pair_attention import attend_to_pairs

        if switch.kernels_apply(training):
            return attend_to_pairs(inputs, self.kernel, self.bias, self.projection)
        return super().call(layers.PairwiseInteraction()(inputs))


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def ragged(rows, time):
    random = np.random.default_rng(rows)
    return random.uniform(size=(rows, time)) < random.uniform(-0.2, 1.2, (rows, 1))


def results(make, arrays, training, **options):
    """Outputs, gradients and the weights afterwards."""
    import tensorflow as tf

    layer, tensors = make(), [tf.constant(array) for array in arrays]
    layer(*tensors, **options)
    randomize(layer, scale=arrays[0].shape[-1] ** -0.5)
    if not training:
        with switch.kernels_in_inference():
            return [layer(*tensors, **options)]
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        output = layer(*tensors, training=True, **options)
    sources = [*tensors, *layer.trainable_weights]
    gradients = tape.gradient(output, sources, tf.constant(normal(*output.shape)), "zero")
    return [output, *map(tf.convert_to_tensor, gradients), *layer.get_weights()]


def assert_same_as_plain(make, *arrays, **options):
    for training in (True, False):
        actual = results(make, arrays, training, **options)
        with switch.plain():
            expected = results(make, arrays, training, **options)
        for mine, plain in zip(actual, expected, strict=True):
            tolerance = 2e-4 * np.abs(plain).max(initial=1)
            np.testing.assert_allclose(mine, plain, rtol=0, atol=tolerance, equal_nan=False)


@few
@given(batches, st.integers(2, 9), widths, widths)
@example(200, 39, 16, 16)
def test_pair_attention(rows, fields, dim, units):
    assert_same_as_plain(lambda: PairAttention(units), normal(rows, fields, dim))


@few
@given(
    batches, st.sampled_from([1, 5, 16, 39]), widths, st.integers(1, 3), widths, st.booleans(), st.booleans()
)
@example(100, 39, 16, 2, 32, True, True)
def test_self_attention(rows, fields, dim, heads, head_dim, residual, drops):
    options = {"use_residual": residual, "use_scale": True, "dropout": 0.3 * drops, "seed": 1}
    assert_same_as_plain(
        lambda: layers.MultiHeadSelfAttention(heads, head_dim, **options), normal(rows, fields, dim)
    )


@few
@given(st.sampled_from([1, 81, 3100]), widths)
def test_dice(rows, units):
    assert_same_as_plain(layers.Dice, 3 + normal(rows, units))


@few
@given(st.sampled_from([1, 81, 700]), widths, st.lists(widths, min_size=1, max_size=3))
@example(1024, 90, [200, 80])
def test_dice_tower(rows, dim, units):
    assert_same_as_plain(lambda: DiceTower(units), normal(rows, dim))


@few
@given(batches, widths, st.lists(widths, max_size=3), st.booleans(), st.sampled_from(["mlp", "bilinear"]))
@example(400, 36, [80, 40], False, "mlp")
def test_target_attention(rows, dim, units, softmax, score):
    assert_same_as_plain(
        lambda: layers.TargetAttention(units, use_softmax=softmax, score=score),
        normal(rows, dim),
        normal(rows, 20, dim),
        value_mask=ragged(rows, 20),
    )


@few
@given(st.sampled_from(["AUGRU", "AGRU", "AIGRU"]), batches, widths, widths, st.booleans())
@example("AUGRU", 200, 36, 36, False)
def test_recurrences(name, rows, dim, units, sequences):
    assert_same_as_plain(
        lambda: getattr(layers, name)(units, return_sequences=sequences),
        normal(rows, 6, dim),
        abs(np.tanh(normal(rows, 6))),
        sequences_mask=ragged(rows, 6),
    )


@few
@given(batches, st.sampled_from([1, 9, 1100]), widths)
def test_recency(rows, time, dim):
    rows = min(rows, 8000 // time)
    assert_same_as_plain(layers.Recency, normal(rows, time, dim), mask=ragged(rows, time))


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.999999])
def test_dropout_keeps_the_mean_and_draws_anew_from_its_seed(rate):
    import tensorflow as tf

    ones, (layer, twin) = tf.ones((401, 251)), (Dropout(rate, seed=1) for _ in range(2))
    with tf.GradientTape() as tape:
        tape.watch(ones)
        first = layer(ones, training=True)
    np.testing.assert_array_equal(tape.gradient(first, ones), first)
    np.testing.assert_array_equal(twin(ones, training=True), first)
    np.testing.assert_array_equal(layer(ones), ones)
    kept, kept_next = first.numpy() > 0, layer(ones, training=True).numpy() > 0
    assert [kept.mean(), np.mean(kept & kept_next)] == pytest.approx([1 - rate, (1 - rate) ** 2], abs=0.005)
    np.testing.assert_allclose(first.numpy()[kept], min(1 / (1 - rate), 2**16), rtol=1e-4)


def test_a_batch_without_any_event():
    nothing = np.zeros((3, 4), bool)
    assert_same_as_plain(layers.Recency, normal(3, 4, 5), mask=nothing)
    softmax = partial(layers.TargetAttention, use_softmax=True)
    assert_same_as_plain(softmax, normal(3, 5), normal(3, 4, 5), value_mask=nothing)
    assert_same_as_plain(layers.TargetAttention, normal(3, 5), normal(3, 4, 5), value_mask=nothing)
    assert_same_as_plain(lambda: layers.AUGRU(2), normal(3, 4, 5), normal(3, 4), sequences_mask=nothing)


def test_small_states_keep_their_digits():
    layer, events = layers.InterestExtractor(auxiliary_loss_weight=0), 1e-5 * normal(4, 3, 8)
    np.testing.assert_allclose(layer(events, training=True), layer(events), rtol=0, atol=1e-10)


def test_dice_keeps_a_small_variance_beside_a_large_mean():
    dice, signal = layers.Dice(), 1000 + 0.1 * normal(3000, 4)
    dice(signal, training=True)
    np.testing.assert_allclose(dice.moving_variance.numpy(), signal.var(0, dtype="float64"), rtol=1e-3)


@pytest.mark.parametrize(
    "make", [lambda: PairAttention(3), layers.MultiHeadSelfAttention, layers.InterestExtractor]
)
def test_nan_shows_in_its_own_row_only_and_large_values_stay_finite(make):
    inputs = 1000 * normal(3, 4, 5)
    inputs[1, 0, 0] = np.nan
    outputs = keras.ops.reshape(make()(inputs, training=True), (3, -1))
    assert np.isfinite(outputs).all(axis=1).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("make", "built_on", "called_on"),
    [
        (lambda: PairAttention(3), [(2, 4, 5)], [(2, 4, 9)]),
        (layers.MultiHeadSelfAttention, [(2, 4, 5)], [(2, 4, 9)]),
        (layers.Dice, [(2, 5)], [(2, 9)]),
        (lambda: DiceTower([3]), [(2, 5)], [(2, 9)]),
        (layers.InterestExtractor, [(2, 4, 5)], [(2, 4, 9)]),
        (layers.TargetAttention, [(2, 5), (2, 4, 5)], [(2, 5), (6, 4, 5)]),
        (lambda: layers.TargetAttention(score="bilinear"), [(2, 5), (2, 4, 5)], [(2, 5), (6, 4, 5)]),
    ],
)
def test_sizes_that_disagree_are_refused_even_when_only_known_at_run_time(make, built_on, called_on):
    import tensorflow as tf

    layer = make()
    layer(*(normal(*shape) for shape in built_on))
    specs = [tf.TensorSpec([None, *shape[1:]]) for shape in called_on]
    step = tf.function(training_pass(layer), input_signature=specs)
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="other inputs or weights"):
        step(*(normal(*shape) for shape in called_on))


def test_threads_repeat_a_result_exactly():
    layer, arrays = DiceTower([20, 5]), [normal(2000, 9)]
    layer(*arrays)
    first, *others = (results(lambda: layer, arrays, training=True)[:10] for _ in range(10))
    for other in others:
        np.testing.assert_equal(*([np.asarray(part) for part in run] for run in (first, other)))


@pytest.mark.parametrize("failing_share", [0, 1, 5])
def test_a_thread_that_fails_leaves_no_other_waiting(failing_share):
    from keras_ctr._cpu.kernels.team import first_share, next_share, together

    def kernel(progress, edges):
        for of_pass in progress:
            share = first_share(of_pass)
            while share >= 0:
                if share == failing_share:
                    raise MemoryError("no room")
                share = next_share(of_pass)

    with pytest.raises(MemoryError, match="no room"):
        together(kernel, 2, np.arange(7))


def test_a_buffer_is_used_again_only_when_nothing_looks_at_it():
    import tensorflow as tf

    from keras_ctr._cpu.kernels.buffers import empty

    layer, inputs = layers.Dice(), normal(1000, 100)
    first = layer(inputs, training=True)
    expected = first.numpy()
    layer(-inputs, training=True)
    assert tf.reduce_all(first == expected)

    view = empty(300, 1000)[:1]
    address = view.ctypes.data
    assert empty(300, 1000).ctypes.data != address
    del view
    assert empty(299, 1000).ctypes.data == address


@pytest.mark.slow
def test_kernels_hold_on_a_processor_with_narrow_vectors(tmp_path):
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", "-n0", __file__]
    command += ["-k", "pair_attention or self_attention or recurrences or small_states"]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
