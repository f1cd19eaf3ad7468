"""Whether DRN plans ahead and explores, on generated traffic. Its defaults were chosen on seeds 100 to 111.

python -m benchmarks.drn_planning bait --seeds 12
python -m benchmarks.drn_planning new-items --seeds 5
python -m benchmarks.drn_planning news-oracles --seeds 5
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd

import keras_ctr as ctr
from benchmarks.drn_worlds import SLATE, BaitWorld, NewItemsWorld
from keras_ctr.agents import comparison

# By default an agent replays only when asked. All else is as a user gets it.
UPDATES = {"major_every": 200}
WORLDS = {"bait": BaitWorld, "new-items": NewItemsWorld}
# A policy of `keras-ctr simulate`, and what is changed in it. The first is what the others must beat.
POLICIES = {
    "bait": [("retrained", {}), ("paper", {}), ("paper", {"discount": 0.9}), ("drn", {})],
    "new-items": [("retrained", {}), ("drn", {"exploration": None}), ("paper", {}), ("drn", {})],
}


def play(world, name, seed, **changes):
    build = partial(ctr.models.DRN, world.schema, candidate_columns=world.candidate_columns)
    policy = comparison.make_policy(name, build, world.log, seed, {**UPDATES, **changes})
    return world.measure(ctr.agents.run_policy(policy, world, k=SLATE))


class NewsOracle:
    """Is told each article's chance of a click, and ranks by it after multiplying that of bait."""

    def __init__(self, news, bait_factor):
        self._news, self._bait_factor = news, bait_factor

    def recommend(self, state, candidates, k, *, user, time):
        articles = candidates["item_id"].to_numpy()
        worth = np.where(candidates["style"] == "bait", self._bait_factor, 1.0)
        visit = self._news._waiting
        scores = worth * [self._news._click_probabilities(visit, articles[[n]])[0] for n in range(len(worth))]
        chosen = np.argsort(-scores)[:k]
        return ctr.agents.Slate("", candidates.take(chosen))

    def observe(self, slate, clicks):
        """Has nothing to learn."""


def results(world, seed):
    if world == "news-oracles":
        runs = {}
        for name, factor in (("most clicked", 1.0), ("most clicked but bait", 0.0)):
            news = ctr.agents.NewsSimulator(users=200, seed=seed)
            runs[name] = ctr.agents.run_policy(NewsOracle(news, factor), news)["clicks"].sum() / 200
        return runs
    make = partial(WORLDS[world], seed)
    runs = {
        f"{name} {changes or ''}": play(make(), name, seed, **changes) for name, changes in POLICIES[world]
    }
    return {**runs, "optimum": make().optimum()}


def main(world, seeds):
    rows = []
    for seed in range(seeds):
        rows.append(results(world, seed))
        print(f"seed {seed}:", *(f"{value:.3f}" for value in rows[-1].values()), flush=True)
    runs = pd.DataFrame(rows)
    gains = runs.sub(runs.iloc[:, 0], axis=0)
    tables = {
        "clicks": runs,
        "gain": gains,
        "share of the last row's gain": gains.div(gains.iloc[:, -1], axis=0),
    }

    def with_interval(values):
        return f"{values.mean():.2f} ± {comparison.half_interval(values):.2f}"

    print(pd.DataFrame({title: table.apply(with_interval) for title, table in tables.items()}).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("world", choices=[*WORLDS, "news-oracles"])
    parser.add_argument("--seeds", type=int, default=5)
    main(**vars(parser.parse_args()))
