"""The stored form of an agent: one NumPy archive, with no pickles, replaced in a single step."""

import json
import os
import tempfile
import zipfile
from collections import OrderedDict, deque
from dataclasses import fields
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_ctr._common.atomic import replacing
from keras_ctr._common.checks import check_format
from keras_ctr.agents.memory import Memory, Request

FORMAT_VERSION = 2

Arrays = dict[str, np.ndarray]

_ARRAY_FIELDS = {
    "state": np.int32,
    "shown": np.int32,
    "next_state": np.int32,
    "next_candidates": np.int32,
    "clicks": np.int8,
    "from_explorer": np.bool_,
}
_PLAIN_FIELDS = [field.name for field in fields(Request) if field.name not in _ARRAY_FIELDS]
_COUNTERS = ("oldest", "now", "returns", "usual_absence")


def write(path: str | os.PathLike[str], network: keras.Model, record: dict[str, Any], arrays: Arrays) -> None:
    path = Path(path)
    _refuse_folder(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial, partial.open("wb") as file:
        network.save(model := partial.with_name(f"{path.name}.keras"))
        text = json.dumps({"format_version": FORMAT_VERSION, **record}).encode()
        files = {"record": np.frombuffer(text, np.uint8), "model": np.fromfile(model, np.uint8)}
        np.savez(file, **files, **arrays)  # type: ignore[arg-type]


def read(path: str | os.PathLike[str]) -> tuple[keras.Model, dict[str, Any], Arrays]:
    _refuse_folder(Path(path))
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
            record = json.loads(archive["record"].tobytes())
            version, arrays = record["format_version"], dict(archive)
    except (ValueError, KeyError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{path} is not a saved agent, or is damaged. Pass a file that DRNAgent.save wrote."
        ) from error
    check_format(f"The agent in {path}", version, FORMAT_VERSION)
    with tempfile.TemporaryDirectory() as folder:
        arrays["model"].tofile(model := Path(folder, "network.keras"))
        return keras.models.load_model(model, compile=False), record, arrays


def store_memory(memory: Memory) -> tuple[dict[str, Any], Arrays]:
    """A request that is in several of the memory's parts is stored once, and stays one object."""
    requests = dict.fromkeys([*memory.replay, *memory.slates.values(), *memory.latest.values()])
    requests |= dict.fromkeys(memory.watched)
    numbers = {request: number for number, request in enumerate(requests)}
    record = {name: getattr(memory, name) for name in _COUNTERS}
    record["replay"] = [numbers[request] for request in memory.replay]
    record["latest"] = [numbers[request] for request in memory.latest.values()]
    record["watched"] = [numbers[request] for request in memory.watched]
    record["slates"] = {slate: numbers[request] for slate, request in memory.slates.items()}
    record["requests"] = {name: [getattr(request, name) for request in requests] for name in _PLAIN_FIELDS}
    record["shapes"], arrays = {}, {}
    for name, dtype in _ARRAY_FIELDS.items():
        cells = [getattr(request, name) for request in requests]
        record["shapes"][name] = [None if cell is None else cell.shape for cell in cells]
        arrays[name] = np.concatenate([np.empty(0, dtype), *(c.ravel() for c in cells if c is not None)])
    return record, arrays


def restore_memory(memory: Memory, record: dict[str, Any], arrays: Arrays) -> None:
    columns = dict(record["requests"])
    for name, shapes in record["shapes"].items():
        cells = np.split(arrays[name], np.cumsum([np.prod(shape or 0) for shape in shapes], dtype=int))
        # Copies, or the last request to be forgotten would keep the whole archive alive.
        columns[name] = [shape and c.reshape(shape).copy() for c, shape in zip(cells, shapes, strict=False)]
    requests = [
        Request(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)
    ]
    memory.replay = [requests[number] for number in record["replay"]]
    memory.watched = deque(requests[number] for number in record.get("watched", ()))
    memory.latest = OrderedDict((requests[number].user, requests[number]) for number in record["latest"])
    memory.slates = OrderedDict((slate, requests[number]) for slate, number in record["slates"].items())
    for name in _COUNTERS:
        setattr(memory, name, record[name])


def _refuse_folder(path: Path) -> None:
    if path.is_dir():
        raise ValueError(
            f"{path} is a folder, but an agent is one file. Pass a name such as {path / 'agent.npz'}."
        )
