"""Runs `keras-ctr` as a user would, in a process of its own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple


class Ran(NamedTuple):
    status: int
    printed: str
    seconds: float
    cpu_seconds: float
    megabytes: float


def keras_ctr(*arguments: object, check: bool = True) -> Ran:
    started = time.monotonic()
    command = [sys.executable, "-m", "keras_ctr.cli", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if check and process.returncode:
        raise SystemExit(f"{' '.join(command)} failed.")
    seconds = time.monotonic() - started
    return Ran(
        process.returncode, printed, seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
    )


def metrics_of(run: Path) -> dict[str, Any]:
    return json.loads((run / "metrics.json").read_text())


def data_file(name: str) -> Path:
    return Path(os.environ["KERAS_CTR_DATA"], name)
