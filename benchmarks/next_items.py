"""Real logs, split into a past and what each user took next. The peers' environments import it."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.commands import data_file


class Split(NamedTuple):
    """`unlearned` events join the histories, but not the training. `repeats` allows own items."""

    past: pd.DataFrame
    later: pd.DataFrame
    items: pd.DataFrame | None = None
    unlearned: pd.DataFrame | None = None
    label: str | None = None
    repeats: bool = False


def beauty(titles: bool = True, published: bool = False) -> Split:
    """Each user's last review is the test. The papers also keep the one before it out of training."""
    events = pd.read_parquet(data_file("tables/amazon_beauty_events.parquet"))
    items = pd.read_parquet(data_file("tables/amazon_beauty_items.parquet"))
    # The ids rise along each user's events, and so would give the next item away.
    shuffled = np.random.default_rng(0).permutation(items["item_id"].max() + 1)
    events["item_id"], items["item_id"] = shuffled[events["item_id"]], shuffled[items["item_id"]]
    events["timestamp"] += events.pop("order")
    later = events.groupby("user_id")["timestamp"].rank(ascending=False)
    unlearned = events[later == 2] if published else None
    return Split(events[later > 1 + published], events[later == 1], items if titles else None, unlearned)


def baskets(file: str, columns: tuple[str, str, str], cut: str) -> Split:
    """Trains on the lines before a day."""
    lines = pd.read_parquet(data_file(f"tables/{file}.parquet"))
    lines = lines.rename(columns=dict(zip(columns, ("user_id", "item_id", "timestamp"), strict=True)))
    return Split(lines[lines["timestamp"] < cut], lines[lines["timestamp"] >= cut], repeats=True)


def films() -> tuple[pd.DataFrame, ...]:
    names = {"userId": "user_id", "movieId": "item_id"}
    files = (data_file(f"ml-latest-small/{name}.csv") for name in ("ratings", "movies"))
    return tuple(pd.read_csv(file).rename(columns=names) for file in files)


def movielens(liked: bool = False) -> Split:
    """Each user's last film is the test, or with a label the last that they gave four stars or more."""
    ratings, items = films()
    chosen = ratings["timestamp"].where(ratings["rating"] >= (4 if liked else 0))
    last = chosen.groupby(ratings["user_id"]).transform("max")
    ratings = ratings if liked else ratings.drop(columns="rating")
    past, later = ratings[~(ratings["timestamp"] >= last)], ratings[chosen == last]
    return Split(past, later, items, label="rating>=4" if liked else None)


def movielens_by_time() -> Split:
    """The latest fifth of the ratings is the test, and all of a user's films in it count as one basket."""
    ratings, items = films()
    ratings, cut = ratings.drop(columns="rating"), int(ratings["timestamp"].quantile(0.8))
    return Split(
        ratings[ratings["timestamp"] < cut], ratings[ratings["timestamp"] >= cut].assign(timestamp=cut), items
    )


SPLITS = {
    "beauty": beauty,
    "beauty-ids": partial(beauty, titles=False),
    "beauty-published": partial(beauty, published=True),
    "beauty-ids-published": partial(beauty, titles=False, published=True),
    "retail": partial(baskets, "online_retail", ("CustomerID", "StockCode", "InvoiceDate"), "2011-11-01"),
    "tafeng": partial(baskets, "ta_feng", ("CUSTOMER_ID", "PRODUCT_ID", "TRANSACTION_DT"), "2001-02-15"),
    "movielens": movielens,
    "movielens-liked": partial(movielens, liked=True),
    "movielens-time": movielens_by_time,
}
