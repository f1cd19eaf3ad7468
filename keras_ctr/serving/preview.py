"""A stand-in for TensorFlow Serving's REST API, for development."""

import json
import re
import socket
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tensorflow as tf
import uvicorn
from google.protobuf.json_format import MessageToDict
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from keras_ctr.export.servable import Servable
from keras_ctr.serving import rest
from keras_ctr.serving.version_manager import VersionManager

MAX_BODY_BYTES = 64 * 2**20
POLL_SECONDS = 1.0

_PATH = re.compile(
    r"/v1/models/(?P<name>[^/:]+)(?:/versions/(?P<version>[0-9]{1,18})|/labels/(?P<label>[^/:]+))?"
    r"(?P<action>|/metadata|:predict|:regress|:classify)"
)
_HTTP_STATUS = {
    tf.errors.INVALID_ARGUMENT: 400,
    tf.errors.FAILED_PRECONDITION: 400,
    tf.errors.OUT_OF_RANGE: 400,
    tf.errors.NOT_FOUND: 404,
    tf.errors.RESOURCE_EXHAUSTED: 429,
    tf.errors.UNIMPLEMENTED: 501,
}


@contextmanager
def run_preview(
    listener: socket.socket, base: Path, name: str, labels: Mapping[str, int]
) -> Iterator[Callable[[], bool]]:
    """Serves from background threads until the block ends. Yields a test of whether it still runs."""
    versions = VersionManager(base, labels)
    config = uvicorn.Config(_application(name, versions), log_config=None, timeout_graceful_shutdown=5)
    server = uvicorn.Server(config)
    stopping = threading.Event()

    def follow_folder() -> None:
        while not stopping.wait(POLL_SECONDS):
            versions.refresh()

    serving = threading.Thread(target=server.run, args=([listener],), daemon=True)
    following = threading.Thread(target=follow_folder, daemon=True)
    serving.start()
    following.start()
    try:
        yield serving.is_alive
    finally:
        server.should_exit = True
        stopping.set()
        serving.join()
        following.join()


def _application(name: str, versions: VersionManager) -> Starlette:
    async def endpoint(request: Request) -> Response:
        try:
            body = await _read_body(request)
            return _json(await run_in_threadpool(_answer, name, versions, request, body))
        except HTTPException as error:
            return _json({"error": error.detail}, error.status_code)
        except LookupError as error:
            return _json({"error": str(error)}, 404)
        except (ValueError, zlib.error, ClientDisconnect) as error:
            return _json({"error": str(error)}, 400)
        except tf.errors.OpError as error:
            return _json({"error": error.message}, _HTTP_STATUS.get(error.error_code, 500))

    methods = ["GET", "POST", "PUT", "PATCH", "DELETE"]
    return Starlette(routes=[Route("/v1/{rest:path}", endpoint, methods=methods)])


def _json(content: Mapping[str, Any], status: int = 200) -> Response:
    # Not JSONResponse, which refuses the bare NaN that the real server writes.
    return Response(json.dumps(content), status, media_type="application/json")


async def _read_body(request: Request) -> bytes:
    def check_size(size: int) -> None:
        if size > MAX_BODY_BYTES:
            raise HTTPException(413, f"The body is over {MAX_BODY_BYTES:,} bytes. Send fewer rows at a time.")

    check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        check_size(len(body))
    if request.headers.get("content-encoding") != "gzip":
        return bytes(body)
    inflated = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS).decompress(body, MAX_BODY_BYTES + 1)
    check_size(len(inflated))
    return inflated


def _answer(name: str, versions: VersionManager, request: Request, body: bytes) -> dict[str, Any]:
    route = _PATH.fullmatch(request.scope["path"])
    method = "POST" if route and route["action"].startswith(":") else "GET"
    if not route or request.method != method or request.scope["query_string"]:
        raise ValueError(
            f"Malformed request: {request.method} {request.url.path}. Use GET /v1/models/{name} or "
            f"POST /v1/models/{name}:predict, with no query string."
        )
    if route["name"] != name:
        raise LookupError(f"There is no model {route['name']!r}. This server has {name!r}.")
    version = None if route["version"] is None else int(route["version"])
    if not route["action"]:
        return {"model_version_status": versions.status(version)}
    number, servable = versions.find(version, route["label"])
    if route["action"] == "/metadata":
        return _metadata(name, number, servable)
    return _infer(servable, route["action"], rest.parse_body(body))


def _metadata(name: str, version: int, servable: Servable) -> dict[str, Any]:
    signatures = {
        key: MessageToDict(value, preserving_proto_field_name=True, always_print_fields_with_no_presence=True)
        for key, value in servable.signatures.items()
    }
    return {
        "model_spec": {"name": name, "signature_name": "", "version": str(version)},
        "metadata": {"signature_def": {"signature_def": signatures}},
    }


def _infer(servable: Servable, action: str, request: Mapping[str, Any]) -> dict[str, Any]:
    if action == ":classify":
        raise ValueError("Exports have no classification signature. Use :predict or :regress.")
    name = rest.signature_name(request)
    if name not in servable.signatures:
        known = sorted(key for key in servable.signatures if not key.startswith("__"))
        raise ValueError(f"There is no signature {name!r}. The signatures are {known}.")
    signature = servable.signatures[name]
    if action == ":regress":
        return rest.regress_reply(servable.run(name, rest.regress_inputs(request, signature)))
    return rest.predict_reply(request, servable.run(name, rest.predict_inputs(request, signature)))
