"""What the newest export in a folder of versions promises to its callers."""

from dataclasses import dataclass
from json import JSONDecodeError
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from keras_ctr.export.description import Description
from keras_ctr.export.servable import Servable, read_meta_graph
from keras_ctr.export.versions import find_versions, read_record


@dataclass(frozen=True)
class ExportSettings:
    """How a run is exported. Without `candidate_columns` they are the item's."""

    candidate_columns: list[str] | None = None
    score: str | None = None
    negative_sample_rate: float = 1.0
    top_k: int | None = None
    tables: str = "float32"
    users: bool = True


@dataclass(frozen=True)
class Live:
    """An export's record and settings, and the parts of its signatures as `interface_of` names them."""

    record: dict[str, Any]
    settings: ExportSettings
    interface: set[str]


def live_export(base: Path) -> Live | None:
    """The newest version that can be read. A server, too, stays with that one."""
    for _, folder in sorted(find_versions(base).items(), reverse=True):
        try:
            record = read_record(folder)
            stored = record.get("export")
            settings = ExportSettings(**stored) if stored else _settings_of_graph(folder, record)
            return Live(record, settings, interface_of(folder))
        except (FileNotFoundError, NotADirectoryError, JSONDecodeError, DecodeError, tf.errors.OpError):
            continue
    return None


def interface_of(folder: Path, within: set[str] | None = None) -> set[str]:
    """Each signature, input and output of an export in words, or only those of the signatures `within`."""
    parts = set()
    for name, signature in read_meta_graph(folder).signature_def.items():
        if not name.startswith("__") and (within is None or f"signature {name!r}" in within):
            parts.add(f"signature {name!r}")
            parts |= {f"output {key!r}" for key in signature.outputs}
            for key, tensor in signature.inputs.items():
                kind, axes = tf.as_dtype(tensor.dtype).name, len(tensor.tensor_shape.dim)
                parts.add(f"input {key!r} of {name} ({axes}-D {kind})")
    return parts


def _settings_of_graph(folder: Path, record: dict[str, Any]) -> ExportSettings:
    """For an export of a bare model, or of an earlier release, whose record does not list them."""
    servable = Servable(folder)
    (text,) = servable.run("schema", {"request": np.array([b""], object)}).values()
    description = Description.from_json(text[0].decode())
    columns, top_k = [column.name for column in description.candidate_columns], 0
    if recommend := servable.signatures.get("recommend"):  # Its candidates are the item's columns.
        columns, top_k = [], max(recommend.outputs["items"].tensor_shape.dim[-1].size, 0)
    rate = description.negative_sample_rate
    return ExportSettings(
        columns or None, record.get("score"), rate, top_k or None, record.get("tables", "float32")
    )
