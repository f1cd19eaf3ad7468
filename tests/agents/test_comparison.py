from functools import partial

import pandas as pd
import pytest

import keras_ctr as ctr
from keras_ctr.agents import NewsSimulator, comparison, run_policy


def test_gains_are_paired_by_seed():
    runs = pd.DataFrame(
        {
            "policy": ["trained-once"] * 3 + ["retrained"] * 3,
            "seed": [0, 1, 2, 2, 1, 0],
            "clicks_per_user": [10, 20, 30, 33, 22, 11],
        }
    )
    # Student's t for two degrees of freedom is 4.303, and 4.303 / sqrt(3) = 2.484.
    assert comparison.results_table(runs).to_numpy().tolist() == [
        ["trained-once", "20.00 ± 24.84", "", ""],
        ["retrained", "22.00 ± 27.33", "+2.00 ± 2.48", "+2.00 ± 2.48"],
    ]
    assert comparison.results_table(runs.head(1))["clicks_per_user"].item() == "10.00"


@pytest.mark.slow
def test_drn_earns_more_clicks_than_a_model_trained_once():
    clicks = {}
    for name in ("random", "trained-once", "drn"):
        news = NewsSimulator(users=120, days=8, seed=7)
        build = partial(
            ctr.models.DRN, news.schema, candidate_columns=news.candidate_columns, **comparison.NEWS_NETWORK
        )
        policy = comparison.make_policy(name, build, news.log, 7, comparison.NEWS_UPDATES)
        clicks[name] = run_policy(policy, news)["clicks"].sum()
    assert clicks["random"] < clicks["trained-once"] < clicks["drn"] / 1.1
