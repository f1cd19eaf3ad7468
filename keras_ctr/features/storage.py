"""The stored form of a schema: in full for files and assets, in outline for a layer's JSON config."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from keras_ctr.features.columns import KINDS, Column, kind_of
from keras_ctr.features.encodings import Bins, Encoding, Scale, Vocabulary, VocabularyOutline

FORMAT_VERSION = 1

Encodings = Mapping[str, Encoding | VocabularyOutline]


def to_record(columns: Mapping[str, Column], encodings: Encodings, *, outline: bool) -> dict[str, Any]:
    # A list keeps the order of the columns, and keeps users' names out of keys that Keras interprets.
    return {
        "format_version": FORMAT_VERSION,
        "columns": [
            {
                "name": name,
                "kind": kind_of(column),
                "options": asdict(column),
                "encoding": _encoding_to_record(encodings[name], outline) if name in encodings else None,
            }
            for name, column in columns.items()
        ],
    }


def from_record(record: Any) -> tuple[dict[str, Column], Encodings]:
    if not isinstance(record, dict) or "format_version" not in record or "columns" not in record:
        raise ValueError("This is not a stored keras_ctr schema. Pass a file that Schema.save wrote.")
    if record["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"This schema has format version {record['format_version']}, and this keras_ctr reads up to "
            f"version {FORMAT_VERSION}. Upgrade keras_ctr."
        )
    entries = record["columns"]
    columns = {entry["name"]: KINDS[entry["kind"]](**entry["options"]) for entry in entries}
    return columns, {e["name"]: _encoding_from_record(e["encoding"]) for e in entries if e["encoding"]}


def _encoding_to_record(encoding: Encoding | VocabularyOutline, outline: bool) -> dict[str, Any]:
    if isinstance(encoding, Scale):
        return {"center": float(encoding.center), "spread": float(encoding.spread)}
    if isinstance(encoding, Bins):
        return {"boundaries": [float(boundary) for boundary in encoding.boundaries]}
    if outline or isinstance(encoding, VocabularyOutline):
        return {"size": encoding.size, "fingerprint": encoding.fingerprint}
    counts = None if encoding.counts is None else encoding.counts.tolist()
    return {"values": encoding.values, "counts": counts, "hash_bins": encoding.hash_bins}


def _encoding_from_record(record: dict[str, Any]) -> Encoding | VocabularyOutline:
    if "center" in record:
        return Scale(**record)
    if "boundaries" in record:
        return Bins(tuple(record["boundaries"]))
    if "fingerprint" in record:
        return VocabularyOutline(**record)
    return Vocabulary(**record)
