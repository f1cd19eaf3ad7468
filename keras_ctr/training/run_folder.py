"""The folder that `train` writes and the other commands read.

A run is assembled in `.unfinished`. Renaming that to `.finished` is the one moment at which it
replaces the earlier run; its files then move up one by one. Readers prefer `.finished`, so a kill at
any point leaves one whole run, never a mixture of two.

`versions/N` keeps the run that made export N, with its retriever and tables, and never changes.
"""

import contextlib
import dataclasses
import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock

from keras_ctr._common import __version__
from keras_ctr._common.atomic import replacing
from keras_ctr._common.checks import check_format
from keras_ctr._common.messages import option, to_json
from keras_ctr.data.recipe import Recipe
from keras_ctr.export.versions import find_versions
from keras_ctr.tables import Files, Source
from keras_ctr.tables.joining import portable
from keras_ctr.tables.scratch import write_parquet

if TYPE_CHECKING:
    import keras

FORMAT_VERSION = 2
MODEL, METRICS, REPORT, RECORD = "model.keras", "metrics.json", "report.html", "run.json"
_RETRIEVER = "retriever.keras"
_RESULTS = (RECORD, MODEL, METRICS, REPORT)


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path = Path(path).expanduser()
        self.serving = path / "serving"
        self.tensorboard = path / "tensorboard"
        self.unfinished = path / ".unfinished"
        self._finished = path / ".finished"
        self._versions = path / "versions"

    def file(self, name: str) -> Path:
        waiting = self._finished / name
        return waiting if waiting.exists() else self.path / name

    def has_run(self) -> bool:
        return self.file(RECORD).is_file()

    def read_recipe(self) -> Recipe:
        return Recipe(**self.read_record()["recipe"])

    def read_record(self) -> dict[str, Any]:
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
            if version <= FORMAT_VERSION:
                Recipe(**record["recipe"])
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged, or is not the record of a run ({error}).") from None
        check_format(str(path), version, FORMAT_VERSION)
        return record

    def version(self) -> int | None:
        """The number of the run's export. A run of format 1 made the newest."""
        exports = find_versions(self.serving) if self.serving.is_dir() else {}
        return self.read_record().get("version", max(exports, default=None))

    def kept(self, version: int | None) -> Path:
        """The folder of an earlier run: by default, the one before that which is in use."""
        kept = find_versions(self._versions) if self._versions.is_dir() else {}
        current = self.read_record().get("origin", {}).get("restores") or self.version() or 0
        originals = [n for n in kept if "restores" not in RunFolder(kept[n]).read_record().get("origin", {})]
        wanted = (
            max((number for number in originals if number < current), default=None)
            if version is None
            else version
        )
        if wanted not in kept:
            lacking = "no version before the one in use" if version is None else f"no version {version}"
            raise ValueError(f"{self.path} has {lacking}. It keeps the versions {sorted(kept)}.")
        return kept[wanted]

    def _extra(self, name: str) -> Path:
        own = self._versions / str(self.read_record()["version"])
        path = (
            self.path if self.path.parent.name == self._versions.name and not own.exists() else own
        ) / name
        if not path.is_file():
            raise ValueError(f"{path} is missing, and the run needs it. Copy the run's folder whole.")
        return path

    def load_retriever(self) -> "keras.Model | None":
        return (
            self.load_model(self._extra(_RETRIEVER))
            if _RETRIEVER in self.read_record().get("files", ())
            else None
        )

    def open_tables(self) -> dict[str, Source]:
        files = [Path(name).name for name in self.read_record().get("files", ()) if name.endswith(".parquet")]
        return {name.removesuffix(".parquet"): Files(self._extra(name)) for name in files}

    def load_model(self, path: Path | None = None) -> "keras.Model":
        import keras

        path = path or self.file(MODEL)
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

    def stage(
        self,
        model: "keras.Model",
        retriever: "keras.Model | None",
        tables: Mapping[str, Source],
        metrics: dict[str, Any],
        report: str,
    ) -> None:
        if self.has_run() and not (self._versions / str(version := self.version() or 0)).exists():
            self._keep(self.path, version, _RESULTS)  # A run of format 1 can then be gone back to.
        self._write(METRICS, to_json({"format_version": FORMAT_VERSION, **metrics}) + "\n")
        self._write(REPORT, report)
        savers = {MODEL: model.save, **({} if retriever is None else {_RETRIEVER: retriever.save})}
        savers |= {
            f"{name}.parquet": partial(write_parquet, portable(table)) for name, table in tables.items()
        }
        for name, save in savers.items():
            with replacing(self.unfinished / name) as path:
                save(path)
        self._staged = [name for name in savers if name != MODEL]

    def _write(self, name: str, text: str) -> None:
        with replacing(self.unfinished / name) as path:
            path.write_text(text, encoding="utf-8")

    def publish(self, recipe: Recipe, version: int, origin: Mapping[str, Any]) -> None:
        record = {"format_version": FORMAT_VERSION, "keras_ctr_version": __version__, "version": version}
        record |= {"recipe": dataclasses.asdict(recipe), "origin": origin, "files": self._staged}
        self._write(RECORD, to_json(record) + "\n")
        self._keep(self.unfinished, version, [*_RESULTS, *self._staged])
        self.swap_in()

    def swap_in(self) -> None:
        self.unfinished.rename(self._finished)
        self._move_up()

    def _keep(self, folder: Path, version: int, names: Iterable[str]) -> None:
        self._versions.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=self._versions) as scratch:
            (copy := Path(scratch, "copy")).mkdir()
            for name in names:
                if (folder / name).exists():
                    shutil.copyfile(folder / name, copy / name)
            if (
                taken := self._versions / str(version)
            ).exists():  # Its export was deleted, and its number is reused.
                taken.rename(
                    self._versions / f"{version}-replaced-{Path(scratch).name.removeprefix('.partial-')}"
                )
            copy.rename(taken)

    def _move_up(self) -> None:
        if self._finished.exists():
            for name in _RESULTS:
                if (self._finished / name).exists():
                    (self._finished / name).replace(self.path / name)
            shutil.rmtree(self._finished)
