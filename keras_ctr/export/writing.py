"""Writes signatures as a SavedModel, checks it as the server would load it, and publishes it."""

import contextlib
import errno
import json
import logging
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_ctr import _compat
from keras_ctr._common.messages import to_json
from keras_ctr.export.servable import Servable
from keras_ctr.export.signatures import Signature
from keras_ctr.export.versions import RECORD_FILE, publish
from keras_ctr.export.warmup import write_warmup

_TOLERANCE = 1e-4
_saving = threading.Lock()  # exports of one schema share its tables, and saving traces their initializers


def write_version(
    base: Path,
    signatures: Mapping[str, Signature],
    tables: Iterable[object],
    record: Mapping[str, Any],
    admit: Callable[[Path], int | None] | None = None,
) -> Path:
    """Returns the new version's folder. If anything fails, `base` gains no version.

    `tables` are the lookup tables that the signatures read, or modules that hold them. `admit` sees the
    checked export just before it appears. It may raise, or return the version's number.
    """
    # Never a Keras object: saving one stores copies of its variables, which the server then cannot find,
    # and its optimizer's state.
    root = tf.Module()
    functions = {name: entry.function for name, entry in signatures.items()}
    used = {id(variable): variable for function in functions.values() for variable in function.variables}
    root.weights = list(used.values())
    root.tables = list(tables)

    base.mkdir(parents=True, exist_ok=True)
    # The server ignores this name, and a rename is atomic only within one file system.
    with tempfile.TemporaryDirectory(prefix=".staging-", dir=base) as staging:
        folder = Path(staging, "written")
        try:
            with _saving, _quiet_about_names():
                tf.saved_model.save(root, str(folder), functions)
        except tf.errors.ResourceExhaustedError as error:  # It would pass for a lack of memory.
            if (reason := os.strerror(errno.ENOSPC)) in error.message:
                raise OSError(errno.ENOSPC, reason, str(base)) from error
            raise
        (folder / "assets.extra").mkdir()
        write_warmup(folder, {name: entry.inputs for name, entry in signatures.items()})
        for name, entry in signatures.items():
            text = json.dumps(entry.request, indent=1, ensure_ascii=False)
            (folder / "assets.extra" / f"{name}_request.json").write_text(text + "\n", encoding="utf-8")
        (folder / RECORD_FILE).write_text(to_json(record) + "\n", encoding="utf-8")
        folder = folder.rename(Path(staging, "moved"))  # so that a path written into the graph would fail
        _check(folder, signatures)
        return publish(folder, base, admit(folder) if admit else None)


def tables_of(*models: keras.Model) -> list[object]:
    """The lookup tables that a custom model's own layers hold."""
    return [
        value
        for model in models
        for layer in _compat.all_layers(model)
        for value in vars(layer).values()
        if isinstance(value, tf.saved_model.experimental.TrackableResource | tf.lookup.StaticHashTable)
    ]


@contextlib.contextmanager
def _quiet_about_names() -> Iterator[None]:
    """TensorFlow warns that it renames an input such as `user-id`, though the signature keeps that name."""

    def is_worth_saying(record: logging.LogRecord) -> bool:
        return "not a valid tf.function parameter name" not in record.getMessage()

    logger = logging.getLogger("absl")
    logger.addFilter(is_worth_saying)
    try:
        yield
    finally:
        logger.removeFilter(is_worth_saying)


def _check(folder: Path, signatures: Mapping[str, Signature]) -> None:
    for expected in keras.tree.flatten([entry.expected for entry in signatures.values()]):
        if expected.dtype.kind == "f" and not np.isfinite(expected).all():
            raise ValueError(
                f"The model scores the sample rows as {expected.ravel().tolist()}, so it was not "
                "exported. Check that training did not diverge, and that it handles empty lists."
            )
    try:
        servable = Servable(folder)
    except tf.errors.OpError as error:
        raise ValueError(
            f"The server could not run this model, so it was not exported: {error.message}"
        ) from None
    for name, entry in signatures.items():
        for output, answer in servable.run(name, entry.inputs).items():
            expected = entry.expected[output] if isinstance(entry.expected, dict) else entry.expected
            if answer.shape != expected.shape or not _agree(answer, expected):
                raise ValueError(
                    f"Signature {name!r} answers {answer.tolist()} where Keras gives {expected.tolist()}, "
                    "so the model was not exported. A row's score must not depend on chance or on other "
                    "rows, and for `rank` each layer must keep the batch as its first axis."
                )


def _agree(answer: np.ndarray, expected: np.ndarray) -> bool:
    if expected.dtype.kind == "f":
        return np.allclose(answer, expected, rtol=_TOLERANCE, atol=_TOLERANCE)
    return answer.tolist() == expected.tolist()
