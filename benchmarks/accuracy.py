"""Prints the test AUC of the papers' models on the papers' raw fields, as means over seeds.

    python -m benchmarks.accuracy frappe movielens beauty

Each figure is one call of `ctr.train` with the model's name, the protocol's columns and the options in
`MODELS`. Finished runs are kept in the work folder, so an interrupted table goes on where it stopped.
"""

import argparse
import json
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd

import keras_ctr as ctr
from benchmarks import protocols
from benchmarks.defaults.__main__ import ONE_THREAD

MODELS: dict[str, dict[str, dict[str, Any]]] = {
    "frappe": {"afm": {}, "autoint": {}, "dcn": {}, "finalmlp": {}},
    "movielens": {"autoint": {"epochs": 8}},
    "beauty": {"din": {}, "dien": {}},
}


def run(protocol: str, model: str, seed: int, folder: Path) -> dict[str, Any]:
    if not (kept := folder / f"{protocol}-{model}-{seed}.json").exists():
        schema, *parts = getattr(protocols, protocol)()
        train, valid, test = (part[[*schema, "clicked"]] for part in parts)
        columns, fitting = (
            ctr.Columns(kinds=schema, derive=False),
            ctr.Fitting(**MODELS[protocol][model]),
        )
        started = time.process_time()
        metrics = ctr.train(
            train,
            label="clicked",
            valid=valid,
            test=test,
            model=model,
            columns=columns,
            fitting=fitting,
            seed=seed,
        ).metrics
        kept.write_text(json.dumps({**metrics, "seconds": time.process_time() - started}))
    record = json.loads(kept.read_text())
    figures = {part: record[part]["auc"] for part in ("valid", "test")}
    linear = record["baselines"]["logistic regression"]["test"]["auc"]
    return {"data": protocol, "model": model, **figures, "logistic": linear, "seconds": record["seconds"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("protocols", nargs="+", choices=MODELS)
    parser.add_argument("--models", nargs="+", help="only these")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, each on one thread")
    parser.add_argument("--folder", type=Path, default=Path("build/accuracy"))
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    os.environ.update(ONE_THREAD)
    with ProcessPoolExecutor(
        arguments.jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        runs = [
            pool.submit(run, protocol, model, seed + 1, arguments.folder)
            for seed in range(arguments.seeds)
            for protocol in arguments.protocols
            for model in MODELS[protocol]
            if model in (arguments.models or [model])
        ]
        rows = pd.DataFrame(each.result() for each in runs)
    wanted = {"valid": "mean", "test": ["mean", "min", "max"], "logistic": "mean", "seconds": "mean"}
    print(rows.groupby(["data", "model"], sort=False).agg(wanted).round(4).to_string())


if __name__ == "__main__":
    main()
