"""Prints a table of accuracy on real data: the mean of three seeds, each at its best epoch on validation.

    python -m benchmarks.accuracy frappe frappe-rmse movielens beauty

Finished runs are kept in the work folder, so an interrupted table goes on where it stopped. To train where
there is no TensorFlow, copy that folder after `--prepare-only` and set KERAS_BACKEND=jax.
"""

import argparse
import multiprocessing
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accuracy import encoded, training
from benchmarks.accuracy.recipes import TABLES


def report(name: str, results: dict[str, list[dict[str, Any]]]) -> None:
    table = TABLES[name]
    print(
        f"\n{name}\n\n| Model | Validation {table.metric} | Test {table.metric} | Range of test | Seconds |"
    )
    print("|---|---:|---:|---:|---:|")
    for row, runs in results.items():
        tests = [run["test"] for run in runs if run["test"] is not None]
        test = f"{np.mean(tests):.4f} | {min(tests):.4f} to {max(tests):.4f}" if tests else "not scored | "
        validation, seconds = (np.mean([run[key] for run in runs]) for key in ("validation", "seconds"))
        print(f"| {row} | {validation:.4f} | {test} | {seconds:.0f} |")
    for row in (row for row in table.by_epoch if row in results):
        curve = np.mean([run["curve"] for run in results[row]], axis=0)
        print(f"\n{row}, validation by epoch: {' '.join(f'{value:.4f}' for value in curve)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--rows", nargs="+", help="only the rows with these labels")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--folder", type=Path, default=Path("build/accuracy"))
    parser.add_argument("--no-test", action="store_true", help="leave the test set alone, to choose settings")
    parser.add_argument("--prepare-only", action="store_true")
    arguments = parser.parse_args()

    for name in arguments.tables:
        encoded.prepare(TABLES[name].protocol, arguments.folder)
    if arguments.prepare_only:
        return
    with ProcessPoolExecutor(
        arguments.jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:

        def start(name: str, row: str, seed: int) -> Future:
            table = TABLES[name]
            task = (table.rows[row], table.protocol, table.metric, seed)
            return pool.submit(training.run_once, *task, arguments.folder, not arguments.no_test)

        pending = {
            name: {
                row: [start(name, row, seed) for seed in range(1, arguments.seeds + 1)]
                for row in TABLES[name].rows
                if not arguments.rows or row in arguments.rows
            }
            for name in arguments.tables
        }
        for name, rows in pending.items():
            report(name, {row: [run.result() for run in runs] for row, runs in rows.items()})


if __name__ == "__main__":
    main()
