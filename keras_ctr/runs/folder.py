"""The folder that `train` writes and the other commands read.

`versions/N` keeps the run that made export N, and is in place before that export appears. The rename to
`serving/N` is therefore the one moment at which both the server and the folder change to the new run: readers
take the run of the newest export. The files at the top are copies of it, which arrive through `.finished`.
If a kill cuts that short, the next writer completes it.

`refused/N` keeps each run that was not published.
"""

import contextlib
import dataclasses
import json
import os
import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock

from keras_ctr._common import __version__
from keras_ctr._common.atomic import replacing
from keras_ctr._common.checks import check_format
from keras_ctr._common.messages import on_command_line, option, to_json
from keras_ctr.events.recipe import Recipe
from keras_ctr.export.versions import base_folder, find_versions, read_record
from keras_ctr.tables import Files, Source
from keras_ctr.tables.joining import portable
from keras_ctr.tables.scratch import write_parquet

if TYPE_CHECKING:
    import keras

FORMAT_VERSION = 3
MODEL, METRICS, REPORT, RECORD = "model.keras", "metrics.json", "report.html", "run.json"
_RESULTS = (RECORD, MODEL, METRICS, REPORT)
_SERVING, _VERSIONS, _REFUSED, _UNFINISHED, _FINISHED = (
    "serving",
    "versions",
    "refused",
    ".unfinished",
    ".finished",
)
_CHECKPOINT = re.compile(r"[0-9a-f]{8,}-.*\.npz")
_SCRATCH = re.compile(
    r"\.partial-.*|staged|reserved|(retriever|model)\.keras|(catalog|idle|side_\d+)\.parquet"
)


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path = Path(path).expanduser()
        self.serving = path / _SERVING
        self.tensorboard = path / "tensorboard"
        self.unfinished = path / _UNFINISHED
        self._finished = path / _FINISHED
        self._versions, self._refused = path / _VERSIONS, path / _REFUSED
        self._staged, self._reserved = self.unfinished / "staged", self.unfinished / "reserved"
        self._has_trained = False

    @classmethod
    def holding(cls, path: Path) -> "RunFolder | None":
        """The run's folder of which `path` is one of the own files or folders, or lies in one."""
        path, own = path.expanduser().resolve(), (_SERVING, _VERSIONS, _REFUSED, _UNFINISHED, _FINISHED)
        owners = (
            cls(each.parent) for each in (*reversed(path.parents), path) if each.name in (*own, *_RESULTS)
        )
        return next((owner for owner in owners if owner.has_run()), None)

    @classmethod
    def serving_from(cls, base: Path) -> "RunFolder | None":
        """The run's folder whose `serving` this folder of versions is, also through a link."""
        for path in (base.absolute(), base.resolve()):
            if (
                path.name == _SERVING
                and (folder := cls(path.parent)).has_run()
                and not cls.holding(path.parent)
            ):
                return folder
        return None

    def file(self, name: str) -> Path:
        ahead = self._ahead()
        return ahead / name if ahead else self._at_top(name)

    def _at_top(self, name: str) -> Path:
        waiting = self._finished / name
        return waiting if waiting.exists() else self.path / name

    def _ahead(self) -> Path | None:
        """The kept run of the newest export, if the files at the top are not copies of it."""
        exports = find_versions(self.serving)
        newest = max(exports, default=0)
        kept = self._versions / str(newest)
        top = self._at_top(RECORD)
        with contextlib.suppress(
            ValueError, AttributeError
        ):  # A damaged record is reported where it is used.
            # The export of a bare model has no metrics, and belongs to no run.
            if exports and (kept / RECORD).is_file() and "metrics" in read_record(exports[newest]):
                return (
                    None if top.exists() and json.loads(top.read_bytes()).get("version") == newest else kept
                )
        return None

    def has_run(self) -> bool:
        return self.file(RECORD).is_file()

    def read_recipe(self) -> Recipe:
        return Recipe(**self.read_record()["recipe"])

    def read_record(self) -> dict[str, Any]:
        path = self.file(RECORD)
        if not self.has_run():
            if any(self.unfinished.glob("*.npz")):
                raise FileNotFoundError(
                    f"The run in {self.path} has not finished. If it was interrupted, train it again, "
                    "and it goes on from its checkpoint."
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
        return self.read_record().get("version", max(find_versions(self.serving), default=None))

    def original_version(self) -> int | None:
        """The number under which the run was first exported."""
        return self.read_record().get("origin", {}).get("restores", self.version())

    def kept(self, version: int | None) -> Path:
        """The folder of an earlier run: by default, the one before that which is in use."""
        kept = {n: path for n, path in find_versions(self._versions).items() if (path / RECORD).is_file()}
        current = self.original_version() or 0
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
        path = (own if own.exists() else self.path) / name
        if not path.is_file():
            raise ValueError(f"{path} is missing, and the run needs it. Copy the run's folder whole.")
        return path

    def load_other_model(self, name: str) -> "keras.Model | None":
        """The run's "recommender" or "retriever", if it has one beside its model."""
        is_stored = f"{name}.keras" in self.read_record().get("files", ())
        return self.load_model(self._extra(f"{name}.keras")) if is_stored else None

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
            how = "`keras-ctr --import MODULE COMMAND`" if on_command_line.get() else "an import"
            raise ValueError(
                f"{path} cannot be loaded: {reason}\nOpening a run executes no code from it, so layers of "
                f"your own must be registered with Keras first, by {how}. If a newer Keras saved it, upgrade "
                "Keras."
            ) from None

    def check_writable(self) -> None:
        """Refuses a folder in which a run would replace files that no run wrote."""
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"A run is a folder, but {self.path} is a file. Choose another name.")
        if owner := self.holding(self.path):
            raise ValueError(
                f"{self.path} is a part of the run in {owner.path}, which must not change. "
                f"Name that folder or another with {option('out')}."
            )
        if has_run := self.has_run():
            self.read_recipe()
        if taken := next(self._foreign(has_run), None):
            raise ValueError(
                f"{self.path} holds a {taken.relative_to(self.path)} that no run wrote, and that a run would "
                "replace or take for its own. Choose another folder, or move it."
            )
        base_folder(self.serving)

    def _foreign(self, has_run: bool) -> Iterator[Path]:
        folders = self._versions, self._refused, self.unfinished, self._finished
        yield from (path for path in folders if path.is_file())
        if (lock := self.path / ".lock").exists() and lock.stat().st_size and not has_run:
            yield lock
        for path in (*self.unfinished.glob("*"), *self._finished.glob("*")):
            if not (
                path.name in _RESULTS or _CHECKPOINT.fullmatch(path.name) or _SCRATCH.fullmatch(path.name)
            ):
                yield path
        if not has_run:
            yield from (path for name in (*_RESULTS, _FINISHED) if (path := self.path / name).exists())
            kept = (*self._versions.glob("[!.]*"), *self._refused.glob("[!.]*"))
            yield from (
                path for path in kept if not (path / MODEL).is_file() or not (path / RECORD).is_file()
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
            self.unfinished.mkdir(exist_ok=True)
            self._settle()
            yield
        finally:
            try:
                with contextlib.suppress(OSError):  # The next writer tries again.
                    self._settle()
                    self.unfinished.rmdir()  # It stays if it holds a checkpoint.
            finally:
                lock.release()  # Also after an interrupt, whose traceback a notebook keeps.
            if is_new and set(os.listdir(self.path)) <= {".lock"}:
                shutil.rmtree(self.path)

    def checkpoint(self, name: str) -> Path:
        """The place of a checkpoint. All of them last until a training in this folder has been stored."""
        self._has_trained = True
        return self.unfinished / f"{name}.npz"

    def stage(
        self,
        model: "keras.Model",
        other_models: "Mapping[str, keras.Model | None]",
        tables: Mapping[str, Source],
        recipe: Recipe,
        metrics: dict[str, Any],
        report: str,
        origin: Mapping[str, Any],
    ) -> None:
        """Writes a whole run, which `reserve` or `set_aside` then gives its place."""
        if self.has_run() and not (kept := self._versions / str(self.version() or 0)).exists():
            self._versions.mkdir(exist_ok=True)
            self._copy_results(self.path, kept)  # A run of format 1 can then be gone back to.
        self._staged.mkdir()
        savers = {
            MODEL: model.save,
            **{f"{name}.keras": each.save for name, each in other_models.items() if each},
        }
        savers |= {
            f"{name}.parquet": partial(write_parquet, portable(table)) for name, table in tables.items()
        }
        for name, save in savers.items():
            with replacing(self._staged / name) as path:
                save(path)
        _write(self._staged / METRICS, to_json({**metrics, "format_version": FORMAT_VERSION}) + "\n")
        _write(self._staged / REPORT, report)
        self._record = {"format_version": FORMAT_VERSION, "keras_ctr_version": __version__}
        self._record |= {"recipe": dataclasses.asdict(recipe), "origin": origin}
        self._record["files"] = [name for name in savers if name != MODEL]

    def has_staged(self) -> bool:
        return (self._staged / REPORT).exists()

    def reserve(self, export: Mapping[str, Any]) -> int:
        """Keeps the staged run under the next number. It is in use once the export of that number appears."""
        version = max([0, *find_versions(self.serving), *find_versions(self._versions)]) + 1
        _write(self._reserved, str(version))
        self._place(self._versions / str(version), version, export)
        return version

    def set_aside(self, export: Mapping[str, Any]) -> Path:
        """Keeps the staged run without putting it to use."""
        path = self._refused / str(max(find_versions(self._refused), default=0) + 1)
        self._place(path, None, export)
        return path

    def _place(self, path: Path, version: int | None, export: Mapping[str, Any]) -> None:
        _write(self._staged / RECORD, to_json({**self._record, "version": version, "export": export}) + "\n")
        path.parent.mkdir(exist_ok=True)
        self._staged.rename(path)

    def finish(self) -> None:
        """Follows the export or the setting aside of a staged run."""
        self._settle()
        for path in self.unfinished.iterdir() if self._has_trained else ():
            if _CHECKPOINT.fullmatch(path.name):
                path.unlink()

    def add_report(self, report: str, version: int | None = None) -> None:
        """Replaces the report at the top, and that of a kept version."""
        for folder in (self.path,) if version is None else (self._versions / str(version), self.path):
            _write(folder / REPORT, report)

    def _settle(self) -> None:
        """Undoes a publication whose export never appeared, and completes one whose export did."""
        self._move_up()
        if self._staged.exists():
            shutil.rmtree(self._staged)
        if self._reserved.exists():
            version = self._reserved.read_text()
            if (self._versions / version).exists() and not (self.serving / version).exists():
                (self._versions / version).rename(self._staged)
                shutil.rmtree(self._staged)
            self._reserved.unlink()
        if ahead := self._ahead():
            self._copy_results(ahead, self._finished)
            self._move_up()
        for path in self.unfinished.glob(".partial-*"):
            shutil.rmtree(path, ignore_errors=True)

    def _copy_results(self, source: Path, destination: Path) -> None:
        self._staged.mkdir()
        for name in _RESULTS:
            if (source / name).exists():
                shutil.copyfile(source / name, self._staged / name)
        self._staged.rename(destination)

    def _move_up(self) -> None:
        if self._finished.exists():
            for name in _RESULTS:
                if (self._finished / name).exists():
                    (self._finished / name).replace(self.path / name)
            shutil.rmtree(self._finished)


def _write(path: Path, text: str) -> None:
    with replacing(path) as partial_path:
        partial_path.write_text(text, encoding="utf-8")
