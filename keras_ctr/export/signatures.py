"""The signatures of an export, each with a sample request and the answer that Keras gives to it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from keras_ctr._cpu.known_gradients import run_forward
from keras_ctr.data.sampling import sampling_shift
from keras_ctr.export import guards
from keras_ctr.export.chunks import in_chunks
from keras_ctr.export.description import MAX_REQUEST_ROWS, Description
from keras_ctr.export.examples import parse_examples, to_example
from keras_ctr.export.formula import SCORE, Formula
from keras_ctr.export.ranking import Encoded, score_candidates
from keras_ctr.export.samples import Sample
from keras_ctr.features import Schema
from keras_ctr.features.encoder import encode, shared_encoder
from keras_ctr.layers import Calibration
from keras_ctr.layers.graph import named_outputs
from keras_ctr.tables import Table, open_table

_MAX_SCHEMA_ROWS = 10_000


@dataclass(frozen=True)
class Signature:
    """A traced function.

    Attributes:
        function: The concrete function.
        inputs: Tensors by input name, for the warm-up file and the check.
        expected: What they must give: the only output, or each by name.
        request: The same inputs as the body of a REST request.
    """

    function: Any
    inputs: Mapping[str, np.ndarray]
    expected: Any
    request: Mapping[str, Any]


def trace(body: Callable[..., Any], specs: Sequence[tf.TensorSpec], output: str | None = None) -> Any:
    """`body` gives the one output that is named here, or else a dict of them."""

    def serve(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        return body(*tensors) if output is None else {output: body(*tensors)}

    return tf.function(serve, autograph=False).get_concrete_function(*specs)


def as_instances(tensors: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    """The row format of a request."""
    columns = [
        (
            values.astype(str).astype(float) if values.dtype == np.float32 else values
        ).tolist()  # 0.1 stays short
        for values in tensors.values()
    ]
    return [dict(zip(tensors, row, strict=True)) for row in zip(*columns, strict=True)]


def predict_signature(name: str, function: Any, inputs: Mapping[str, np.ndarray], expected: Any) -> Signature:
    request = {"signature_name": name, "instances": as_instances(inputs)}
    return Signature(
        function, inputs, expected if isinstance(expected, dict) else np.asarray(expected), request
    )


def schema_signature(description: Description) -> Signature:
    """The server calls no signature without an input, so this one takes a string that it ignores."""
    text = description.to_json()

    def describe(request: tf.Tensor) -> tf.Tensor:
        # One copy a row, because server batching merges requests and splits the answer again.
        return tf.fill(tf.shape(guards.guard_strings(request, "request", _MAX_SCHEMA_ROWS)), text)

    function = trace(describe, [tf.TensorSpec([None], tf.string, "request")], "schema")
    return predict_signature("schema", function, {"request": np.array([""], object)}, [text.encode()])


def owners_of(shape: Sequence[tf.Tensor]) -> tf.Tensor:
    """For each row of a flattened (users, candidates), the number of its user."""
    return tf.range(shape[0] * shape[1]) // shape[1]


class Scorer:
    """Builds the signatures that score with one model."""

    def __init__(
        self, model: keras.Model, schema: Schema, description: Description, formula: Formula | None = None
    ) -> None:
        self.encoder, self._formula = shared_encoder(schema), formula
        self._model = model
        self._schema = schema
        self._description = description
        self._rows = guards.row_layout(description.columns)
        # One trace of the model serves both signatures that score rows.
        self._score_rows = tf.function(self._score_raw, autograph=False)

    def signatures(self, sample: Sample) -> dict[str, Signature]:
        scores = self._offline(sample.rows)
        inputs = {column.input: sample.raw[column.name] for column in self._description.columns}
        function = trace(self._predict, guards.input_specs(self._rows))
        signatures = {
            "serving_default": predict_signature("serving_default", function, inputs, scores),
            "regress": self._regress_signature(inputs, scores[self._description.output]),
        }
        if self._description.candidate_columns:
            signatures["rank"] = self._rank_signature(sample)
        return signatures

    def score_candidates(self, users: Encoded, candidates: Encoded, shape: Sequence[tf.Tensor]) -> tf.Tensor:
        """Scores of the given shape (users, candidates), from a row a user and a row a candidate."""
        outputs = self._named(score_candidates(self._model, users, candidates, owners_of(shape)))
        return tf.reshape(outputs[self._description.outputs[0]], shape)

    def _predict(self, *tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        raw, _ = guards.guard(self._rows, tensors)
        return self._score_rows([raw[name] for name in self._schema.raw_columns])

    def _regress(self, serialized: tf.Tensor) -> tf.Tensor:
        raw = parse_examples(guards.guard_strings(serialized, "inputs"), self._description.columns)
        return self._score_rows([raw[name] for name in self._schema.raw_columns])[self._description.output]

    def _rank(self, *tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        raw, sizes = guards.guard(guards.rank_layout(self._description.columns), tensors)
        at_once, dtypes = (
            MAX_REQUEST_ROWS // sizes["candidates"],
            dict.fromkeys(self._description.outputs, tf.float32),
        )
        return in_chunks(self._rank_users, raw, at_once, dtypes)

    def _rank_users(self, raw: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        shape = tf.unstack(tf.shape(raw[self._description.candidate_columns[0].name]))[:2]
        users = {column.name: raw[column.name] for column in self._description.user_columns}
        users |= {column.name: raw[column.of or ""] for column in self._description.shown_columns}
        candidates, owners = {}, owners_of(shape)
        for column in self._description.candidate_columns:
            length = [tf.shape(raw[column.name])[2]] if column.is_list else []
            candidates[column.name] = tf.reshape(raw[column.name], [shape[0] * shape[1], *length])
        output = score_candidates(
            self._model, self.encoder(users), self.encoder(candidates, users, owners), owners
        )
        outputs = self._finish(
            output, lambda n: candidates[n] if n in candidates else tf.gather(users[n], owners)
        )
        return {name: tf.reshape(scores, shape) for name, scores in outputs.items()}

    def _score_raw(self, tensors: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
        raw = dict(zip(self._schema.raw_columns, tensors, strict=True))
        encoded = self.encoder(raw)
        output = run_forward(self._model, lambda: self._model(encoded, training=False))
        return self._finish(output, raw.__getitem__)

    def _named(self, output: Any) -> dict[str, tf.Tensor]:
        if not named_outputs(self._model):
            output = {self._description.outputs[0]: keras.tree.flatten(output)[0]}
        outputs = {name: tf.reshape(tf.cast(scores, tf.float32), [-1]) for name, scores in output.items()}
        if (rate := self._description.negative_sample_rate) == 1:
            return outputs
        correction = Calibration(shift=sampling_shift(rate))
        return {name: correction(scores) for name, scores in outputs.items()}

    def _finish(self, output: Any, numbers: Callable[[str], tf.Tensor]) -> dict[str, tf.Tensor]:
        outputs = self._named(output)
        return outputs if self._formula is None else {**outputs, SCORE: self._formula(outputs, numbers)}

    def _offline(self, table: Table) -> dict[str, np.ndarray]:
        inputs = {name: tf.constant(values) for name, values in encode(table, self._schema).items()}
        batch = next(open_table(table).batches())
        with tf.device("CPU"):  # as the check runs; a GPU rounds differently
            output = self._model(inputs, training=False)
            outputs = self._finish(output, lambda name: tf.constant(batch.numbers(name), tf.float32))
        return {name: scores.numpy() for name, scores in outputs.items()}

    def _regress_signature(self, inputs: Mapping[str, np.ndarray], scores: np.ndarray) -> Signature:
        examples = as_instances(inputs)
        serialized = np.array([to_example(example).SerializeToString() for example in examples], object)
        function = trace(self._regress, [tf.TensorSpec([None], tf.string, "inputs")], "outputs")
        return Signature(
            function, {"inputs": serialized}, scores, {"signature_name": "regress", "examples": examples}
        )

    def _rank_signature(self, sample: Sample) -> Signature:
        """The sample's first two users, each with the candidates of every row."""
        columns = [column for column in self._description.columns if not column.is_shown]
        user_rows, candidate_rows = np.indices((min(2, len(sample.rows)), len(sample.rows)))
        inputs, pairs = {}, {}
        for column in columns:
            rows = candidate_rows if column.candidate else user_rows
            inputs[column.input] = sample.raw[column.name][rows if column.candidate else rows[:, 0]]
            pairs[column.name] = sample.rows[column.name].take(rows.ravel()).reset_index(drop=True)
        for column in self._description.shown_columns:
            pairs[column.name] = [sample.rows[column.of].tolist()] * user_rows.size
        function = trace(self._rank, guards.input_specs(guards.rank_layout(columns)))
        expected = {
            name: s.reshape(user_rows.shape) for name, s in self._offline(pd.DataFrame(pairs)).items()
        }
        return predict_signature("rank", function, inputs, expected)
