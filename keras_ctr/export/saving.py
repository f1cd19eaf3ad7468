"""Exports a model as a new version for TensorFlow Serving."""

import dataclasses
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras

from keras_ctr._common.checks import check_sample_rate
from keras_ctr.export.description import Description
from keras_ctr.export.formula import SCORE, Formula
from keras_ctr.export.precision import in_float32
from keras_ctr.export.records import record_of, refuse_untrained
from keras_ctr.export.samples import Sample, take_sample
from keras_ctr.export.signatures import Scorer, Signature, schema_signature
from keras_ctr.export.small_tables import SmallTables
from keras_ctr.export.versions import base_folder
from keras_ctr.export.writing import tables_of, write_version
from keras_ctr.features import Schema
from keras_ctr.features.roles import split_state_and_candidates
from keras_ctr.layers.graph import candidate_columns_of, named_outputs, task_of
from keras_ctr.options import Tables
from keras_ctr.tables import Table

_OUTPUT_NAMES = {"binary": "probability", "q_value": "q_value"}


class Recommending(NamedTuple):
    """The signatures that give lists, and the lookup tables that they read.

    Attributes:
        owners: What holds their variables, since a traced function does not.
        log: For the description.
    """

    signatures: dict[str, Signature]
    tables: list[object]
    owners: list[object]
    log: dict[str, Any] | None = None


def save(
    model: keras.Model,
    base_path: str | os.PathLike[str],
    *,
    candidate_columns: Sequence[str] | None = None,
    sample: Table | None = None,
    negative_sample_rate: float | None = None,
    task: str | None = None,
    score: str | None = None,
    tables: Tables = "float32",
) -> Path:
    """Exports a model that takes raw columns, as the next numbered version under `base_path`.

    The version appears only when it is complete and has given Keras's scores after being loaded the way
    the server loads it. Earlier versions are never touched.

    Args:
        model: A functional model on `schema.inputs()` with one number a row as its output, or a dict of
            them by label. Each label is then an output of `serving_default` and `rank`.
        base_path: The folder of versions that the server watches.
        candidate_columns: The columns that differ between one user's candidates. With them the export
            gains the `rank` signature. A DRN network knows its own.
        sample: A table whose first rows warm the server up and are stored as sample requests. By default
            rows are made up from the schema.
        negative_sample_rate: The share of negative rows that was kept for training. The export corrects
            each probability `p` to `p / (p + (1 - p) / rate)`. By default, it is the rate that these same
            weights were last exported with here, or else 1. `ctr.calibrate` stores it in the model itself.
        task: As for `evaluate`. It names the output `probability` or `prediction`.
        score: Adds the output `score`, from a formula of the outputs and the numeric columns, such as
            `"clicked * price + 5 * bought"`. Put a name that is no Python name in quotes.
        tables: The type that embedding tables are stored in. With "float16" or "int8", the change in scores
            is measured, printed and recorded in `version.json`.

    Returns:
        The new version's folder, such as `base_path/1`.

    Examples:
        >>> import tempfile, keras_ctr as ctr
        >>> schema = ctr.Schema({"item": ctr.Categorical()}).adapt({"item": ["a", "b"]})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     ctr.export.save(ctr.models.FM(schema), folder).name
        '1'
    """
    return save_with(
        model, base_path, candidate_columns, sample, negative_sample_rate, task, score, tables=tables
    )


def save_with(
    model: keras.Model,
    base_path: str | os.PathLike[str],
    candidate_columns: Sequence[str] | None,
    sample: Table | None,
    negative_sample_rate: float | None,
    task: str | None = None,
    score: str | None = None,
    recommend: Callable[[Sample, Description], Recommending] | None = None,
    origin: Mapping[str, Any] | None = None,
    admit: Callable[[Path], int | None] | None = None,
    tables: str = "float32",
) -> Path:
    """`origin` joins the version's record.

    `admit` is as for `write_version`.
    """
    base = base_folder(base_path)
    _check_model(model)
    if origin is None:
        refuse_untrained(model, base)
    record: dict[str, Any] = record_of(model, base, negative_sample_rate) | {"score": score, **(origin or {})}
    schema, description = describe(model, candidate_columns, record["negative_sample_rate"], task)
    formula = None if score is None else Formula(score, description)
    if formula:
        description = dataclasses.replace(description, outputs=(*description.outputs, SCORE))
    rows = take_sample(sample, schema, description)
    scorer = Scorer(model, schema, description, formula)
    lookups, small = [scorer.encoder, *tables_of(model)], SmallTables(model, tables)
    with in_float32(model):
        record |= small.record(rows, schema)
    with in_float32(model), small.in_use():
        signatures = scorer.signatures(rows)
        if recommend:
            more = recommend(rows, description)
            signatures, lookups = signatures | more.signatures, lookups + more.tables
            description = dataclasses.replace(description, log=more.log)
        signatures["schema"] = schema_signature(description)
    return write_version(base, signatures, lookups, record, admit)


def describe(
    model: keras.Model,
    candidate_columns: Sequence[str] | None,
    negative_sample_rate: float = 1.0,
    task: str | None = None,
) -> tuple[Schema, Description]:
    """Checks that the model can be exported with these options."""
    _check_model(model)
    schema, outputs = Schema.from_model(model), list(named_outputs(model)) or [_output_name(model, task)]
    if candidate_columns is None:
        candidate_columns = candidate_columns_of(model)
    if len(candidate_columns):
        _, candidate_columns = split_state_and_candidates(schema, candidate_columns)
    check_sample_rate(negative_sample_rate)
    if negative_sample_rate != 1 and outputs != ["probability"]:
        raise ValueError(
            f"negative_sample_rate corrects one probability, but the output is a {' and a '.join(outputs)}. "
            "Leave it out, or end the model in a sigmoid."
        )
    return schema, Description.of(schema, outputs, candidate_columns, float(negative_sample_rate))


def _output_name(model: keras.Model, task: str | None) -> str:
    if (task := task_of(model, task, unclear="unclear")) == "unclear":
        warnings.warn(
            f"It is not clear whether model {model.name!r} gives a probability, so its output is named "
            "'prediction'. Pass task='binary' or task='regression', or compile the model with its loss.",
            stacklevel=5,
        )
    return _OUTPUT_NAMES.get(task, "prediction")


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
    if not {*shapes} <= {(None,), (None, 1)} or len(shapes) != (len(named_outputs(model)) or 1):
        raise ValueError(
            f"Model {model.name!r} has outputs of shapes {shapes}, but an export has one number a row. "
            "End it in a single output, such as Dense(1, activation='sigmoid'), or in a dict of them by "
            "label."
        )
