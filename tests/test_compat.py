"""Each private name of Keras and TensorFlow that we use still does its job, and its loss is not silent."""

import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_ctr import _compat
from keras_ctr._cpu import switch
from keras_ctr.optimizers import LazyAdagrad, LazyAdam

pytestmark = pytest.mark.filterwarnings("error:This release of Keras or TensorFlow")


def refused(name):
    return pytest.raises(RuntimeError, match=f"no `{name}`.*tested with Keras 3.* and TensorFlow 2")


def warned(name):
    return pytest.warns(UserWarning, match=f"no `[a-z_.]*{name}`, so .*tested with Keras 3")


@pytest.fixture
def remove(monkeypatch):
    def from_every_base(cls, name):
        for base in cls.__mro__:
            if name in vars(base):
                monkeypatch.delattr(base, name)

    return from_every_base


def test_ci_runs_the_floors_and_messages_name_them():
    root = Path(__file__).parents[1]
    required = tomllib.loads((root / "pyproject.toml").read_text())["project"]["dependencies"]
    pinned = (root / ".ci" / "oldest.txt").read_text().splitlines()
    assert {floor.replace(">=", "==") for floor in required} <= set(pinned)
    floors = dict(floor.split(">=") for floor in required)
    assert f"Keras {floors['keras']} to" in _compat.TESTED
    assert f"TensorFlow {floors['tensorflow']} to" in _compat.TESTED


def test_the_graph_of_a_functional_model():
    dense = keras.layers.Dense(1, kernel_initializer="ones")
    inner, inputs = keras.Sequential([dense]), keras.Input((2,))
    model = keras.Model(inputs, inner(inputs))
    assert {model, inner, dense} <= set(_compat.all_layers(model))
    operation, (source,) = _compat.source_of(model.outputs[0])
    assert operation is inner
    assert source is inputs
    doubled = _compat.run_through_graph(model, [tf.ones((1, 2))], lambda layer, x, **_: 2 * layer(x))
    assert doubled.numpy().tolist() == [[4]]


@pytest.mark.parametrize(
    ("use", "name"),
    [
        (_compat.all_layers, "_flatten_layers"),
        (_compat.source_of, "_keras_history"),
        (lambda it: _compat.source_of(SimpleNamespace(_keras_history=(it, 0, 0))), "_inbound_nodes"),
        (lambda it: _compat.run_through_graph(it, [], print), "_run_through_graph"),
        (_compat.variables_of, "_trainable_variables"),
        (lambda it: _compat.index_of(it, None), "_get_variable_index"),
    ],
)
def test_a_lost_name_without_a_plain_path_names_the_tested_versions(use, name):
    with refused(name):
        use(object())


def test_masks(monkeypatch):
    values = tf.constant([[[2.0], [0.0]]])
    assert _compat.mask_of(values) is None
    _compat.set_mask(values, _compat.mask_of(keras.layers.Masking()(values)))
    assert keras.layers.GlobalAveragePooling1D()(values).numpy().tolist() == [[2]]

    monkeypatch.setattr(keras.layers, "Masking", lambda name: lambda tensor: object())
    _compat._check_masks.cache_clear()
    with refused("_keras_mask"):
        _compat.mask_of(values)


def test_calling_a_concrete_function():
    offset = tf.Variable(1)
    concrete = tf.function(lambda x: x + offset).get_concrete_function(tf.TensorSpec((), tf.int32))
    assert _compat.call_unchecked(concrete, [tf.constant(2)]) == 3
    with warned("_call_flat"):
        assert _compat.call_unchecked(lambda x: concrete(x), [tf.constant(2)]) == 3


def test_calling_a_session():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        fed = tf.compat.v1.placeholder(tf.int64, [1])
        names = [fed.name], [(fed + 1).name]
        assert _compat.unchecked_callable(session, *names)(np.array([1, 2]))[0].tolist() == [2, 3]
        with warned("_make_callable_from_options"):
            call = _compat.unchecked_callable(SimpleNamespace(make_callable=session.make_callable), *names)
        assert call(np.array([1]))[0].tolist() == [2]


def test_a_saved_model_and_its_mark_for_xla(tmp_path, monkeypatch):
    root = tf.Module()
    root.call = tf.function(lambda x: x + 1, input_signature=[tf.TensorSpec(())], jit_compile=True)
    tf.saved_model.save(root, str(tmp_path))
    (meta_graph,) = _compat.parse_saved_model((tmp_path / "saved_model.pb").read_bytes()).meta_graphs
    assert any(_compat.MUST_COMPILE in function.attr for function in meta_graph.graph_def.library.function)

    monkeypatch.setitem(sys.modules, "tensorflow.core.protobuf.saved_model_pb2", None)
    monkeypatch.delattr(sys.modules["tensorflow.core.protobuf"], "saved_model_pb2")
    with refused("SavedModel"):
        _compat.parse_saved_model(b"")


def test_the_legacy_saver(monkeypatch):
    monkeypatch.delattr("keras.src.legacy.saving.legacy_h5_format.save_model_to_hdf5")
    with warned("save_model_to_hdf5"):
        _compat.before_saving_h5(print)


def first_step(optimizer, jit_compile=False):
    """Two rows of ones after a step in which row 0 is listed twice, with gradients of 1 and 2."""
    table = keras.Variable(np.ones((2, 1), "float32"), name="embeddings")
    optimizer.build([table])

    @tf.function(jit_compile=jit_compile, autograph=False)
    def step(rows):
        optimizer.apply([tf.IndexedSlices(tf.constant([[1.0], [2.0]]), rows, tf.constant([2, 1]))], [table])

    step(tf.constant([0, 0]))
    return table.numpy().ravel()


@pytest.mark.parametrize("jit_compile", [False, True])
def test_knowing_of_xla(jit_compile, monkeypatch):
    assert tf.function(_compat.under_xla, jit_compile=jit_compile, autograph=False)() == jit_compile

    monkeypatch.delattr(tf.__internal__, "get_enclosing_xla_context")
    with warned("get_enclosing_xla_context"):
        assert not switch.cpu_path_possible()
    with warned("get_enclosing_xla_context"):
        np.testing.assert_allclose(first_step(LazyAdagrad(1.0, 16.0), jit_compile), [1 - 3 / 5, 1], 1e-5)


def by_tape(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.sin(x)
    return tape.gradient(y, x)


def by_forward_mode(x):
    with tf.autodiff.ForwardAccumulator(x, x) as accumulator:
        return accumulator.jvp(tf.sin(x))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (tf.sin, False),
        (by_tape, True),
        (by_forward_mode, True),
        (lambda x: tf.gradients(tf.sin(x), x, name="slopes"), True),
        (lambda x: tf.cond(x > 0, lambda: by_tape(x), lambda: x), True),
        (tf.custom_gradient(lambda x: (x, tf.negative)), True),
    ],
)
def test_seeing_the_gradients_in_a_graph(function, expected):
    traced = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(()))
    assert _compat.holds_gradients(traced.graph) == expected


@pytest.mark.parametrize("name", ["_apply_weight_decay", "_use_weight_decay"])
def test_weight_decay(remove, name):
    np.testing.assert_allclose(first_step(LazyAdam(0.1, weight_decay=2.0)), [0.8 - 0.1, 1], 1e-4)
    optimizer = LazyAdam(0.1, weight_decay=2.0)
    remove(keras.optimizers.Optimizer, name)
    with refused(name):
        first_step(optimizer)


def test_clipping(remove, monkeypatch):
    expected = [1 - 1.5 / 2.5, 1]
    np.testing.assert_allclose(first_step(LazyAdagrad(1.0, 4.0, clipvalue=1.5)), expected, 1e-5)

    def renamed(self, grads, variables):
        self._backend_update_step([tf.clip_by_value(g, -1.5, 1.5) for g in grads], variables, 1.0)

    remove(keras.optimizers.Optimizer, "_clip_gradients")
    monkeypatch.setattr(keras.optimizers.Optimizer, "_backend_apply_gradients", renamed)
    with warned("_clip_gradients"):
        np.testing.assert_allclose(first_step(LazyAdagrad(1.0, 4.0, clipvalue=1.5)), expected, 1e-5)
