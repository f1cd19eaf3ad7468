"""Overlaps the stages of reading a table. Arrow, NumPy and TensorFlow work without the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def map_ahead(function: Callable[[T], R], items: Iterable[T], threads: int = 2) -> Iterator[R]:
    """Yields `function(item)` in order, while other threads work on the next. Each holds one in memory."""
    items = iter(items)
    first = list(islice(items, threads))
    if len(first) < threads:  # Nothing can overlap, and a small request would feel a thread's start.
        yield from map(function, first)
        return
    pool = ThreadPoolExecutor(threads)
    coming = deque(pool.submit(function, item) for item in first)
    del first  # Or these would stay in memory for the whole stream.
    try:
        for item in items:
            coming.append(pool.submit(function, item))
            yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def one_ahead(items: Iterator[T]) -> Iterator[T]:
    """Yields the items, none of which may be None, while another thread makes the next."""
    return iter(map_ahead(lambda _: next(items, None), count(), threads=1).__next__, None)
