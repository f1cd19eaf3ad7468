"""trivago's impressions and behavior, and CatBoost on them. It imports no keras_ctr.

trees/bin/python -m benchmarks.trivago
"""

import time

import numpy as np
import pandas as pd

from benchmarks.commands import data_file

_RAW, _CATEGORIES = ["price", "position"], ["platform", "city", "device", "item_id"]


def load() -> tuple[dict[str, pd.DataFrame], pd.DataFrame]:
    """The three parts, split by when each session began, and the actions on items."""
    rows = pd.read_parquet(data_file("tables/trivago_impressions.parquet"))
    rows = rows.drop(columns=["user_id", "step", "current_filters"])
    actions = pd.read_parquet(data_file("tables/trivago_actions.parquet")).rename(
        columns={"reference": "item_id"}
    )
    actions = actions[actions["action_type"].str.contains("item")]
    began = rows.groupby("session_id")["timestamp"].transform("min")
    part = np.searchsorted(began.quantile([0.7, 0.8]), began, side="right")
    parts = {name: rows[part == number] for number, name in enumerate(("train", "valid", "test"))}
    return parts, actions[["session_id", "timestamp", "action_type", "item_id"]]


def made_by_hand(rows: pd.DataFrame, actions: pd.DataFrame) -> pd.DataFrame:
    """Ten features of each row's list and of its session's strictly earlier actions."""
    lists = rows.drop_duplicates("search_id")[["search_id", "session_id", "timestamp"]]
    seen = actions.merge(lists, on="session_id", suffixes=("_then", "")).query("timestamp_then < timestamp")
    seen = seen.assign(
        age=seen["timestamp"] - seen["timestamp_then"],
        steps=seen.groupby("search_id").cumcount(ascending=False),
    )
    of_item = seen.groupby(["search_id", "item_id"]).agg(
        count=("age", "size"), age=("age", "min"), steps=("steps", "min"), last_action=("action_type", "last")
    )
    of_session = seen.groupby("search_id").agg(events=("age", "size"), idle=("age", "min"))
    rows = rows.join(of_item, ["search_id", "item_id"]).join(of_session, "search_id")
    last = rows[rows["steps"] == 0].groupby("search_id")["position"].first()
    prices = rows.groupby("search_id")["price"]
    return rows.assign(
        last_action=rows["last_action"].fillna("none"),
        over_median=rows["price"] / prices.transform("median"),
        price_rank=prices.rank(),
        length=prices.transform("size"),
        distance=rows["position"] - rows["search_id"].map(last),
    )


def main() -> None:
    from catboost import CatBoostClassifier
    from sklearn.metrics import roc_auc_score

    raw, actions = load()
    richer = {name: made_by_hand(rows, actions) for name, rows in raw.items()}
    for title, parts in {"raw columns": raw, "ten features made by hand": richer}.items():
        added = [name for name in parts["train"] if name not in raw["train"]]
        columns, figures = [*_RAW, *_CATEGORIES, *added], []
        train, valid, test = ((rows[columns], rows["clicked"]) for rows in parts.values())
        for seed in range(3):
            started = time.process_time()
            model = CatBoostClassifier(
                cat_features=[name for name in columns if name in (*_CATEGORIES, "last_action")],
                early_stopping_rounds=50,
                random_seed=seed,
                thread_count=1,
                verbose=False,
                allow_writing_files=False,
            )
            scores = model.fit(*train, eval_set=valid).predict_proba(test[0])[:, 1]
            ranks = pd.Series(scores, test[1].index).groupby(parts["test"]["search_id"]).rank(ascending=False)
            mrr = (1 / ranks[test[1] == 1]).mean()
            figures.append([roc_auc_score(test[1], scores), mrr, time.process_time() - started])
        print("CatBoost, {}: AUC {:.4f}, MRR {:.4f}, {:.0f} CPU s".format(title, *np.mean(figures, axis=0)))


if __name__ == "__main__":
    main()
