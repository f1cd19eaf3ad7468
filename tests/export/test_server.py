"""Starting a server, and what only the preview does."""

import gzip
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format
from serving_cases import http
from tensorflow_serving.config import model_server_config_pb2

import keras_ctr as ctr
from keras_ctr.export import Client, ServingError
from keras_ctr.serving import preview, server

preview_only = pytest.mark.skipif("SERVING_HOST" in os.environ, reason="the real server is in use")
# Only ever passed with a stand-in installed, which listens on loopback all the same.
EVERYWHERE = server.EVERY_INTERFACE

# Takes the real server's flags, records them with its config, and answers status requests.
STAND_IN = """
import http.server, pathlib, sys
flags = dict(flag[2:].split("=", 1) for flag in sys.argv[1:])
pathlib.Path(__file__).with_name("config").write_bytes(pathlib.Path(flags["model_config_file"]).read_bytes())

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"model_version_status": [{"version": "7", "state": "AVAILABLE"}]}')

http.server.HTTPServer(("127.0.0.1", int(flags["rest_api_port"])), Handler).serve_forever()
"""


@pytest.fixture
def install_server(tmp_path, monkeypatch):
    def install(program):
        path = tmp_path / server.SERVER_PROGRAM
        path.write_text(f"#!{sys.executable}\n{program}")
        path.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    return install


def test_an_installed_server_is_started_with_a_valid_config_and_stopped(install_server, tmp_path):
    base = tmp_path / 'my "modèles"'
    (base / "7").mkdir(parents=True)
    install_server(STAND_IN)
    with ctr.export.local_server(base, "shop", labels={"stable": 7}, host=EVERYWHERE) as url:
        assert Client(url, "shop").status() == {7: "AVAILABLE"}
    with pytest.raises(ServingError, match="No answer"):
        Client(url, "shop", retries=0).status()
    parsed = text_format.Parse(
        (tmp_path / "config").read_bytes(), model_server_config_pb2.ModelServerConfig()
    )
    (config,) = parsed.model_config_list.config
    assert (config.name, Path(config.base_path), dict(config.version_labels)) == ("shop", base, {"stable": 7})
    assert config.model_version_policy.HasField("all")


def test_an_installed_server_gets_a_path_that_is_no_pattern(install_server, tmp_path):
    base = tmp_path / "run[1]"
    (base / "7").mkdir(parents=True)
    install_server(STAND_IN)
    with ctr.export.local_server(base, host=EVERYWHERE):
        text = (tmp_path / "config").read_bytes()
        (config,) = text_format.Parse(
            text, model_server_config_pb2.ModelServerConfig()
        ).model_config_list.config
        assert "[" not in config.base_path
        assert Path(config.base_path).samefile(base)


@pytest.mark.parametrize("name", ["run[1]", "a*b?{c,d}", "back\\slash", "100%s #1"])
def test_a_folder_whose_name_looks_like_a_pattern_is_exported_to_and_served(tiny, tmp_path, name):
    base = tmp_path / name / "serving"
    assert ctr.export.save(tiny.models[0], base) == base / "1"
    with ctr.export.local_server(base) as url:
        np.testing.assert_allclose(Client(url, "ctr").predict(tiny.rows), tiny.scores[0], atol=1e-5)


def test_an_installed_server_that_exits_is_reported(install_server, tiny):
    install_server("raise SystemExit(1)")
    with (
        pytest.raises(ServingError, match="did not load the model"),
        ctr.export.local_server(tiny.base, host=EVERYWHERE),
    ):
        pass


def test_what_cannot_be_served_is_refused(tiny, tmp_path):
    def start(*arguments, **options):
        with ctr.export.local_server(*arguments, **options):
            pass

    with pytest.raises(FileNotFoundError, match="no numbered version"):
        start(tmp_path / "absent")
    with pytest.raises(ValueError, match="itself a SavedModel"):
        start(tiny.versions[0])
    with pytest.raises(ValueError, match="cannot name a model"):
        start(tiny.base, 'a" base_path: "b')
    with pytest.raises(ValueError, match=r"names version 5, but .* has \[1, 2\]"):
        start(tiny.base, labels={"stable": 5})
    with pytest.raises(ValueError, match="65535"):
        start(tiny.base, port=70_000)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(ServingError, match="another port"):
        start(tiny.base, port=taken.getsockname()[1])


def test_the_default_is_loopback_even_with_the_real_server_installed(tiny, monkeypatch, install_server):
    install_server("raise SystemExit(1)")
    addresses = []
    run_preview = preview.run_preview

    def recording(listener, *arguments):
        addresses.append(listener.getsockname()[0])
        return run_preview(listener, *arguments)

    monkeypatch.setattr(preview, "run_preview", recording)
    with ctr.export.local_server(tiny.base):
        assert addresses == ["127.0.0.1"]


def test_serve_hands_its_host_to_the_socket(tiny, monkeypatch):
    def refuse(address, **_):
        raise OSError(99, str(address))

    monkeypatch.setattr(socket, "create_server", refuse)
    with pytest.raises(ServingError, match=r"Cannot listen on 127\.0\.0\.2:8501") as raised:
        server.serve(tiny.base, host="127.0.0.2")
    assert raised.value.__context__.strerror == str(("127.0.0.2", 8501))


@preview_only
@pytest.mark.parametrize(
    "options",
    [
        {"data": b" " * 2000},
        {"data": iter([b" " * 600] * 2)},
        {"data": gzip.compress(b" " * 100_000), "headers": {"Content-Encoding": "gzip"}},
    ],
    ids=["declared", "chunked", "inflated"],
)
def test_the_preview_limits_the_body(served, monkeypatch, options):
    monkeypatch.setattr(preview, "MAX_BODY_BYTES", 1000)
    reply = http("POST", f"{served.url}/v1/models/ctr:predict", **options)
    assert reply.status_code == 413
    assert "fewer rows" in reply.json()["error"]


@pytest.mark.slow
def test_serve_prints_its_url_and_stops_on_an_interrupt(tiny):
    program = (
        "import signal, sys; from keras_ctr.serving.server import serve\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a background job inherits it ignored
        "serve(sys.argv[1], 'ctr', 0)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program, tiny.base], stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            scores = Client(child.stdout.readline().strip(), "ctr").predict(tiny.rows)
        finally:
            child.send_signal(signal.SIGINT)
    assert child.returncode == 0
    np.testing.assert_allclose(scores, tiny.scores[1], atol=1e-5)
