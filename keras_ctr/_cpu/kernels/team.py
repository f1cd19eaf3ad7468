"""Threads that go through several passes of one kernel together, without returning to Python between them.

Waking a thread or handing it the interpreter lock can take as long as a short pass, above all in a virtual
machine. No thread waits for another to arrive, only for shares that have been started.
"""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.extending import intrinsic

from keras_ctr._cpu.kernels.compiling import kernel_with
from keras_ctr._cpu.kernels.matrices import Array
from keras_ctr._cpu.kernels.threads import start_helpers

_SHARES, _TAKEN, _DONE = range(3)  # the columns of `progress`, which has a row for each pass

if sys.platform == "win32":
    _native = ctypes.windll.kernel32.SwitchToThread
else:
    _native = ctypes.CDLL(None).sched_yield
binding.add_symbol("keras_ctr_give_way", ctypes.cast(_native, ctypes.c_void_p).value)
_give_way = types.ExternalFunction("keras_ctr_give_way", types.int32())


def together(kernel: Callable[..., None], passes: int, edges: Array, *arguments: Any) -> None:
    """Calls `kernel(progress, edges, *arguments)` on each thread. It may write only while it has a share."""
    progress = np.zeros((passes, 3), np.int64)
    progress[:, _SHARES] = len(edges) - 1
    errors = []

    def work() -> None:
        try:
            kernel(progress, edges, *arguments)
        except BaseException as error:
            errors.append(error)
            progress[:, _SHARES] = 0  # or the others would wait for its share for ever

    helpers = start_helpers(work, len(edges) - 1)
    work()
    for helper in helpers:
        helper.cancel()
    if errors:
        raise errors[0]


@intrinsic
def _add_atomically(_: Any, counts: Any, index: Any, amount: Any) -> Any:
    """Returns the count from before."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        return builder.atomic_rmw("add", builder.gep(data, [values[1]]), values[2], "seq_cst")

    return types.int64(counts, types.intp, types.int64), emit


@kernel_with(types.intp(types.int64[::1]))
def first_share(of_pass: Array) -> int:
    """A share that no thread has taken. With none left it waits until the pass is done, and returns -1."""
    share = _add_atomically(of_pass, _TAKEN, 1)
    if share < of_pass[_SHARES]:
        return share
    while _add_atomically(of_pass, _DONE, 0) < of_pass[_SHARES]:
        _give_way()
    return -1


@kernel_with(types.intp(types.int64[::1]))
def next_share(of_pass: Array) -> int:
    """The same for a thread that has just done one."""
    _add_atomically(of_pass, _DONE, 1)
    return first_share(of_pass)
