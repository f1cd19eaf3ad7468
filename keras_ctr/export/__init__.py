"""Exports for TensorFlow Serving, a REST client for them, and a server to try them on.

Only `save` and the preview server load TensorFlow, so an application can use `Client` without it.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keras_ctr.export.saving import save
    from keras_ctr.serving.client import Client, ServingError
    from keras_ctr.serving.server import local_server

__all__ = ["Client", "ServingError", "local_server", "save"]

_HOMES = {
    "Client": "serving.client",
    "ServingError": "serving.client",
    "local_server": "serving.server",
    "save": "export.saving",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"keras_ctr.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
