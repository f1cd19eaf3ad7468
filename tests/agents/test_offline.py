import numpy as np
import pandas as pd
import pytest

from keras_ctr.agents import offline

COLUMNS = {"user": "user", "time": "at", "label": "clicked"}


@pytest.fixture(scope="module")
def agent(shop):
    return shop.agent()


def test_rows_that_share_a_user_and_a_time_are_one_request(shop, agent):
    log = shop.log.head(5).assign(user=["a", "b", "a", "a", "b"], at=[86_400, 0, 0, 86_400, 0])
    memory = offline.read_log(log.assign(clicked=[1, 1, 0, 0, 1]), agent._layout, **COLUMNS)
    assert [(r.user, r.time, r.clicks.tolist()) for r in memory.replay] == [
        ("a", 0, [0]),
        ("b", 0, [1, 1]),
        ("a", 86_400, [1, 0]),
    ]
    first, only, last = (memory.transition(request, 1.0) for request in memory.replay)
    np.testing.assert_array_equal(first.successor[1], last.shown)
    assert first.rewards == pytest.approx([0.4973], abs=1e-4)
    assert only.successor is last.successor is None


def test_a_saved_log_with_dates_reads_like_the_frame(shop, agent, tmp_path):
    saved = shop.log.assign(
        at=pd.to_datetime(shop.log["at"], unit="s"),
        seen=shop.log["seen"].map(lambda items: "|".join(map(str, items))),
        sellers=shop.log["sellers"].str.join("|"),
    )
    saved.sort_values("at", ascending=False, kind="stable").to_csv(tmp_path / "log.csv", index=False)
    logs = [
        offline.read_log(log, agent._layout, **COLUMNS).replay for log in (shop.log, tmp_path / "log.csv")
    ]
    np.testing.assert_equal(*([(r.user, r.time, r.state, r.shown, r.clicks) for r in log] for log in logs))


def test_fit_learns_stops_and_hands_its_users_to_the_online_loop(shop):
    agent = shop.agent(exploration=None, memory_size=10, max_users=5, learning_rate=0.01)
    history = agent.fit(shop.log, **COLUMNS)
    assert offline.PATIENCE < len(history["val_loss"]) < offline.MOST_ROUNDS
    assert [request.time for request in agent._memory.replay] == list(range(1200, 1800, 60))
    assert list(agent._memory.latest) == ["4", "5", "6", "0", "1"]

    last = agent._memory.latest["1"]
    assert shop.clicks(shop.ask(agent, 1, k=4, rows=12)) == [1, 1, 1, 1]
    assert last.returned
    assert len(agent.fit(shop.log.head(1), **COLUMNS, epochs=3)["loss"]) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda log: log.drop(columns="price"), "'price' is missing"),
        (lambda log: log.assign(clicked=5), "Labels must be"),
        (lambda log: log.assign(user=log["user"].where(log.index != 7)), "empty in row 7"),
        (lambda log: log.assign(at=np.nan), "Give every row a time"),
        (lambda log: log.head(0), "no rows"),
    ],
)
def test_a_bad_log_changes_nothing(shop, agent, change, message):
    with pytest.raises(ValueError, match=message):
        agent.fit(change(shop.log), **COLUMNS)
    assert (agent._learner.steps, agent._memory.replay) == (0, [])


def test_a_label_in_the_schema_and_an_outsize_log_are_refused(shop, agent, monkeypatch):
    with pytest.raises(ValueError, match="also an input"):
        agent.fit(shop.log, user="user", time="at", label="price")
    monkeypatch.setattr(offline, "MAX_LOG_ROWS", 100)
    with pytest.raises(ValueError, match="up to 100 rows"):
        agent.fit(shop.log, **COLUMNS)
