"""The folder that `train` writes and the other commands read.

A run is assembled in `.unfinished`. Renaming that to `.finished` is the one moment at which it
replaces the earlier run; its files then move up one by one. Readers prefer `.finished`, so a kill at
any point leaves one whole run, never a mixture of two.
"""

import contextlib
import dataclasses
import json
import os
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock

from keras_ctr._common import __version__
from keras_ctr._common.atomic import replacing
from keras_ctr._common.checks import check_format
from keras_ctr._common.messages import option
from keras_ctr.data.recipe import Recipe

if TYPE_CHECKING:
    import keras

FORMAT_VERSION = 1
MODEL, METRICS, REPORT, RECORD = "model.keras", "metrics.json", "report.html", "run.json"
_RESULTS = (RECORD, MODEL, METRICS, REPORT)


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path = Path(path).expanduser()
        self.serving = path / "serving"
        self.tensorboard = path / "tensorboard"
        self.unfinished = path / ".unfinished"
        self._finished = path / ".finished"

    def file(self, name: str) -> Path:
        waiting = self._finished / name
        return waiting if waiting.exists() else self.path / name

    def has_run(self) -> bool:
        return self.file(RECORD).is_file()

    def read_recipe(self) -> Recipe:
        path = self.file(RECORD)
        if not self.has_run():
            if any(self.unfinished.glob("*.npz")):
                raise FileNotFoundError(
                    f"The run in {self.path} has not finished. If it was interrupted, train it again "
                    f"with {option('resume')}."
                )
            raise FileNotFoundError(
                f"{self.path} holds no {RECORD}, so it is not a run. Pass the folder that `train` wrote."
            )
        try:
            record = json.loads(path.read_bytes())
            version = int(record["format_version"])
            recipe = Recipe(**record["recipe"]) if version <= FORMAT_VERSION else Recipe("")
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged, or is not the record of a run ({error}).") from None
        check_format(str(path), version, FORMAT_VERSION)
        return recipe

    def load_model(self) -> "keras.Model":
        import keras

        path = self.file(MODEL)
        # Keras would read a folder or an HDF5 file of this name too, where safe mode promises less.
        if not zipfile.is_zipfile(path):
            raise ValueError(f"{path} is missing or damaged. Copy it again, or train again.")
        try:
            return keras.models.load_model(path, compile=False, safe_mode=True)
        except (ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
            reason = str(error).strip().splitlines()[0][:200]
            raise ValueError(
                f"{path} cannot be loaded: {reason}\nOpening a run executes no code from it, so layers of "
                "your own must be registered with Keras first. If a newer Keras saved it, upgrade Keras."
            ) from None

    def check_writable(self) -> None:
        """Refuses a folder in which a run would replace files that no run wrote."""
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"A run is a folder, but {self.path} is a file. Choose another name.")
        if self.has_run():
            self.read_recipe()
        elif taken := [name for name in _RESULTS if (self.path / name).exists()]:
            raise ValueError(
                f"{self.path} is not a run, but holds a {taken[0]} that training would replace. "
                "Choose another folder, or move that file."
            )

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Holds the folder for one training. The system frees the lock if the process is killed."""
        self.check_writable()
        is_new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise ValueError(
                f"Another training is writing to {self.path}. Wait for it, or choose another folder."
            ) from None
        try:
            self._move_up()
            self.unfinished.mkdir(exist_ok=True)
            yield
        finally:
            with contextlib.suppress(OSError):  # It stays if it holds a checkpoint.
                self.unfinished.rmdir()
            lock.release()
            if is_new and set(os.listdir(self.path)) <= {".lock"}:
                shutil.rmtree(self.path)

    def stage(self, model: "keras.Model", recipe: Recipe, metrics: dict[str, Any], report: str) -> None:
        record = {"keras_ctr_version": __version__, "recipe": dataclasses.asdict(recipe)}
        for name, content in ((RECORD, record), (METRICS, metrics)):
            text = to_json({"format_version": FORMAT_VERSION, **content})
            self._write(name, text + "\n")
        self._write(REPORT, report)
        with replacing(self.unfinished / MODEL) as partial:
            model.save(partial)

    def _write(self, name: str, text: str) -> None:
        with replacing(self.unfinished / name) as partial:
            partial.write_text(text, encoding="utf-8")

    def publish(self) -> None:
        self.unfinished.rename(self._finished)
        self._move_up()

    def _move_up(self) -> None:
        if self._finished.exists():
            for name in _RESULTS:
                if (self._finished / name).exists():
                    (self._finished / name).replace(self.path / name)
            shutil.rmtree(self._finished)


def to_json(value: Any) -> str:
    """Strict JSON: an undefined metric is null, since few parsers take NaN."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=2)
