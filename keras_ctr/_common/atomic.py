"""Writes a file so that a reader, or a crash, never meets half of it."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a scratch path of the same name to write to, which then takes the place of `path`."""
    path = Path(path)
    try:
        # Beside the destination, because a rename is atomic only within one file system.
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
            yield (partial := Path(folder, path.name))
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(path)
    except OSError as error:
        # A full disk names no file, and the scratch path would mean nothing to the user.
        if error.errno and (error.filename is None or ".partial-" in str(error.filename)):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise
