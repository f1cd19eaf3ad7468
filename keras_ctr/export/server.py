"""Starts a server on a folder of versions: TensorFlow Serving if it is installed, else the preview."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from keras_ctr.export.client import Client, ServingError
from keras_ctr.export.versions import base_folder, find_versions, literal_path

SERVER_PROGRAM = "tensorflow_model_server"
START_SECONDS = 600

_HOST = "127.0.0.1"

IsRunning = Callable[[], bool]


@contextmanager
def local_server(
    base_path: str | os.PathLike[str],
    name: str = "ctr",
    *,
    port: int = 0,
    labels: Mapping[str, int] | None = None,
) -> Iterator[str]:
    """Serves a folder of versions in the background, for the length of a `with` block.

    It runs `tensorflow_model_server` if that is on the PATH, which listens on every network interface.
    Otherwise it runs a preview server with the same REST API, on loopback only. Both pick up new versions.

    Args:
        base_path: The folder that was given to `save`.
        name: The model's name in URLs.
        port: The REST port. With 0, a free one is chosen.
        labels: A version number for each label, such as `{"stable": 1, "canary": 2}`. With labels every
            version is loaded, and without them only the highest.

    Yields:
        The server's URL for `Client`, once the model answers.
    """
    with _started(base_path, name, port, labels or {}) as (url, _):
        yield url


def serve(base_path: str | os.PathLike[str], name: str = "ctr", port: int = 8501) -> None:
    """Prints the model's URL, and serves until interrupted."""
    if shutil.which(SERVER_PROGRAM):
        note = "Starting TensorFlow Serving, which listens on every network interface."
    else:
        note = f"{SERVER_PROGRAM} is not installed. Starting the preview server, for this machine only."
    print(note, file=sys.stderr)
    with _started(base_path, name, port, {}) as (url, is_running), suppress(KeyboardInterrupt):
        print(f"{url}/v1/models/{name}", flush=True)
        while is_running():
            time.sleep(0.2)
        raise ServingError("The server stopped by itself. Its own output above says why.")


def model_config(base: Path, name: str, labels: Mapping[str, int]) -> str:
    """The text of a `models.config` for one model."""
    path = json.dumps(str(base), ensure_ascii=False)
    lines = [f'name: "{name}"', f"base_path: {path}", 'model_platform: "tensorflow"']
    if labels:
        lines.append("model_version_policy { all {} }")
        lines += [f'version_labels {{ key: "{label}" value: {number} }}' for label, number in labels.items()]
    return "model_config_list { config {\n" + "".join(f"  {line}\n" for line in lines) + "} }\n"


@contextmanager
def _started(
    base_path: str | os.PathLike[str], name: str, port: int, labels: Mapping[str, int]
) -> Iterator[tuple[str, IsRunning]]:
    base = base_folder(base_path)
    _check_request(base, name, labels)
    if shutil.which(SERVER_PROGRAM):
        run = _run_real_server
    else:
        from keras_ctr.export.preview import run_preview as run  # loads TensorFlow
    with _listen(port) as listener:
        url = f"http://{_HOST}:{listener.getsockname()[1]}"
        with run(listener, base, name, labels) as is_running:
            _wait_until_loaded(Client(url, name, timeout=5, retries=0), set(labels.values()), is_running)
            yield url, is_running


def _check_request(base: Path, name: str, labels: Mapping[str, int]) -> None:
    for word in (name, *labels):
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]*", word):
            raise ValueError(
                f"{word!r} cannot name a model or a label. Use letters, digits, '_', '.' and '-'."
            )
    versions = find_versions(base) if base.is_dir() else {}
    if not versions:
        raise FileNotFoundError(
            f"There is no numbered version in {base}. Export one with ctr.export.save(model, {str(base)!r})."
        )
    for label, number in labels.items():
        if number not in versions:
            raise ValueError(f"Label {label!r} names version {number!r}, but {base} has {sorted(versions)}.")


def _listen(port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise ValueError(f"The port is {port}. Pass a number from 1 to 65535, or 0 for any free port.")
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise ServingError(f"Cannot listen on port {port}: {reason}. Choose another port.") from None
    # Connections inherit this. Without it each reply waits 40 ms between its headers and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def _run_real_server(
    listener: socket.socket, base: Path, name: str, labels: Mapping[str, int]
) -> Iterator[IsRunning]:
    with listener, _listen(0) as grpc_listener:  # both only reserve a number
        rest_port, grpc_port = listener.getsockname()[1], grpc_listener.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, literal_path(base.resolve()) as literal:
        config = Path(folder, "models.config")
        config.write_text(model_config(literal, name, labels), encoding="utf-8")
        command = [
            SERVER_PROGRAM,
            f"--port={grpc_port}",
            f"--rest_api_port={rest_port}",
            f"--model_config_file={config}",
            "--allow_version_labels_for_unavailable_models=true",
            "--max_num_load_retries=0",  # report a broken version now, and not after five minutes
        ]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:  # it logs to standard error
            try:
                yield lambda: process.poll() is None
            finally:
                process.terminate()


def _wait_until_loaded(client: Client, required: set[int], is_running: IsRunning) -> None:
    deadline = time.monotonic() + START_SECONDS
    while is_running() and time.monotonic() < deadline:
        with suppress(ServingError):
            available = {number for number, state in client.status().items() if state == "AVAILABLE"}
            if available and required <= available:
                return
        time.sleep(0.05)
    raise ServingError("The server did not load the model. Its own output above says why.")
