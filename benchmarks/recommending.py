"""The top ten of the whole catalog, with no options but the columns' names.

python -m benchmarks.recommending beauty retail tafeng movielens [--seeds 0 1 2]
python -m benchmarks.recommending memory [--events 1000000 10000000]

Any other flag goes to `train`, such as `--model din`.
"""

import argparse
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd

from benchmarks.commands import keras_ctr
from benchmarks.next_items import SPLITS, Split

KEYS = ["--user", "user_id", "--item", "item_id", "--time", "timestamp"]


def measure(folder: Path, flags: list[object], split: Split) -> None:
    """Trains on the past, and compares `recommend` with each user's first later basket."""
    split.past.to_parquet(log := folder / "past.parquet")
    pd.concat([split.past, split.unlearned]).to_parquet(known := folder / "known.parquet")
    flags = [*flags, *(["--label", split.label] if split.label else [])]
    if split.items is not None:
        split.items.to_parquet(items := folder / "items.parquet")
        flags = [*flags, "--join", items]
    trained = keras_ctr("train", log, *KEYS, *flags, "--out", run := folder / "run", "--force")
    print(f"train: {trained.cpu_seconds:.0f} CPU seconds, {trained.megabytes:,.0f} MB")
    split.later.to_parquet(held_out := folder / "later.parquet")
    figures = json.loads(keras_ctr("evaluate", run, held_out, "--earlier", known, "--top", 10).printed)
    print(pd.DataFrame(figures).T.round(4).to_string(), flush=True)


def _write_orders(folder: Path, events: int) -> None:
    import keras_ctr as ctr

    orders, items = ctr.datasets.generate_orders(events, users=events // 16)
    orders.to_parquet(folder / "orders.parquet")
    items[["item_id", "category"]].to_parquet(folder / "items.parquet")


def memory(folder: Path, flags: list[object], events: int) -> None:
    """Generated orders, with a user for every 16 events and an item for every 20, up to 200,000."""
    # In another process, since a child's peak starts from its parent's.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(_write_orders, folder, events).result()
    tables = [folder / "orders.parquet", "--join", folder / "items.parquet"]
    ran = keras_ctr("train", *tables, *KEYS, *flags, "--out", folder / "run", "--force")
    print(f"{ran.printed}{events:,} events: peak {ran.megabytes:,.0f} MB, {ran.cpu_seconds:.0f} CPU seconds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=[*SPLITS, "memory"])
    parser.add_argument("--events", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--folder", type=Path, default=Path("build/recommending"))
    options, others = parser.parse_known_args()
    for part in options.parts:
        for seed in options.seeds:
            (folder := options.folder / f"{part}-{seed}").mkdir(parents=True, exist_ok=True)
            print(f"\n== {part}, seed {seed}", flush=True)
            flags = ["--seed", seed, *others]
            if part == "memory":
                for events in options.events:
                    memory(folder, flags, events)
            else:
                measure(folder, flags, SPLITS[part]())


if __name__ == "__main__":
    main()
