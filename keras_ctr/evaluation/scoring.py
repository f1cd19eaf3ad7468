"""Scores for raw tables, a batch at a time."""

import math
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from keras_ctr._cpu.known_gradients import run_forward
from keras_ctr._cpu.switch import kernels_enabled, kernels_in_inference
from keras_ctr.evaluation.unknown_values import recognised
from keras_ctr.features.encoder import Encoded, encoded_batches
from keras_ctr.features.schema import Schema
from keras_ctr.layers.graph import named_outputs
from keras_ctr.tables import Batch, Table

ROWS_PER_CALL = 2048
_SMALL_WEIGHT = 2**20
_DIVERGED = (
    "so its training has diverged. Train it again with ctr.fit, which keeps the best weights, or with a "
    "lower learning rate."
)

_forward_passes: dict[bool, Any] = defaultdict(
    weakref.WeakKeyDictionary
)  # by the kernels' switch, then by model
_nan_finders: Any = weakref.WeakKeyDictionary()  # by model


def predict(
    model: keras.Model, table: Table, *, allow_unknown: Collection[str] | bool = False
) -> np.ndarray | pd.DataFrame:
    """Scores the rows of a raw table.

    Files are read a batch at a time, so only the scores have to fit in memory. Values are read as training
    spelled them, so `7` is `007` if the model knows that.

    Args:
        model: A model built on a `Schema`, built in or your own.
        table: Rows with the schema's columns. Other columns are ignored.
        allow_unknown: Columns whose values are expected to be new to the model, or `True` for all. Any other
            column that is almost wholly unknown is refused, or draws a warning if its values may be new ids.

    Returns:
        A float32 array of shape `(rows,)`, in row order. For a model of several tasks, a DataFrame with a
        column for each output.

    Examples:
        >>> import keras_ctr as ctr
        >>> table = {"item": ["a", "b", "c"]}
        >>> model = ctr.models.FM(ctr.Schema({"item": ctr.Categorical()}).adapt(table))
        >>> ctr.predict(model, table).shape
        (3,)
    """
    rows = recognised(table, Schema.from_model(model), allow_unknown)
    return as_prediction(model, np.concatenate([scores for _, _, scores in scored_batches(model, rows)]))


def as_prediction(model: keras.Model, scores: np.ndarray) -> np.ndarray | pd.DataFrame:
    check_weights(model)
    check_scores(scores)
    return pd.DataFrame(scores, columns=list(names)) if (names := named_outputs(model)) else scores


def check_weights(model: keras.Model) -> None:
    """A ReLU can turn NaN into 0, so scores alone may not tell. A large table's NaN shows in them."""
    if model not in _nan_finders:
        small = [w for w in model.weights if math.prod(w.shape) <= _SMALL_WEIGHT and "float" in w.dtype]

        def find() -> Any:
            return [keras.ops.any(keras.ops.isnan(weight.value)) for weight in small]

        # One traced call, since reading each weight would take as long as scoring thousands of rows.
        is_traced = keras.backend.backend() == "tensorflow"
        _nan_finders[model] = (
            small,
            tf.function(find, autograph=False).get_concrete_function() if is_traced else find,
        )
    weights, finder = _nan_finders[model]
    for weight in compress(weights, finder()):
        raise ValueError(f"The model's weight {weight.path!r} holds NaN, {_DIVERGED}")


def check_scores(scores: np.ndarray) -> None:
    if broken := np.count_nonzero(~np.isfinite(scores)):
        raise ValueError(f"{broken:,} of the model's {scores.size:,} scores are not finite, {_DIVERGED}")


def scored_batches(
    model: keras.Model, table: Table, extra_columns: Sequence[str] = ()
) -> Iterator[tuple[Batch, Encoded, np.ndarray]]:
    """Yields each raw batch of `table`, which also holds `extra_columns`, with its inputs and scores."""
    for batch, encoded in encoded_batches(table, Schema.from_model(model), extra_columns):
        yield batch, encoded, score(model, encoded)


def score(model: keras.Model, encoded: Mapping[str, np.ndarray]) -> np.ndarray:
    """Float32 `(rows,)`, or with several outputs `(rows, outputs)`. A model is traced once."""
    forward, names = _forward_pass(model), list(named_outputs(model))
    rows = len(next(iter(encoded.values())))
    scores = np.empty((rows, len(names) or 1), np.float32)
    for start in range(0, rows, ROWS_PER_CALL):
        part = slice(start, start + ROWS_PER_CALL)
        with kernels_in_inference():
            output = forward({name: values[part] for name, values in encoded.items()})
        for column, each in enumerate([output[name] for name in names] or [output]):
            scores[part, column] = _one_number_a_row(each, len(scores[part]))
    return scores if names else scores[:, 0]


def score_batches(model: keras.Model, batches: Iterable[Mapping[str, np.ndarray]]) -> np.ndarray:
    """As `score`, for batches that may hold more inputs than this model reads."""
    names = list(inputs_of(model))
    return np.concatenate([score(model, {name: inputs[name] for name in names}) for inputs in batches])


def by_output(model: keras.Model, scores: np.ndarray, labels: Iterable[str]) -> dict[str, np.ndarray]:
    """Each label's column of what `score` gave."""
    names = list(named_outputs(model))
    return {label: scores[:, names.index(label)] if names else scores for label in labels}


def _one_number_a_row(output: Any, rows: int) -> np.ndarray:
    outputs = [np.asarray(tensor) for tensor in keras.tree.flatten(output)]
    shapes = [array.shape for array in outputs]
    if shapes not in ([(rows,)], [(rows, 1)]):
        raise ValueError(
            f"The model returned shapes {shapes} for {rows} rows, but scoring needs one number "
            "a row. End the model in a single output, such as Dense(1, activation='sigmoid'), or in a dict "
            "of them by label."
        )
    return outputs[0].reshape(rows)


def inputs_of(model: keras.Model) -> dict[str, keras.KerasTensor]:
    """Its schema's inputs, and any that it has in training only."""
    schema = Schema.from_model(model)
    specs = {schema.input_name(column): schema.input_spec(column) for column in schema}
    inputs = {name: keras.KerasTensor((None, *shape), dtype) for name, (shape, dtype) in specs.items()}
    if isinstance(model, keras.Function) and isinstance(model.input, Mapping):
        inputs |= {name: each for name, each in model.input.items() if name.startswith("training_")}
    return inputs


def _forward_pass(model: keras.Model) -> Callable[..., Any]:
    if keras.backend.backend() != "tensorflow":
        return model.predict_on_batch
    traced = _forward_passes[kernels_enabled()]
    if model not in traced:
        # A strong reference from the cached function would keep the model alive for good.
        reference: Any = weakref.ref(model)
        signature = {name: tf.TensorSpec(each.shape, each.dtype) for name, each in inputs_of(model).items()}
        forward = tf.function(
            lambda inputs: run_forward(reference(), lambda: reference()(inputs, training=False)),
            autograph=False,
        )
        # Left to its first call, the trace of each model would count towards TensorFlow's retracing warning.
        with kernels_in_inference():
            traced[model] = forward.get_concrete_function(signature)
    concrete = traced[model]
    (specs,), _ = concrete.structured_input_signature
    return lambda inputs: concrete(
        {name: tf.constant(inputs[name], spec.dtype) for name, spec in specs.items()}
    )
