"""Loads a built-in model's weights by the names of its layers.

Keras files a layer's weights under its class and its place among the layers of that class. Those differ
between DIEN's cells, and for AFM's attention and a Dice tower with dropout in files of version 0.1.
"""

import re
import shutil
import zipfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import h5py
import keras

from keras_ctr.layers import DiceTower


def load_weights(model: keras.Model, filepath: Any, skip_mismatch: bool = False, **kwargs: Any) -> None:
    """`keras.Model.load_weights`, on a rearranged copy if the file keeps some layers in other places."""
    with ExitStack() as stack:
        if str(filepath).endswith((".keras", ".weights.h5")) and Path(filepath).is_file():
            is_archive = zipfile.is_zipfile(filepath) and str(filepath).endswith(".keras")
            weights = zipfile.Path(filepath, "model.weights.h5") if is_archive else Path(filepath)
            source = stack.enter_context(weights.open("rb"))
            with h5py.File(source) as file:
                moves, is_stale = _moves(file, _places(model)), _has_stale_optimizer(file, model)
            if moves or is_stale:
                filepath = Path(stack.enter_context(TemporaryDirectory()), "rearranged.weights.h5")
                _rearrange(source, filepath, moves | ({"optimizer": "unused"} if is_stale else {}))
        keras.Model.load_weights(model, filepath, skip_mismatch, **kwargs)


def _places(parent: Any, folder: str = "layers") -> dict[str, str]:
    """Where Keras looks for each layer with weights, by the layer's name."""
    places: dict[str, str] = {}
    earlier: Counter[str] = Counter()
    for layer in parent.layers:
        kind = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", type(layer).__name__).lower()
        place = f"{folder}/{kind}_{earlier[kind]}" if earlier[kind] else f"{folder}/{kind}"
        earlier[kind] += 1
        if isinstance(layer, DiceTower):
            places |= _places(layer, f"{place}/layers")
        elif layer.weights:
            places[layer.name] = place
    return places


def _moves(file: h5py.File, wanted: dict[str, str]) -> dict[str, str]:
    """From stored places to wanted ones. A file whose weights are in other layers is left to Keras."""
    paths: list[str] = []
    file.visit(paths.append)
    stored = {file[path].attrs.get("name"): path.removesuffix("/vars") for path in paths}
    folders = tuple(f"{stored[name]}/" for name in wanted if name in stored)
    weights = [path for path in paths if path.startswith("layers/") and "/vars/" in path]
    if len(folders) < len(wanted) or not all(path.startswith(folders) for path in weights):
        return {}
    return {stored[name]: place for name, place in wanted.items() if stored[name] != place}


def _has_stale_optimizer(file: h5py.File, model: keras.Model) -> bool:
    """Whether its state is for weights in another order. Without that state Keras warns, and goes on."""
    stored = {int(index): values.shape for index, values in file.get("optimizer/vars", {}).items()}
    wanted = [weight.shape for weight in getattr(getattr(model, "optimizer", None), "variables", [])]
    return len(stored) == len(wanted) and stored != dict(enumerate(wanted))


def _rearrange(source: IO[bytes], path: Path, moves: dict[str, str]) -> None:
    source.seek(0)
    with path.open("wb") as copy:
        shutil.copyfileobj(source, copy)
    with h5py.File(path, "r+") as file:
        for old, new in moves.items():  # In two passes, since one layer may take another's place.
            file.move(old, f"moving/{new}")
        for new in moves.values():
            file.move(f"moving/{new}", new)
