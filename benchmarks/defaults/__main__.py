"""Prints the defaults' test figures on six tables beside CatBoost's and LightGBM's, as means over seeds.

    python -m venv trees && trees/bin/pip install catboost lightgbm scikit-learn pandas pyarrow
    python -m benchmarks.defaults --trees trees/bin/python

Finished runs are kept in the work folder, so an interrupted table goes on where it stopped. Our seconds are
the CPU time of the whole `keras-ctr train` command, with its imports, baselines, report and export. The
trees' are those of their `fit` alone.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.defaults.tables import TABLES, files

TREES = ("catboost", "lightgbm")
# As for the trees. Threads that wait for each other on a busy machine would count as work.
ONE_THREAD = dict.fromkeys(
    ["TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"], "1"
)


def ours(name: str, model: str, seed: int, paths: list[Path]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as out, open(f"{out}/log", "w+") as log:
        flags = ["--valid", paths[1], "--test", paths[2], "--label", TABLES[name].label, "--seed", seed]
        command = [
            sys.executable,
            "-m",
            "keras_ctr.cli",
            "train",
            paths[0],
            *flags,
            "--model",
            model,
            "--out",
            out,
        ]
        process = subprocess.Popen(
            list(map(str, command)), stdout=log, stderr=log, env=os.environ | ONE_THREAD
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(Path(log.name).read_text())
        return {
            **json.loads(Path(out, "metrics.json").read_text()),
            "seconds": usage.ru_utime + usage.ru_stime,
        }


def trees(python: str, name: str, library: str, seed: int, paths: list[Path]) -> dict[str, Any]:
    script, table = Path(__file__).with_name("trees.py"), TABLES[name]
    command = [python, script, library, seed, table.label, table.all_categories, *paths]
    return json.loads(subprocess.check_output(list(map(str, command))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--models", nargs="+", default=["auto"], help="as for `keras-ctr train --model`")
    parser.add_argument("--trees", metavar="PYTHON", help="an interpreter that has CatBoost and LightGBM")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--folder", type=Path, default=Path("build/defaults"))
    parser.add_argument("--valid", action="store_true", help="print validation figures, to choose settings")
    arguments = parser.parse_args()
    paths = {name: files(name, arguments.folder) for name in arguments.tables}
    (runs := arguments.folder / "runs").mkdir(exist_ok=True)

    def run(name: str, model: str, seed: int) -> dict[str, Any]:
        if not (kept := runs / f"{name}-{model}-{seed}.json").exists():
            task = (name, model, seed, paths[name])
            kept.write_text(json.dumps(trees(arguments.trees, *task) if model in TREES else ours(*task)))
        record = json.loads(kept.read_text())
        figures = record["valid" if arguments.valid else "test"]
        return {"table": name, "model": model, **figures, "seconds": record["seconds"]}

    models = [*arguments.models, *(TREES if arguments.trees else ())]
    tasks = [(name, model, seed + 1) for seed in range(arguments.seeds) for name in paths for model in models]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        rows = pd.DataFrame(pool.map(lambda task: run(*task), tasks))
    wanted = {"auc": ["mean", "min", "max"], "log_loss": "mean", "seconds": "mean"}
    print(rows.groupby(["table", "model"], sort=False).agg(wanted).round(4).to_string())


if __name__ == "__main__":
    main()
