"""Numbered version folders, and publishing one without the server ever seeing half of it."""

import errno
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from keras_ctr._common.checks import check_format

RECORD_FILE, RECORD_VERSION = "assets.extra/version.json", 1


def base_folder(base_path: str | os.PathLike[str]) -> Path:
    """Checks that `base_path` can be a folder of versions."""
    if "://" in os.fspath(base_path):
        raise ValueError(
            f"base_path is {os.fspath(base_path)!r}, but it must be a local folder, where a version can be "
            "published by one rename. Export locally, then upload the version with saved_model.pb last."
        )
    base = Path(base_path).expanduser()
    if base.is_file():
        raise ValueError(f"base_path {base} is a file. Pass a folder for the numbered versions.")
    if (base / "saved_model.pb").exists():
        raise ValueError(
            f"base_path {base} is itself a SavedModel. Pass the folder that holds the numbered versions, "
            f"such as {base.parent}."
        )
    return base


def find_versions(base: Path) -> dict[int, Path]:
    """The children of `base` that the server takes for versions: any whose name is a number."""
    children = base.iterdir() if base.is_dir() else ()
    return {int(child.name): child for child in children if re.fullmatch(r"[0-9]+", child.name)}


def read_record(version: Path) -> dict[str, Any]:
    """What a version says of how it was made. One of release 0.1 says nothing."""
    path = version / RECORD_FILE
    record = json.loads(path.read_bytes()) if path.is_file() else {}
    check_format(str(path), record.get("format_version", 1), RECORD_VERSION)
    return record


def read_records(base: Path) -> dict[int, dict[str, Any]]:
    """The record of each version, oldest first."""
    return {number: read_record(folder) for number, folder in sorted(find_versions(base).items())}


@contextmanager
def literal_path(folder: Path) -> Iterator[Path]:
    """The folder, or a link to it if its path has a character that TensorFlow would read as a pattern."""
    if not re.search(r"[*?[\\]", folder.as_posix()):
        yield folder
        return
    with tempfile.TemporaryDirectory() as links:
        (link := Path(links, "link")).symlink_to(folder.resolve(), target_is_directory=True)
        yield link


def publish(folder: Path, base: Path, number: int | None = None) -> Path:
    """Renames a finished export to this number, or to the next free one."""
    if number is not None:
        return folder.rename(base / str(number))
    while True:
        version = base / str(max(find_versions(base), default=0) + 1)
        try:
            return folder.rename(version)
        except OSError as error:
            # A rename never replaces a folder with files in it, so another export got this number first.
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
