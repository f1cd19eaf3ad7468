"""Compiles a kernel on first use, and keeps the result on disk for later processes."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event

from keras_ctr._common.messages import say

# Numba checks only a function's own file for changes, and would go on running an old helper inside it.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_EDITION = hashlib.sha256(_SOURCES).hexdigest()[:12]


def _has_cache_folder() -> bool:
    try:
        numba.njit(cache=True)(_has_cache_folder)
    except RuntimeError:  # as in a read-only container
        return False
    return True


_OPTIONS = {"nogil": True, "cache": _has_cache_folder(), "error_model": "numpy", "no_cfunc_wrapper": True}


class _Announcer(event.Listener):
    """Numba tells it of each compilation, and not of a load from the cache."""

    has_spoken = False

    def on_start(self, compilation: Any) -> None:
        if not self.has_spoken and compilation.data["dispatcher"].py_func.__qualname__.endswith(_EDITION):
            self.has_spoken = True
            say("Compiling the CPU kernels. That takes up to half a minute, once for each kind of model.")

    def on_end(self, compilation: Any) -> None:
        """There is nothing to add."""


event.register("numba:compile", _Announcer())


def kernel_with(*signature: Any) -> Callable[[Any], Any]:
    """A helper with a signature is compiled once for all layouts of its arrays."""

    def decorate(function: Any) -> Any:
        function.__qualname__ += f"_{_EDITION}"  # which names its files
        return numba.njit(*signature, **_OPTIONS)(function)

    return decorate


kernel = kernel_with()
inlined = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")
pasted = numba.njit(inline="always")  # for a large helper, which `inlined` would compile twice
