"""The stored form of a schema: in full for files and assets, in outline for a layer's JSON config."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from keras_ctr._common.checks import check_format
from keras_ctr.features.base import Columns, Encoding
from keras_ctr.features.columns import KINDS

FORMAT_VERSION = 3

Encodings = Mapping[str, Encoding]


def to_record(columns: Columns, encodings: Encodings, *, outline: bool) -> dict[str, Any]:
    # A list keeps the order of the columns, and keeps users' names out of keys that Keras interprets.
    return {
        "format_version": FORMAT_VERSION,
        "columns": [
            {
                "name": name,
                "kind": column.kind,
                "options": asdict(column),  # type: ignore[call-overload]
                "encoding": encodings[name].record(outline) if name in encodings else None,
            }
            for name, column in columns.items()
        ],
    }


def from_record(record: Any) -> tuple[Columns, Encodings]:
    if not isinstance(record, dict) or "format_version" not in record or "columns" not in record:
        raise ValueError("This is not a stored keras_ctr schema. Pass a file that Schema.save wrote.")
    check_format("This schema", record["format_version"], FORMAT_VERSION)
    columns = {entry["name"]: KINDS[entry["kind"]](**entry["options"]) for entry in record["columns"]}
    stored = {entry["name"]: entry["encoding"] for entry in record["columns"] if entry["encoding"]}
    return columns, {name: columns[name].load_encoding(encoding) for name, encoding in stored.items()}
