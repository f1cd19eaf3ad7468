"""Memory for kernels' results. Large buffers are used again, since fresh pages are slow to get."""

import math
import weakref
from collections import defaultdict

import numpy as np

_LINE = 16  # floats in a cache line
_REUSED = range(2**15, 2**26)  # floats; a one-off giant batch must not hold on to its memory

_spare: defaultdict[int, list[np.ndarray]] = defaultdict(list)


def empty(*shape: int) -> np.ndarray:
    """Float32 memory that starts on a cache line, which TensorFlow takes over without a copy."""
    size = int(math.prod(shape))
    if size not in _REUSED:
        return _aligned(size).reshape(shape)
    capacity = 1 << (size - 1).bit_length()
    try:
        buffer = _spare[capacity].pop()
    except IndexError:
        buffer = _aligned(capacity)
    # Through a memoryview, so that every view of the result keeps the lease alive, not just the buffer.
    lease = np.frombuffer(buffer.data, np.float32, size)
    weakref.finalize(lease, _spare[capacity].append, buffer)
    return lease.reshape(shape)


def release() -> None:
    """Gives back the spare buffers. Those in use go when their results do."""
    while _spare:
        _spare.popitem()[1].clear()


def _aligned(size: int) -> np.ndarray:
    flat = np.empty(size + _LINE, np.float32)
    start = -flat.ctypes.data // 4 % _LINE
    return flat[start : start + size]
