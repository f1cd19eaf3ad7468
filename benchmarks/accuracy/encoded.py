"""A protocol's data as encoded arrays, kept in a folder so that JAX alone can train on it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

import keras_ctr as ctr

SPLITS = ("train", "valid", "test")

Split = tuple[dict[str, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Encoded:
    schema: ctr.Schema
    train: Split
    valid: Split
    test: Split


def prepare(protocol: str, folder: Path) -> None:
    """Encode a protocol's data into `folder`, unless it is there already."""
    if (folder / f"{protocol}.json").exists():
        return
    from benchmarks import protocols

    schema, *tables = getattr(protocols, protocol)()
    folder.mkdir(parents=True, exist_ok=True)
    for split, table in zip(SPLITS, tables, strict=True):
        labels = table["clicked"].to_numpy("float32")[:, None]
        np.savez_compressed(
            folder / f"{protocol}-{split}.npz", labels=labels, **ctr.data.encode(table, schema)
        )
    schema.save(folder / f"{protocol}.json")


def load(protocol: str, folder: Path) -> Encoded:
    splits = []
    for split in SPLITS:
        arrays = dict(np.load(folder / f"{protocol}-{split}.npz"))
        labels = arrays.pop("labels")
        splits.append((arrays, labels))
    return Encoded(ctr.Schema.load(folder / f"{protocol}.json"), *splits)
