"""What a user waits for: whole commands by the clock, from Python's start to its exit."""

import os
import subprocess
import tempfile
import time
from argparse import Namespace
from pathlib import Path

from benchmarks.commands import keras_ctr
from benchmarks.speed.contenders import python_of

_TABLES = {"criteo": "Criteo's sample", "avazu": "Avazu's sample", "adult": "Adult", "frappe": "Frappe"}


def whole_commands(part: str, options: Namespace) -> dict:
    from benchmarks.defaults.__main__ import fit_command
    from benchmarks.defaults.tables import TABLES, files

    lines, threads = {}, {"TREE_THREADS": str(len(os.sched_getaffinity(0)))}
    with tempfile.TemporaryDirectory() as folder:
        lines["`keras-ctr demo`"] = [keras_ctr("demo", "--out", f"{folder}/demo").seconds]
        for name, title in _TABLES.items():
            paths = files(name, options.out)
            flags = ["--valid", paths[1], "--test", paths[2], "--label", TABLES[name].label, "--seed", 1]
            ran = keras_ctr("train", paths[0], *flags, "--out", Path(folder, name))
            lines[f"`keras-ctr train` on {title}"] = [ran.seconds]
            if not options.no_peers:
                python, scores = python_of("trees", options.cache), Path(folder, "scores.npz")
                started = time.monotonic()
                subprocess.run(
                    fit_command(python, "catboost", name, paths, scores), env=os.environ | threads, check=True
                )
                lines[f"CatBoost on {title}"] = [time.monotonic() - started]
    return {"commands": lines}
