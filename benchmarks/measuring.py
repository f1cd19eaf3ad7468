"""Measurements of the running process. Standard library only, as the peers' environments import it."""

import re
from pathlib import Path


def peak_megabytes() -> float:
    """The most memory that this process has held, on Linux.

    `getrusage` will not do: its peak starts from that of the parent process.
    """
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
