"""The top ten of the whole catalog, with no options but the columns' names.

python -m benchmarks.recommending beauty beauty-ids beauty-published retail movielens [--seeds 0 1 2]
python -m benchmarks.recommending memory [--events 1000000 10000000]

Any other flag goes to `train`, such as `--model din`.
"""

import argparse
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.commands import data_file, keras_ctr

KEYS = ["--user", "user_id", "--item", "item_id", "--time", "timestamp"]


def measure(folder: Path, flags: list[object], past: pd.DataFrame, later: pd.DataFrame, **tables) -> None:
    """Trains on the past, and compares `recommend` with each user's first later basket.

    `tables` may hold the `items`, and `unlearned` events that join the histories but not the training.
    """
    past.to_parquet(log := folder / "past.parquet")
    pd.concat([past, tables.get("unlearned")]).to_parquet(known := folder / "known.parquet")
    if "items" in tables:
        tables["items"].to_parquet(items := folder / "items.parquet")
        flags = [*flags, "--join", items]
    trained = keras_ctr("train", log, *KEYS, *flags, "--out", run := folder / "run", "--force")
    print(f"train: {trained.cpu_seconds:.0f} CPU seconds, {trained.megabytes:,.0f} MB")
    later.to_parquet(held_out := folder / "later.parquet")
    figures = json.loads(keras_ctr("evaluate", run, held_out, "--earlier", known, "--top", 10).printed)
    print(pd.DataFrame(figures).T.round(4).to_string())


def beauty(folder: Path, flags: list[object], titles: bool = True, published: bool = False) -> None:
    """Each user's last review is the test. The papers also keep the one before it out of training."""
    events = pd.read_parquet(data_file("tables/amazon_beauty_events.parquet"))
    items = pd.read_parquet(data_file("tables/amazon_beauty_items.parquet"))
    # The ids rise along each user's events, and so would give the next item away.
    shuffled = np.random.default_rng(0).permutation(items["item_id"].max() + 1)
    events["item_id"], items["item_id"] = shuffled[events["item_id"]], shuffled[items["item_id"]]
    events["timestamp"] += events.pop("order")
    later = events.groupby("user_id")["timestamp"].rank(ascending=False)
    tables = {"items": items} if titles else {}
    tables |= {"unlearned": events[later == 2]} if published else {}
    measure(folder, flags, events[later > 1 + published], events[later == 1], **tables)


def retail(folder: Path, flags: list[object]) -> None:
    """Trains on the lines before November 2011."""
    lines = pd.read_parquet(data_file("tables/online_retail.parquet"))
    lines = lines.rename(
        columns={"CustomerID": "user_id", "StockCode": "item_id", "InvoiceDate": "timestamp"}
    )
    is_past = lines["timestamp"] < "2011-11-01"
    measure(folder, flags, lines[is_past], lines[~is_past])


def movielens(folder: Path, flags: list[object], liked: bool = False) -> None:
    """Each user's last film is the test, or with a label the last that they gave four stars or more."""
    names = {"userId": "user_id", "movieId": "item_id"}
    ratings, films = (
        pd.read_csv(data_file(f"ml-latest-small/{name}.csv")).rename(columns=names)
        for name in ("ratings", "movies")
    )
    chosen = ratings["timestamp"].where(ratings["rating"] >= (4 if liked else 0))
    last = chosen.groupby(ratings["user_id"]).transform("max")
    ratings, flags = (
        (ratings, [*flags, "--label", "rating>=4"]) if liked else (ratings.drop(columns="rating"), flags)
    )
    measure(folder, flags, ratings[~(ratings["timestamp"] >= last)], ratings[chosen == last], items=films)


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


PARTS = {
    "beauty": beauty,
    "beauty-ids": partial(beauty, titles=False),
    "beauty-published": partial(beauty, published=True),
    "beauty-ids-published": partial(beauty, titles=False, published=True),
    "retail": retail,
    "movielens": movielens,
    "movielens-liked": partial(movielens, liked=True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=[*PARTS, "memory"])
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
                PARTS[part](folder, flags)


if __name__ == "__main__":
    main()
