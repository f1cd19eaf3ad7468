import keras
import numpy as np
import pandas as pd
import pytest

import keras_ctr as ctr
from keras_ctr.agents.learner import TARGET_EVERY


def test_targets_are_double_dqn(shop):
    agent = shop.agent(exploration=None)
    online, target = agent.network, agent._learner.target.network
    rng = np.random.default_rng(0)
    for network in (online, target):
        network.set_weights([rng.normal(0, 0.5, w.shape) for w in network.get_weights()])

    returns = agent.recommend(shop.state(1), shop.candidates(1), 3, user="a", time=0)
    leaves = agent.recommend(shop.state(2), shop.candidates(2), 2, user="b", time=-400_000)
    agent.recommend(shop.state(8), shop.candidates(8, 50), 1, user="a", time=86_400)
    agent.observe(leaves, [0, 1])
    agent.observe(returns, [1, 0, 0])

    picks, values = (shop.q_values(net, shop.state(8), shop.candidates(8, 50)) for net in (online, target))
    assert picks.argmax() != values.argmax()  # or plain DQN would pass too
    future = 0.05 * (0.5 * np.exp(-1.2e-5 * 86_400) + 0.32) + 0.4 * values[picks.argmax()]
    expected = np.array([0, 1, 1 + future, future, future])
    batch = [agent._memory.transition(request, 0.05) for request in agent._memory.replay]
    np.testing.assert_allclose(agent._learner.targets(batch), expected, rtol=1e-5)

    q = [shop.q_values(online, shop.state(n), slate.items) for n, slate in ((2, leaves), (1, returns))]
    assert agent._learner.train(batch) == pytest.approx(
        np.mean((np.concatenate(q) - expected) ** 2), rel=1e-4
    )


def test_the_target_network_lags_and_unread_rows_stay(shop):
    agent = shop.agent(exploration=None)
    first, target = agent.network.get_weights(), agent._learner.target.network
    agent.observe(shop.ask(agent, 0, k=1), [1])
    agent.replay(TARGET_EVERY - 1)
    np.testing.assert_equal(target.get_weights(), first)
    agent.replay(1)
    np.testing.assert_equal(target.get_weights(), agent.network.get_weights())
    moved = (agent.network.get_weights()[0] != first[0]).any(axis=1)
    assert 0 < moved.sum() <= 8  # a user, an hour, an item, a price, a tag and up to three sellers


def test_penalties_reach_the_gradient(shop):
    agent = shop.agent(shop.network(embedding_l2=1.0), exploration=None, discount=0)
    before = agent.network.get_weights()[0]
    agent.observe(shop.ask(agent, 0), [0, 0, 0])
    agent.replay(3)
    assert np.square(agent.network.get_weights()[0]).sum() < 0.6 * np.square(before).sum()


# Bait is always clicked but leaves the reader tired, and a tired reader clicks nothing at the next visit.
# A story is clicked 70% of the time. With discount 0.8, V(fresh) = 0.7 / 0.2 = 3.5, V(tired) = 0.8 * 3.5,
# and bait is worth 1 + 0.8 * 2.8 = 3.24.
ITEMS = pd.DataFrame({"item": ["bait", "story"]})


def react(mood, item, rng):
    if mood == "tired":
        return 0, "fresh"
    return (1, "tired") if item == "bait" else (int(rng.random() < 0.7), "fresh")


def mood_agent(**options):
    keras.utils.set_random_seed(0)
    schema = ctr.Schema({"mood": ctr.Categorical(), "item": ctr.Categorical()})
    schema = schema.adapt({"mood": ["fresh", "tired"], "item": ITEMS["item"]})
    network = ctr.models.DRN(schema, candidate_columns=["item"], embedding_dim=4, hidden_units=(16,))
    return ctr.agents.DRNAgent(network, activeness_weight=0, seed=0, **options)


def fresh_values(agent):
    return ctr.predict(agent.network, ITEMS.assign(mood="fresh"))


# This log offers one random item a request, so that item is the best of the next request's candidates:
# V(fresh) = (1 + 0.64 V) / 2 + (0.7 + 0.8 V) / 2 = 3.036.
@pytest.mark.parametrize(
    ("discount", "expected"), [(0, [1, 0.7]), pytest.param(0.8, [2.943, 3.129], marks=pytest.mark.slow)]
)
def test_from_a_log_it_finds_the_best_policy_where_greed_is_wrong(discount, expected):
    rng, mood, rows = np.random.default_rng(0), "fresh", []
    for time in range(3000):
        item = ITEMS["item"][rng.integers(2)]
        clicked, next_mood = react(mood, item, rng)
        rows.append(("reader", time, mood, item, clicked))
        mood = next_mood
    log = pd.DataFrame(rows, columns=["user", "time", "mood", "item", "clicked"])
    agent = mood_agent(discount=discount, batch_size=64)
    history = agent.fit(log, user="user", time="time", label="clicked")
    assert len(history["loss"]) < 50
    np.testing.assert_allclose(fresh_values(agent), expected, rtol=0.1)
    assert fresh_values(agent).argmax() == np.argmax(expected)


@pytest.mark.slow
def test_online_it_finds_the_best_policy_where_greed_is_wrong():
    agent = mood_agent(discount=0.8, major_every=10, major_steps=10)
    rng, mood, chosen = np.random.default_rng(0), "fresh", []
    for time in range(1200):
        slate = agent.recommend({"mood": mood}, ITEMS, 1, user="reader", time=time)
        chosen += [slate.items["item"].item()] * (mood == "fresh")
        clicked, mood = react(mood, slate.items["item"].item(), rng)
        agent.observe(slate, [clicked])
    np.testing.assert_allclose(fresh_values(agent), [3.24, 3.5], atol=0.3)
    assert fresh_values(agent).argmax() == 1
    assert chosen[-200:].count("story") > 150  # interleaving shows the second best once in nine
