"""Which versions the preview server has loaded, following the folder as TensorFlow Serving does."""

import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from keras_ctr.export.servable import Servable
from keras_ctr.export.versions import find_versions

RETRY_SECONDS = 60.0

_log = logging.getLogger(__name__)


class _Version(NamedTuple):
    state: str
    servable: Servable | None = None
    error: str = ""
    retry_at: float = 0.0


class VersionManager:
    """Serves the highest version, or with labels every version. One thread refreshes; any may read."""

    def __init__(self, base: Path, labels: Mapping[str, int]) -> None:
        self._base = base
        self._labels = labels
        # Replaced and never changed, so that a request sees one consistent state without a lock.
        self._versions: dict[int, _Version] = {}
        self.refresh()
        for number, version in self._versions.items():
            if version.error:
                raise ValueError(
                    f"Version {number} in {base} cannot be loaded, and TensorFlow Serving would not start "
                    f"either. Remove its folder. The cause: {version.error}"
                )

    def refresh(self) -> None:
        """Loads new versions, and only then unloads the ones they replace."""
        try:
            self._base.stat()
            folders = find_versions(self._base)
        except OSError:  # the server, too, keeps what it has while the folder cannot be read
            return
        wanted = sorted(folders) if self._labels else sorted(folders)[-1:]
        for number in wanted:
            known = self._versions.get(number, _Version("END"))
            if known.servable is None and time.monotonic() >= known.retry_at:
                self._load(number, folders[number])
        if self._labels or all(self._versions[number].servable for number in wanted):
            for number in self._versions.keys() - wanted:
                self._set(number, _Version("END"))

    def find(self, version: int | None, label: str | None) -> tuple[int, Servable]:
        """The version that a URL names. Raises LookupError (404) or, for an unknown label, ValueError."""
        if label is not None:
            if label not in self._labels:
                raise ValueError(f"There is no label {label!r}. The labels are {sorted(self._labels)}.")
            version = self._labels[label]
        loaded = {number: known.servable for number, known in self._versions.items() if known.servable}
        if not loaded:
            raise LookupError("No version is loaded.")
        number = max(loaded) if version is None else version
        if number not in loaded:
            raise LookupError(f"Version {number} is not loaded. The loaded versions are {sorted(loaded)}.")
        return number, loaded[number]

    def status(self, version: int | None) -> list[dict[str, Any]]:
        statuses = [
            {
                "version": str(number),
                "state": known.state,
                "status": {"error_code": "UNKNOWN" if known.error else "OK", "error_message": known.error},
            }
            for number, known in sorted(self._versions.items(), reverse=True)
            if version in (None, number)
        ]
        if not statuses:
            raise LookupError(f"Version {version} is not known.")
        return statuses

    def _load(self, number: int, folder: Path) -> None:
        self._set(number, _Version("LOADING"))
        try:
            self._set(number, _Version("AVAILABLE", Servable(folder)))
        except Exception as error:  # whatever a broken folder raises must not stop the other versions
            message = f"{type(error).__name__}: {error}"
            _log.warning("Version %d failed to load. %s", number, message)
            self._set(number, _Version("END", error=message, retry_at=time.monotonic() + RETRY_SECONDS))

    def _set(self, number: int, version: _Version) -> None:
        self._versions = {**self._versions, number: version}
