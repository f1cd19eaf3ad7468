"""Runs `keras-ctr train` on impressions and a log of behavior, with no options but the columns' names.

    python -m benchmarks.behavior trivago generated [--seeds 3]
    python -m benchmarks.behavior large --seeds 1

`generated` has 100,000 impressions. `large` has a million, and ten million events.
"""

import argparse
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd

import keras_ctr as ctr
from benchmarks import trivago
from benchmarks.commands import keras_ctr, metrics_of
from benchmarks.defaults.__main__ import ONE_THREAD

_GENERATED = {"generated": (10_000, 4), "large": (100_000, 99)}  # searches, and the events before each


def write_files(data: str, folder: Path) -> list[object]:
    """Returns the arguments that name them."""
    if data == "trivago":
        parts, behavior = trivago.load()
        roles = ["--user", "session_id", "--action", "action_type"]
    else:
        searches, events = _GENERATED[data]
        rows, behavior, items = ctr.datasets.generate_searches(searches, events_per_search=events)
        parts, roles = {"train": rows, "join": items}, ["--user", "user_id", "--action", "action"]
    arguments: list[object] = []
    for name, table in {**parts, "behavior": behavior}.items():
        table.to_parquet(path := folder / f"{name}.parquet", index=False)
        arguments += [path] if name == "train" else [f"--{name}", path]
    return [
        *arguments,
        *roles,
        "--label",
        "clicked",
        "--item",
        "item_id",
        "--time",
        "timestamp",
        "--request",
        "search_id",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="+", choices=["trivago", *_GENERATED])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    os.environ.update(ONE_THREAD)
    for data in arguments.data:
        # The files are made in another process, since a command's peak memory starts from its parent's.
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        ):
            flags, lines = pool.submit(write_files, data, Path(folder)).result(), []
            pool.shutdown()
            for seed in range(arguments.seeds):
                ran = keras_ctr("train", *flags, "--seed", seed, "--out", out := Path(folder, str(seed)))
                print(
                    f"{data}, seed {seed}: {ran.cpu_seconds:.0f} CPU s, {ran.megabytes:,.0f} MB", flush=True
                )
                metrics = metrics_of(out)
                for name, record in (metrics["baselines"] | metrics["models"]).items():
                    lines.append({"model": name, "valid_auc": record["valid"]["auc"], **record["test"]})
                lines.append({"model": "the order shown", **metrics["order_shown"]})
        shown = ["valid_auc", "auc", "mrr", "ndcg", "log_loss", "predicted_over_observed"]
        print(pd.DataFrame(lines).groupby("model", sort=False)[shown].mean().round(4).to_string(), flush=True)


if __name__ == "__main__":
    main()
