"""One library on one workload, in a process of its own that answers a JSON request a line."""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.measuring import peak_megabytes
from benchmarks.speed import libraries
from benchmarks.workloads import BATCH_SIZE, Workload


class Worker:
    def __init__(self, library: str, path: str) -> None:
        self._kind, self._workload = getattr(libraries, library), Workload.load(Path(path))
        self._prepared: dict[tuple[int, int], object] = {}
        for package in ("deepctr", "deepctr_torch"):
            libraries.disable_version_check(package)
        for module in self._kind.modules:
            importlib.import_module(module)

    def start(self) -> float:
        """Seconds to build the model and train it on the first batch."""
        start = time.perf_counter()
        self._library = self._kind(self._workload)
        self._library.fit(self._steps(0, 1))
        return time.perf_counter() - start

    def fit(self, first: int, last: int) -> float:
        return _seconds(self._library.fit, self._steps(first, last))

    def predict(self, first: int, last: int) -> float:
        return _seconds(self._library.predict, self._steps(first, last))

    def scores(self, first: int, last: int) -> list[float]:
        return np.ravel(self._library.predict(self._steps(first, last))).tolist()

    def peak(self) -> float:
        return peak_megabytes()

    def _steps(self, first: int, last: int) -> object:
        if (first, last) not in self._prepared:
            rows = self._workload[first * BATCH_SIZE : last * BATCH_SIZE]
            self._prepared[first, last] = self._library.prepare(rows)
        return self._prepared[first, last]


def _seconds(call: Callable, data: object) -> float:
    start = time.perf_counter()
    call(data)
    return time.perf_counter() - start


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a library prints goes to the log.
    worker = Worker(*sys.argv[1:])
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, method)(*arguments)), file=replies, flush=True)


if __name__ == "__main__":
    main()
