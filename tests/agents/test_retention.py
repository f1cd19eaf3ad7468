import keras
import numpy as np
import pandas as pd
import pytest

import keras_ctr as ctr
from benchmarks.drn_planning import play
from benchmarks.drn_worlds import BaitWorld
from keras_ctr.agents import DRNAgent, memory, offline
from keras_ctr.agents.layout import Layout
from keras_ctr.agents.retention import Retention

COLUMNS = {"user": "user", "time": "at", "label": "clicked"}
SCHEMA = ctr.Schema({name: ctr.Categorical(hash_bins=5000) for name in ("user", "group", "item")})
LAYOUT = Layout(SCHEMA, ["item"])


def generated_log(stay, users, liked=lambda rng, group: rng.integers(4)):
    """One item a request, clicked half the time. A user comes back with chance `stay(group, item)`."""
    rng, rows = np.random.default_rng(0), []
    for user in range(users):
        for visit in range(100):
            rows.append((user, user % 2, item := liked(rng, user % 2), user + visit, rng.integers(2)))
            if rng.random() > stay(user % 2, item):
                break
    return pd.DataFrame(rows, columns=["user", "group", "item", "at", "clicked"])


def fitted(log):
    requests, retention = offline.read_log(log, LAYOUT, **COLUMNS), Retention(LAYOUT, discount=0.4)
    requests.watched.extend(requests.replay)
    retention.update(requests)
    return retention, requests


def test_an_item_is_charged_the_later_clicks_of_the_users_who_mind_it():
    retention, requests = fitted(generated_log(lambda group, item: 0.4 if group and item == 3 else 0.8, 1200))
    # The groups stay 0.8 and 0.7, so they make 5 and 10 / 3 requests, and 0.76 of all requests have a next.
    assert retention.worth == pytest.approx(0.5 / 0.24 - 0.4 * 0.5 / (1 - 0.4 * 0.76), rel=0.1)
    rewards = {(r.state[0, 1], r.shown[0, 0]): r for r in requests.replay}
    codes = ctr.data.encode({"user": [0] * 4, "group": [0, 0, 1, 1], "item": [0, 3, 0, 3]}, SCHEMA)
    pairs = zip(*(codes[SCHEMA.input_name(name)] for name in ("group", "item")), strict=True)
    changes = np.diff([retention.rewards(rewards[pair]).item() for pair in pairs])[::2] / retention.worth
    np.testing.assert_allclose(changes, [0, -0.4], atol=0.08)


def test_an_item_is_not_blamed_for_the_users_who_are_shown_it():
    log = generated_log(
        lambda group, item: 0.4 if group else 0.8, 600, lambda rng, group: rng.integers(3) + group
    )
    retention, requests = fitted(log)
    assert len(retention.outcomes) > 1000
    assert retention.rewards(requests.replay[0]) == 0


def test_the_departure_after_a_rare_item_is_no_evidence():
    log = generated_log(lambda group, item: 0.97, 40, lambda rng, group: rng.integers(3))
    last_visits = log.groupby("user").tail(1)
    log.loc[last_visits["at"].idxmin(), "item"] = 3
    retention, _ = fitted(log)
    assert retention.worth > 0
    assert not retention.pull


def test_a_request_waits_for_its_outcome_even_in_heavy_traffic(monkeypatch):
    monkeypatch.setattr(memory, "MOST_WATCHED", 2)
    traffic, retention = memory.Memory(1, 10), Retention(LAYOUT, 0.4)
    for user, time in [
        ("back", 0),
        ("gone", 1),
        ("passed over", 2),
        ("back", 10),
        ("late", 29),
        ("later", 31),
    ]:
        assert not retention.outcomes
        rows = np.zeros((1, 3), np.int32)
        traffic.add(request := memory.Request(user, time, rows, rows, rows, rows, np.ones(1, np.int8)))
        traffic.watch(request)
        retention.update(traffic)
    assert [outcome[0, 0] for outcome in retention.outcomes] == [1, 0]


@pytest.mark.slow
def test_it_learns_online_what_drives_users_away_and_remembers_after_a_restart(tmp_path):
    keras.utils.set_random_seed(0)
    network = ctr.models.DRN(SCHEMA, candidate_columns=["item"], embedding_dim=4, hidden_units=(8,))
    agent = DRNAgent(network, seed=0)
    log = generated_log(lambda group, item: 0.2 if item == 3 else 0.8, 200).sort_values("at")
    for user, group, item, time, clicked in log.itertuples(index=False):
        state = {"user": user, "group": group}
        agent.observe(agent.recommend(state, {"item": [item]}, user=user, time=time), [clicked or item == 3])
    agent.replay(200)
    assert ctr.predict(network, {"user": ["new"] * 4, "group": [0] * 4, "item": range(4)}).argmin() == 3
    agent.save(tmp_path / "agent")
    loaded = DRNAgent.load(tmp_path / "agent")
    assert loaded.replay(3) == agent.replay(3)
    for twin in (agent, loaded):
        twin._retention._fit()
    assert loaded.replay(3) == agent.replay(3)


@pytest.mark.slow
def test_the_defaults_close_half_the_gap_to_the_optimum_where_bait_drives_readers_away():
    world = BaitWorld(seed=0)
    most_clicked = np.argsort(-world.chances)[:, :3]
    greedy = np.mean([world.lifetime_clicks(group, slate) for group, slate in enumerate(most_clicked)])
    assert play(world, "drn", 0) > (greedy + world.optimum()) / 2


@pytest.mark.parametrize(("max_users", "is_measured"), [(20, False), (60, False), (1000, True)])
def test_users_who_are_forgotten_too_soon_are_no_departures(max_users, is_measured):
    """A hundred users come at random and none leaves. Waits are geometric, so 95% are within three means."""
    traffic, retention = memory.Memory(10, max_users), Retention(LAYOUT, 0.4)
    for time, user in enumerate(np.random.default_rng(0).integers(100, size=3000)):
        state, shown = np.zeros((1, 2), np.int32), np.zeros((1, 1), np.int32)
        request = memory.Request(str(user), time, state, shown, state, shown, np.ones(1, np.int8))
        traffic.add(request)
        if time > 1000:
            traffic.watch(request)
        retention.update(traffic)
    returned = [outcome[0, 0] for outcome in retention.outcomes]
    if is_measured:
        assert np.mean(returned) == pytest.approx(1 - np.exp(-3), abs=0.02)
    else:
        assert returned == []
