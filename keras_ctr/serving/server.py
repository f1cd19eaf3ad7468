"""Starts a server on a folder of versions: the preview, or TensorFlow Serving where that is asked for."""

import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from keras_ctr._common.messages import option, say
from keras_ctr.export.versions import base_folder, find_versions, literal_path
from keras_ctr.serving.client import Client, ServingError

SERVER_PROGRAM = "tensorflow_model_server"
START_SECONDS = 600

LOOPBACK, EVERY_INTERFACE = "127.0.0.1", "0.0.0.0"

IsRunning = Callable[[], bool]


@contextmanager
def local_server(
    base_path: str | os.PathLike[str],
    name: str = "ctr",
    *,
    port: int = 0,
    labels: Mapping[str, int] | None = None,
    host: str = LOOPBACK,
) -> Iterator[str]:
    """Serves a folder of versions in the background, for the length of a `with` block.

    It runs a preview server with TensorFlow Serving's REST API, which picks up new versions.

    Args:
        base_path: The folder that was given to `save`.
        name: The model's name in URLs.
        port: The REST port. With 0, a free one is chosen.
        labels: A version number for each label, such as `{"stable": 1, "canary": 2}`. With labels every
            version is loaded, and without them only the highest.
        host: The address to listen on. Neither server has authentication. `tensorflow_model_server` can
            only listen on every interface, so it runs only with `"0.0.0.0"`, if it is on the PATH.

    Yields:
        The server's URL for `Client`, once the model answers.
    """
    with _started(base_path, name, port, labels or {}, host) as (url, _):
        yield url


def serve(
    base_path: str | os.PathLike[str], name: str = "ctr", port: int = 8501, host: str = LOOPBACK
) -> None:
    """Prints the model's URL, and serves until interrupted."""
    which = "TensorFlow Serving" if _uses_real_server(host) else "the preview server"
    reach = "for this machine only" if host == LOOPBACK else f"on {host}, with no authentication"
    say(f"Starting {which}, {reach}.")
    if shutil.which(SERVER_PROGRAM) and not _uses_real_server(host):
        say(f"{SERVER_PROGRAM} listens on every interface, so it needs {option('host', EVERY_INTERFACE)}.")
    with _started(base_path, name, port, {}, host) as (url, is_running), suppress(KeyboardInterrupt):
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
    base_path: str | os.PathLike[str], name: str, port: int, labels: Mapping[str, int], host: str
) -> Iterator[tuple[str, IsRunning]]:
    base = base_folder(base_path)
    _check_request(base, name, labels)
    if _uses_real_server(host):
        run, host = _run_real_server, LOOPBACK  # It opens its ports itself.
    else:
        from keras_ctr.serving.preview import run_preview as run  # loads TensorFlow
    with _listen(port, host) as listener:
        reached = {EVERY_INTERFACE: LOOPBACK, "::": "::1"}.get(host, host)
        url = f"http://{f'[{reached}]' if ':' in reached else reached}:{listener.getsockname()[1]}"
        with run(listener, base, name, labels) as is_running:
            client = Client(url, name, timeout=5, retries=0)
            client.session.trust_env = False  # The server is on this machine, whatever its address.
            _wait_until_loaded(client, set(labels.values()), is_running)
            yield url, is_running


def _uses_real_server(host: str) -> bool:
    return host == EVERY_INTERFACE and bool(shutil.which(SERVER_PROGRAM))


def _check_request(base: Path, name: str, labels: Mapping[str, int]) -> None:
    for word in (name, *labels):
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]*", word):
            raise ValueError(
                f"{word!r} cannot name a model or a label. Use letters, digits, '_', '.' and '-'."
            )
    versions = find_versions(base)
    if not versions:
        raise FileNotFoundError(
            f"There is no numbered version in {base}. Export one with ctr.export.save(model, {str(base)!r})."
        )
    for label, number in labels.items():
        if number not in versions:
            raise ValueError(f"Label {label!r} names version {number!r}, but {base} has {sorted(versions)}.")


def _listen(port: int, host: str = LOOPBACK) -> socket.socket:
    if not host:  # A socket would take it for every interface.
        raise ValueError(f"The host is empty. Pass an address, such as {LOOPBACK}.")
    if not 0 <= port <= 65535:
        raise ValueError(f"The port is {port}. Pass a number from 1 to 65535, or 0 for any free port.")
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "No such address"
        raise ServingError(
            f"Cannot listen on {host}:{port}: {reason}. Choose another port or host."
        ) from None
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
