"""The threads that help with a kernel."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import joblib
import numba
import tensorflow as tf


def thread_count() -> int:
    """TensorFlow's own setting, or else the cores that Numba's setting and a container's quota allow."""
    asked = tf.config.threading.get_intra_op_parallelism_threads()
    asked = asked or int(os.environ.get("TF_NUM_INTRAOP_THREADS") or 0)
    return asked if asked > 0 else min(numba.config.NUMBA_NUM_THREADS, joblib.cpu_count())


COUNT = thread_count()

_NAME = "keras_ctr_kernel"
_helpers = ThreadPoolExecutor(COUNT, _NAME)

if sys.platform == "linux":
    _this_core = ctypes.PyDLL(None).sched_getcpu


def start_helpers(work: Callable[[], None], shares: int) -> list[Future]:
    """Gives `work` to as many further threads as can have a share."""
    wanted = min(COUNT, shares) - 1
    if wanted > 0 and sys.platform == "linux":
        _keep_helpers_off_this_core()
    return [_helpers.submit(work) for _ in range(wanted)]


def _keep_helpers_off_this_core() -> None:
    """Linux often wakes a thread on its waker's core, and a kernel is over before it moves them apart."""
    others = os.sched_getaffinity(0) - {_this_core()}
    for thread in threading.enumerate():
        if thread.name.startswith(_NAME) and thread.native_id:
            with suppress(OSError):  # there is no other core, or a sandbox forbids it
                os.sched_setaffinity(thread.native_id, others)
