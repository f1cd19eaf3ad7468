"""Exports for TensorFlow Serving, a REST client for them, and a server to try them on.

Only `save` and the preview server load TensorFlow, so an application can use `Client` without it.
"""

from typing import TYPE_CHECKING, Any

from keras_ctr.export.client import Client, ServingError
from keras_ctr.export.server import local_server

if TYPE_CHECKING:
    from keras_ctr.export.saving import save

__all__ = ["Client", "ServingError", "local_server", "save"]


def __getattr__(name: str) -> Any:
    if name == "save":
        from keras_ctr.export.saving import save

        return save
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
