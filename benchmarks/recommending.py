"""The top ten of the whole catalog, with no options but the keys and the model.

python -m benchmarks.recommending retail beauty [--models din dien] [--seed 0]
python -m benchmarks.recommending memory [--events 1000000 10000000]
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd

import keras_ctr as ctr
from benchmarks.commands import data_file, keras_ctr

KEYS = ["--user", "user_id", "--item", "item_id", "--time", "timestamp"]


def retail(folder: Path, flags: list[object]) -> None:
    """Trains before November 2011, and judges `recommend` on each customer's first basket after that."""
    lines = pd.read_parquet(data_file("tables/online_retail.parquet")).astype({"CustomerID": str})
    past, later = (lines[(lines["InvoiceDate"] < "2011-11-01") == before] for before in (True, False))
    past.to_parquet(log := folder / "past.parquet")
    keys = ["--user", "CustomerID", "--item", "StockCode", "--time", "InvoiceDate"]
    trained = keras_ctr("train", log, *keys, *flags, "--out", folder / "run")
    keras_ctr("recommend", folder / "run", log, "--k", 10, "--out", top := folder / "top.parquet")
    later = later[later["CustomerID"].isin(past["CustomerID"])]
    later = later[later["InvoiceDate"] == later.groupby("CustomerID")["InvoiceDate"].transform("min")]
    baskets = later[["CustomerID", "StockCode"]].drop_duplicates()
    hits = baskets.merge(pd.read_parquet(top))["CustomerID"].value_counts()
    users = baskets["CustomerID"].nunique()
    print(f"{users} customers: hit rate {len(hits) / users:.4f}, precision {hits.sum() / users / 10:.4f}")
    later.to_parquet(folder / "later.parquet")
    print(
        keras_ctr("evaluate", folder / "run", folder / "later.parquet", "--earlier", log, "--top", 10).printed
    )
    print(f"{trained.cpu_seconds:.0f} CPU seconds")


def beauty(folder: Path, flags: list[object]) -> None:
    ctr.datasets.load_amazon_beauty().to_parquet(log := folder / "reviews.parquet")
    trained = keras_ctr("train", log, *KEYS, *flags, "--out", folder / "run")
    print(f"{trained.printed}{trained.cpu_seconds:.0f} CPU seconds")


def _write_orders(folder: Path, events: int) -> None:
    orders, items = ctr.datasets.generate_orders(events, users=events // 16)
    orders.to_parquet(folder / "orders.parquet")
    items[["item_id", "category"]].to_parquet(folder / "items.parquet")


def memory(folder: Path, flags: list[object], events: int) -> None:
    """The whole command for one epoch, on generated orders with a user for every 16."""
    # In another process, since a child's peak starts from its parent's.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(_write_orders, folder, events).result()
    tables = [folder / "orders.parquet", "--join", folder / "items.parquet"]
    ran = keras_ctr("train", *tables, *KEYS, *flags, "--epochs", 1, "--out", folder / "run")
    print(f"{events:,} events: peak {ran.megabytes:,.0f} MB, {ran.cpu_seconds:.0f} CPU seconds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=["retail", "beauty", "memory"])
    parser.add_argument("--models", nargs="+", default=["din"])
    parser.add_argument("--events", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", type=Path, default=Path("build/recommending"))
    options, others = parser.parse_known_args()  # The others go to `train`, such as --ages.
    for part in options.parts:
        for model in options.models:
            (folder := options.folder / f"{part}-{model}-{options.seed}").mkdir(parents=True, exist_ok=True)
            print(f"\n== {part}, {model}", flush=True)
            flags = ["--model", model, "--seed", options.seed, *others]
            for events in options.events if part == "memory" else ():
                memory(folder, flags, events)
            if part != "memory":
                {"retail": retail, "beauty": beauty}[part](folder, flags)


if __name__ == "__main__":
    main()
