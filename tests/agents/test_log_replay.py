import numpy as np
import pandas as pd
import pytest

from keras_ctr.agents import LogReplay, run_policy
from keras_ctr.agents.comparison import PopularityPolicy

LOG = pd.DataFrame(
    {
        "user": [2, 2, 2, 1, 1],
        "at": [90, 90, 90, 30, 30],
        "device": ["tv", "tv", "tv", "pc", "pc"],
        "item": ["a", "b", "c", "a", "b"],
        "Clicked": [0, 1, 0, 0, 1],
    },
    index=[7] * 5,
)


def replay(columns=("item",)):
    return LogReplay(LOG, user="user", time="at", label="clicked", candidate_columns=columns)


def test_visits_come_in_time_order_without_their_labels():
    first, second = replay().visits()
    assert first.state == {"user": 1, "at": 30, "device": "pc"}
    assert second.candidates.to_dict("list") == {"item": ["a", "b", "c"]}
    with pytest.raises(ValueError, match="distinct rows of the visit's candidates"):
        replay().respond(first, second.candidates.head(1))
    with pytest.raises(ValueError, match="where a policy would see it"):
        replay(["item", "Clicked"])


def test_a_policy_learns_from_the_chosen_rows_only():
    policy = PopularityPolicy(pd.DataFrame({"item": ["z", "z"], "clicked": [0, 1]}), "item", "clicked")
    requests = run_policy(policy, replay(), k=1, precision_at=1)
    # A tie goes to "a", which fails, so that "b" is tried next.
    assert requests[["user", "time", "clicks"]].to_numpy().tolist() == [["1", 30, 0], ["2", 90, 1]]
    np.testing.assert_array_equal(requests["ndcg"], [np.nan, 1])
