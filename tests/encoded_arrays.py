"""A schema with every kind of column, and batches for it, made without TensorFlow for JAX's sake."""

import inspect
from contextlib import contextmanager

import keras
import numpy as np
import pytest

import keras_ctr as ctr
from keras_ctr.features.kinds.numeric import Bins, Scale
from keras_ctr.features.vocabulary import Vocabulary

needs_tensorflow = pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="TensorFlow only")


def vocabulary(prefix, size):
    return Vocabulary([f"{prefix}{i}" for i in range(size)], counts=np.arange(size + 2) + 1)


def make_schema(max_length=5):
    columns = {
        "user": ctr.Categorical(),
        "item": ctr.Categorical(),
        "category": ctr.Categorical(),
        "price": ctr.Numeric(),
        "age": ctr.Numeric(bins=3),
        "tags": ctr.MultiValued(),
        "items": ctr.History("item", max_length),
        "categories": ctr.History("category", max_length),
    }
    encodings = {
        name: vocabulary(name, size)
        for name, size in [("user", 9), ("item", 12), ("category", 4), ("tags", 5)]
    }
    return ctr.Schema.from_encodings(
        columns, {**encodings, "price": Scale(1.0, 2.0), "age": Bins((20.0, 40.0))}
    )


def make_batch(schema, rows=8, seed=0, longest=5):
    """Encoded inputs and labels. Histories take every length from 0 to `longest` in turn."""
    random = np.random.default_rng(seed)
    lengths = np.arange(rows)[:, None] % (longest + 1)
    columns = {}
    for name, kind in schema.items():
        encoding = schema.encoding(name)
        if isinstance(kind, ctr.History):
            events = random.integers(1, encoding.size, (rows, longest)) * (np.arange(longest) < lengths)
            columns[name] = np.pad(events, ((0, 0), (0, kind.max_length - longest))).astype("int32")
        elif isinstance(encoding, Scale):
            missing = np.arange(rows) % 4 == 3
            columns[name] = np.stack([random.normal(size=rows) * ~missing, missing], 1).astype("float32")
        else:
            shape = (rows, 3) if isinstance(kind, ctr.MultiValued) else rows
            columns[name] = random.integers(0, encoding.size, shape).astype("int32")
    labels = random.integers(0, 2, (rows, 1)).astype("float32")
    return {schema.input_name(name): values for name, values in columns.items()}, labels


def randomize(layer, seed=0, scale=0.5):
    """Constant weights could not reveal swapped gates or kernels."""
    random = np.random.default_rng(seed)
    for weight in layer.weights:
        if weight.name == "moving_variance":
            weight.assign(random.uniform(0.5, 2, weight.shape))
        elif weight.trainable or weight.name == "moving_mean":
            weight.assign(random.normal(0, scale, weight.shape))
    return layer


def to_numpy(tensor):
    return keras.ops.convert_to_numpy(keras.ops.cast(tensor, "float32"))


def assert_close(actual, expected, tolerance=2e-5):
    assert np.isfinite(to_numpy(actual)).all()
    np.testing.assert_allclose(to_numpy(actual), to_numpy(expected), rtol=tolerance, atol=tolerance)


def operations_run(function, *arguments):
    """The types of the operations that are left of a traced function once unused ones are pruned."""
    import tensorflow as tf

    graph = tf.function(function, autograph=False).get_concrete_function(*arguments).graph
    waiting, seen = [*(tensor.op for tensor in graph.outputs), *graph.control_outputs], set()
    while waiting:
        if (op := waiting.pop()) not in seen:
            seen.add(op)
            waiting += [*(tensor.op for tensor in op.inputs), *op.control_inputs]
    return [op.type for op in seen]


def kernels_run(function, *arguments):
    return sum(kind.startswith("PyFunc") for kind in operations_run(function, *arguments))


@contextmanager
def policy(name):
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy("float32")


def arguments_of(model_name):
    """What a built-in model needs beside its schema."""
    takes_tasks = "tasks" in inspect.signature(getattr(ctr.models, model_name)).parameters
    return {"tasks": ["clicked", "bought"]} if takes_tasks else {}
