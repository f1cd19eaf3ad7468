"""Overlaps the stages of reading a table. Arrow, NumPy and TensorFlow work without the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_AT_ONCE = 2  # Each holds a batch in memory.


def one_ahead(items: Iterator[T]) -> Iterator[T]:
    """Yields the items, none of which may be None, while another thread makes the next."""
    thread = ThreadPoolExecutor(1)
    try:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
    finally:
        thread.shutdown(wait=False)


def map_ahead(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yields `function(item)` in order, while other threads work on the next few."""
    items = iter(items)
    first = list(islice(items, _AT_ONCE))
    if len(first) < 2:  # Nothing can overlap, and a small request would feel a thread's start.
        yield from map(function, first)
        return
    threads = ThreadPoolExecutor(_AT_ONCE)
    coming = deque(threads.submit(function, item) for item in first)
    del first  # Or these would stay in memory for the whole stream.
    try:
        for item in items:
            coming.append(threads.submit(function, item))
            if len(coming) > _AT_ONCE:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
