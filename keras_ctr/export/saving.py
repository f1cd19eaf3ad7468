"""Exports a model as a new version for TensorFlow Serving."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import keras

from keras_ctr.export.description import Description
from keras_ctr.export.precision import in_float32
from keras_ctr.export.samples import take_sample
from keras_ctr.export.signatures import Scorer, schema_signature
from keras_ctr.export.versions import base_folder
from keras_ctr.export.writing import tables_of, write_version
from keras_ctr.features import Schema
from keras_ctr.features.roles import split_state_and_candidates
from keras_ctr.layers.graph import candidate_columns_of, task_of
from keras_ctr.tables import Table

_OUTPUT_NAMES = {
    "binary": "probability",
    "regression": "prediction",
    "logit": "prediction",
    "q_value": "q_value",
}


def save(
    model: keras.Model,
    base_path: str | os.PathLike[str],
    *,
    candidate_columns: Sequence[str] | None = None,
    sample: Table | None = None,
    negative_sample_rate: float = 1.0,
    task: str | None = None,
) -> Path:
    """Exports a model that takes raw columns, as the next numbered version under `base_path`.

    The version appears only when it is complete and has given Keras's scores after being loaded the way
    the server loads it. Earlier versions are never touched.

    Args:
        model: A functional model on `schema.inputs()` with one number a row as its output.
        base_path: The folder of versions that the server watches.
        candidate_columns: The columns that differ between one user's candidates. With them the export
            gains the `rank` signature. A DRN network knows its own.
        sample: A table whose first rows warm the server up and are stored as sample requests. By default
            rows are made up from the schema.
        negative_sample_rate: The share of negative rows that was kept for training. The export corrects
            each probability `p` to `p / (p + (1 - p) / rate)`.
        task: As for `evaluate`. It names the output `probability` or `prediction`.

    Returns:
        The new version's folder, such as `base_path/1`.

    Example:
        >>> import tempfile, keras_ctr as ctr
        >>> schema = ctr.Schema({"item": ctr.Categorical()}).adapt({"item": ["a", "b"]})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     ctr.export.save(ctr.models.FM(schema), folder).name
        '1'
    """
    base = base_folder(base_path)
    schema, description = describe(model, candidate_columns, negative_sample_rate, task)
    rows = take_sample(sample, schema, description)
    scorer = Scorer(model, schema, description)
    with in_float32(model):
        signatures = {**scorer.signatures(rows), "schema": schema_signature(description)}
    return write_version(base, signatures, [scorer.encoder, *tables_of(model)])


def describe(
    model: keras.Model,
    candidate_columns: Sequence[str] | None,
    negative_sample_rate: float = 1.0,
    task: str | None = None,
) -> tuple[Schema, Description]:
    """Checks that the model can be exported with these options."""
    _check_model(model)
    schema, task = Schema.from_model(model), task_of(model, task, unclear="unclear")
    if task == "unclear":
        task = "regression"
        warnings.warn(
            f"It is not clear whether model {model.name!r} gives a probability, so its output is named "
            "'prediction'. Pass task='binary' or task='regression', or compile the model with its loss.",
            stacklevel=3,
        )
    if candidate_columns is None:
        candidate_columns = candidate_columns_of(model)
    if len(candidate_columns):
        _, candidate_columns = split_state_and_candidates(schema, candidate_columns)
    if not 0 < negative_sample_rate <= 1:
        raise ValueError(
            f"negative_sample_rate is {negative_sample_rate}. Pass the share of negative rows that was kept, "
            "above 0 and at most 1: 0.1 for one in ten."
        )
    if negative_sample_rate != 1 and task != "binary":
        raise ValueError(
            f"negative_sample_rate corrects probabilities, but the output is a {_OUTPUT_NAMES[task]}. "
            "Leave it out, or end the model in a sigmoid."
        )
    return schema, Description.of(schema, _OUTPUT_NAMES[task], candidate_columns, float(negative_sample_rate))


def _check_model(model: keras.Model) -> None:
    if keras.backend.backend() != "tensorflow":
        raise ValueError(
            f"Exporting needs Keras's TensorFlow backend, but it is {keras.backend.backend()!r}. Save the "
            "model as a .keras file, and export that in a process with KERAS_BACKEND=tensorflow."
        )
    if not isinstance(model, keras.Model):
        raise TypeError(
            f"Expected a Keras model, but got {type(model).__name__}. Open a file with load_model."
        )
    if not isinstance(model, keras.Function):
        raise ValueError(
            f"Model {model.name!r} is not a functional model. Wrap it: "
            "inputs = schema.inputs(); model = keras.Model(inputs, model(inputs))."
        )
    shapes = [output.shape for output in model.outputs]
    if shapes not in ([(None,)], [(None, 1)]):
        raise ValueError(
            f"Model {model.name!r} has outputs of shapes {shapes}, but an export has one number a row. "
            "End it in a single output, such as Dense(1, activation='sigmoid')."
        )
