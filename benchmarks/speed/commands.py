"""What a user waits for: whole commands by the clock, from Python's start to its exit."""

import json
import os
import subprocess
import tempfile
import time
from argparse import Namespace
from pathlib import Path
from unittest import mock

from benchmarks.commands import keras_ctr, metrics_of
from benchmarks.speed.contenders import ROOT, python_of


def whole_commands(part: str, options: Namespace) -> dict:
    from benchmarks.defaults.tables import TABLES, files

    paths, table, lines = files("frappe", options.out), TABLES["frappe"], {}
    flags = ["--valid", paths[1], "--test", paths[2], "--label", table.label, "--seed", 1]
    with tempfile.TemporaryDirectory() as folder:
        with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=f"{folder}/kernels"):
            for turn in ("first run", "later runs"):
                lines[f"`keras-ctr demo`, {turn}"] = [keras_ctr("demo", "--out", f"{folder}/demo").seconds]
        for name, model in {"": "auto", " --model dnn": "dnn"}.items():
            ran = keras_ctr("train", paths[0], *flags, "--model", model, "--out", run := Path(folder, model))
            lines[f"`keras-ctr train{name}` on Frappe"] = [ran.seconds, metrics_of(run)["test"]["auc"]]
    if not options.no_peers:
        script = [python_of("trees", options.cache), ROOT / "benchmarks/defaults/trees.py"]
        command = [*script, "catboost", 1, table.label, table.all_categories, *paths]
        cores, started = str(len(os.sched_getaffinity(0))), time.monotonic()
        printed = subprocess.check_output(list(map(str, command)), env=os.environ | {"TREE_THREADS": cores})
        lines["CatBoost on Frappe"] = [time.monotonic() - started, json.loads(printed)["test"]["auc"]]
    return {"commands": lines}
