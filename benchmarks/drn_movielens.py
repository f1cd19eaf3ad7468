"""Replays MovieLens ml-latest-small (GroupLens; Harper and Konstan, 2015) in time order.

python -m benchmarks.drn_movielens [--seeds 3]
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd

import keras_ctr as ctr
from keras_ctr.agents import comparison, metrics

POLICIES = ("random", "popularity", "trained-once", "retrained", "drn")
CANDIDATE_COLUMNS = ["item_id", "genres", "year"]
CANDIDATES, SLATE, OFFLINE_SHARE = 20, 5, 0.3
# The simulator's network and steps, with updates by count because the log spans 22 years. Nothing is tuned.
UPDATES = {"major_every": 12, "major_steps": 3}


def as_requests(ratings: pd.DataFrame) -> pd.DataFrame:
    """Each full run of 20 ratings by one user on one day is a request, at the time of its first."""
    ratings = ratings.sort_values(["timestamp", "item_id"], ignore_index=True)
    session = [ratings["user_id"], ratings["timestamp"] // 86_400]
    runs = ratings.groupby([*session, ratings.groupby(session).cumcount() // CANDIDATES])["timestamp"]
    # Some users rate dozens of films in one second; a millisecond keeps their requests apart.
    start = runs.transform("min") + ratings.groupby(session).cumcount() // CANDIDATES / 1000
    rows = ratings.assign(timestamp=start, clicked=(ratings["rating"] >= 4).astype(int))
    rows = rows[runs.transform("size") == CANDIDATES]
    # Shuffled, so that the order of rating cannot break ties.
    return rows[["user_id", "timestamp", "clicked", *CANDIDATE_COLUMNS]].sample(frac=1, random_state=0)


def main(seeds: int) -> None:
    rows = as_requests(ctr.datasets.load_movielens("latest-small"))
    is_offline = rows["timestamp"] <= np.quantile(rows["timestamp"], OFFLINE_SHARE, method="lower")
    log, live = rows[is_offline], rows[~is_offline]
    kinds = {
        "user_id": ctr.Categorical(hash_bins=10_000),
        "item_id": ctr.Categorical(hash_bins=100_000),
        "genres": ctr.MultiValued(),
        "year": ctr.Numeric(),
    }
    schema = ctr.Schema(kinds).adapt(log)
    build = partial(ctr.models.DRN, schema, candidate_columns=CANDIDATE_COLUMNS, **comparison.NEWS_NETWORK)
    traffic = ctr.agents.LogReplay(
        live, user="user_id", time="timestamp", label="clicked", candidate_columns=CANDIDATE_COLUMNS
    )
    print(f"{len(log) // CANDIDATES:,} requests offline, {len(live) // CANDIDATES:,} replayed", flush=True)
    runs = []
    for seed in range(seeds):
        for name in POLICIES:
            policy = comparison.make_policy(name, build, log, seed, UPDATES)
            requests = ctr.agents.run_policy(policy, traffic, k=SLATE, topic="genres")
            runs.append({"policy": name, "seed": seed, **metrics.summarize(requests)})
            print(f"seed {seed}, {name}: precision {runs[-1]['precision']:.4f}", flush=True)
    table = comparison.results_table(pd.DataFrame(runs).drop(columns=["ctr", "return_rate"]), "precision")
    print(table.drop(columns="over_step_below").to_string(index=False))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3)
    main(parser.parse_args().seeds)
