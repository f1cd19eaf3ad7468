"""The tasks on real data. Each returns `(adapted schema, train, valid, test)`, labelled `clicked`."""

import numpy as np
import pandas as pd

import keras_ctr as ctr

Task = tuple[ctr.Schema, pd.DataFrame, pd.DataFrame, pd.DataFrame]


def frappe() -> Task:
    """Frappe's given split and ten fields."""
    train, valid, test = ctr.datasets.load_frappe()
    schema = ctr.Schema({name: ctr.Categorical() for name in train if name != "clicked"})
    return schema.adapt(train), train, valid, test


def movielens() -> Task:
    """MovieLens-1M after the AutoInt paper: no ids, ratings of 3 dropped, a random 80/10/10 split."""
    ratings = ctr.datasets.load_movielens("1m").query("rating != 3")
    year = ratings["year"]
    rows = ratings.assign(
        clicked=(ratings["rating"] > 3).astype(int), year=year.where(year >= 1970, year // 10 * 10)
    )
    columns = {name: ctr.Categorical() for name in ("gender", "age", "occupation", "zip_code", "year")}
    schema = ctr.Schema({**columns, "genres": ctr.MultiValued()})
    order = np.random.default_rng(0).permutation(len(rows))
    parts = np.split(order, [len(rows) * 8 // 10, len(rows) * 9 // 10])
    train, valid, test = (rows[[*schema, "clicked"]].take(part) for part in parts)
    return schema.adapt(train), train, valid, test


def beauty() -> Task:
    """Amazon Beauty: the last two events of each user held out, one uniform negative a positive.

    `user_id` stays in the tables for GAUC, but is no feature.
    """
    histories = {"item_history": "item_id", "category_history": "category"}
    events = ctr.datasets.load_amazon_beauty()
    rows = ctr.data.add_history(events, user="user_id", time="timestamp", columns=histories)
    # First events are dropped only after the draw, so that their items are never negatives.
    rows = ctr.data.sample_negatives(rows, user="user_id", item="item_id", item_columns=["category"], seed=0)
    train, valid, test = ctr.data.split_last(rows[rows["timestamp"] > 0], user="user_id", time="timestamp")
    schema = ctr.Schema(
        {
            **{column: ctr.Categorical() for column in histories.values()},
            **{name: ctr.History(of=column) for name, column in histories.items()},
        }
    )
    return schema.adapt(train), train, valid, test
