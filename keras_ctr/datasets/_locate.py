"""Where a public data set's files are: in `KERAS_CTR_DATA`, or else in Keras's download cache."""

import os
from pathlib import Path

DATA_VARIABLE = "KERAS_CTR_DATA"


def local_path(relative: str) -> Path | None:
    """Returns the path under `KERAS_CTR_DATA`, if the variable is set and the path exists."""
    root = os.environ.get(DATA_VARIABLE)
    if root and (path := Path(root).expanduser() / relative).exists():
        return path
    return None


def find_file(folder: str, name: str, origin: str) -> Path:
    """Returns `folder/name`, fetching it from the web folder `origin` if need be."""
    return local_path(f"{folder}/{name}") or _download(f"{origin}/{name}", folder, extract=False)


def find_folder(folder: str, origin: str) -> Path:
    """Returns `folder`, unpacking it from `origin/folder.zip` if need be."""
    return local_path(folder) or _download(f"{origin}/{folder}.zip", folder, extract=True) / folder


def _download(url: str, folder: str, *, extract: bool) -> Path:
    import keras  # Takes seconds, and local files do not need it.

    try:
        path = keras.utils.get_file(origin=url, cache_subdir=f"datasets/{folder}", extract=extract)
    except Exception as error:  # get_file raises a bare Exception.
        raise FileNotFoundError(
            f"Could not download {url} ({error}). Fetch the data set yourself into a folder named "
            f"{folder!r}, and set {DATA_VARIABLE} to the folder above that one."
        ) from error
    return Path(path)
