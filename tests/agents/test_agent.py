from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import keras
import numpy as np
import pandas as pd
import pytest

import keras_ctr as ctr
from keras_ctr.agents import DRNAgent, Slate, checkpoint


@pytest.fixture(scope="module")
def greedy(shop):
    return shop.agent(exploration=None)


@pytest.fixture(scope="module")
def exploring(shop):
    return shop.agent()


def snapshot(agent):
    record, arrays = checkpoint.store_memory(agent._memory)
    counters = agent._rng.bit_generator.state, agent._slates_made, agent._duels.explorer, agent._learner.steps
    weights = [array.tobytes() for array in (*agent.network.get_weights(), *arrays.values())]
    return repr((record, counters, agent._duels.leads, agent._minor, agent._major)), weights


@pytest.mark.parametrize(("n", "rows"), [(0, 1), (1, 2), (4, 6), (8, 37)])
def test_without_exploration_the_slate_is_the_networks_best(shop, greedy, n, rows):
    candidates = shop.candidates(n, rows)
    best = np.argsort(-shop.q_values(greedy.network, shop.state(n), candidates), kind="stable")[:3]
    pd.testing.assert_frame_equal(shop.ask(greedy, n, rows=rows).items, candidates.iloc[best])


def test_candidates_and_states_may_come_in_other_forms(shop, greedy, tmp_path):
    state, candidates = shop.state(3), shop.candidates(3)
    expected = shop.ask(greedy, 3).items["title"].tolist()
    candidates.assign(sellers=candidates["sellers"].str.join("|")).to_csv(tmp_path / "items.csv", index=False)
    for other_state, other in [
        (pd.Series(state), candidates.to_dict("list")),
        ({"USER": "3.0", "seen": "0|1|2", "hour": "3", "unused": 1}, tmp_path / "items.csv"),
        ({**state, "seen": np.arange(3)}, candidates.set_axis([0] * 6).rename(columns=str.upper)),
    ]:
        items = greedy.recommend(other_state, other, 3, user="u", time=0).items
        assert items.rename(columns=str.lower)["title"].tolist() == expected


def test_new_and_missing_values_are_served_and_learned_from(shop, exploring):
    state = {"user": "never seen", "seen": None, "hour": float("nan")}
    new = {"item": [10**30, -1], "tags": [None, "q"], "price": [np.inf, 1e30], "sellers": [[], None]}
    slate = exploring.recommend(state, new, user=10**30, time=0)
    assert sorted(slate.items["item"]) == [-1, 10**30]
    assert exploring.observe(slate, [True, False])
    assert np.isfinite(exploring.replay(steps=3))


def test_feedback_comes_late_out_of_order_twice_or_never(shop):
    agent = shop.agent(exploration="epsilon_greedy", memory_size=4)
    assert agent.replay() is None
    forgotten, never, *slates = (shop.ask(agent, n) for n in range(5))
    assert agent.observe(Slate.from_json(slates[2].to_json()), np.array([0.0, 1.0, 0.0]))
    assert agent.observe(slates[0].id, pd.Series([1, 0, 0], index=[9, 8, 7]))
    before = snapshot(agent)
    assert not agent.observe(slates[2], [1, 1, 1])
    with pytest.raises(ValueError, match="older than the latest 4 slates"):
        agent.observe(forgotten, [0, 0, 0])
    assert snapshot(agent) == before
    assert [request.clicks.tolist() for request in agent._memory.replay] == [[0, 1, 0], [1, 0, 0]]
    assert agent._memory.slates[never.id].clicks is None


def test_one_user_has_many_spellings(shop, greedy):
    for time, user in enumerate([7007, "7007", 7007.0, np.int64(7007), "07007"]):
        greedy.recommend(shop.state(0), shop.candidates(0), user=user, time=time)
    assert [user for user in greedy._memory.latest if "7007" in user] == ["7007", "07007"]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"candidates": pd.DataFrame({"item": []})}, ValueError, "no candidates"),
        ({"candidates": []}, ValueError, "no candidates"),
        ({"candidates": {"item": [1], "tags": ["a"], "sellers": ["x"]}}, ValueError, "'price' is missing"),
        ({"candidates": {"item": [1], "tags": [""], "sellers": [""], "price": ["low"]}}, ValueError, "'low'"),
        ({"candidates": {"item": np.arange(100_001)}}, ValueError, "limit is 100,000"),
        ({"state": {"user": 1, "hour": 2}}, ValueError, "'seen' is missing from the state"),
        ({"state": {"user": [1, 2], "seen": [], "hour": 2}}, ValueError, "'user' is categorical"),
        ({"state": None}, TypeError, "state must be a dict"),
        ({"k": 0}, ValueError, "k=.*whole number"),
        ({"k": 2.5}, ValueError, "k=.*whole number"),
        ({"user": None}, ValueError, "user must be one id"),
        ({"user": float("nan")}, ValueError, "user must be one id"),
        ({"user": ["a"]}, ValueError, "user must be one id"),
        ({"time": float("nan")}, ValueError, "seconds"),
        ({"time": "noon"}, ValueError, "seconds"),
        ({"time": 1.8e12}, ValueError, "milliseconds"),
    ],
)
def test_a_bad_request_changes_nothing(shop, exploring, change, error, message):
    before = snapshot(exploring)
    request = {"state": shop.state(1), "candidates": shop.candidates(1), "k": 3, "user": 1, "time": 0}
    with pytest.raises(error, match=message):
        exploring.recommend(**{**request, **change})
    assert snapshot(exploring) == before


@pytest.mark.parametrize(
    "clicks",
    [[1, 0], [1, 0, 0, 0], [], [2, 0, 0], [0.5, 0, 0], [np.nan, 0, 0], "100", None, 1, [[1, 0, 0]], {0, 1}],
)
def test_bad_feedback_changes_nothing_and_can_be_corrected(shop, exploring, clicks):
    slate = shop.ask(exploring, 2)
    before = snapshot(exploring)
    with pytest.raises(ValueError, match="0 or 1 for each"):
        exploring.observe(slate, clicks)
    assert snapshot(exploring) == before
    assert exploring.observe(slate, [1, 0, 0])


def test_a_twins_slate_with_the_same_number_is_unknown(shop):
    agent, twin = shop.agent(exploration=None, discount=0), shop.agent(exploration=None, discount=0)
    shop.ask(agent, 0)
    before = snapshot(agent)
    with pytest.raises(ValueError, match="is unknown"):
        agent.observe(shop.ask(twin, 1), [0, 0, 0])
    assert snapshot(agent) == before


@pytest.mark.parametrize(
    ("every", "expected"),
    [(3, [0, 0, 1, 1, 1, 2, 2]), (timedelta(minutes=2), [0, 0, 1, 1, 2, 2, 3]), (None, [0] * 7)],
)
def test_updates_follow_their_schedule(shop, every, expected):
    agent = shop.agent(minor_every=every, major_every=every, major_steps=2, discount=0, exploration=None)
    for n, updates in enumerate(expected):
        agent.observe(shop.ask(agent, n), [0, 1, 0])
        assert (agent._duels.explorer, agent._learner.steps) == (updates, 2 * updates)


@pytest.mark.parametrize(
    "options",
    [
        {"discount": 1},
        {"discount": -0.1},
        {"epsilon": float("nan")},
        {"exploration": "ucb"},
        {"step_rule": None},
        {"major_every": 3600.0},
        {"minor_every": timedelta(0)},
        {"memory_size": 0},
        {"seed": -1},
        {"optimism": -1},
        {"retention_weight": 2},
    ],
)
def test_a_bad_option_is_named(greedy, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        DRNAgent(greedy.network, **options)


def test_a_click_model_learns_by_cross_entropy(shop):
    keras.utils.set_random_seed(0)
    model, columns = ctr.models.FM(shop.schema, embedding_dim=2), ["item", "tags", "price", "sellers"]
    with pytest.raises(ValueError, match="sigmoid"):
        DRNAgent(model, candidate_columns=columns)
    with pytest.raises(ValueError, match="Pass candidate_columns"):
        DRNAgent(model, discount=0, activeness_weight=0)
    agent = DRNAgent(model, candidate_columns=columns, discount=0, activeness_weight=0, seed=0)
    slate = shop.ask(agent, 2)
    agent.observe(slate, [0, 0, 0])
    chances = shop.q_values(model, shop.state(2), slate.items)
    assert agent.replay(steps=1) == pytest.approx(-np.log(1 - chances).mean(), rel=1e-5)


def test_threads_lose_no_request(shop):
    agent = shop.agent(major_every=10, major_steps=1, discount=0)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda n: agent.observe(shop.ask(agent, n), [1, 0, 0]), range(40)))
    assert (len(agent._memory.slates), len(agent._memory.replay), agent._learner.steps) == (40, 40, 4)


@pytest.mark.filterwarnings("ignore:This log cannot tell")
def test_a_slate_records_the_chances_that_off_policy_asks_the_agent_for(shop):
    agent = shop.agent(exploration="epsilon_greedy", epsilon=0.3, optimism=0, discount=0)
    slates = [shop.ask(agent, n, k=2) for n in range(12)]
    for n, slate in enumerate(slates):
        best = shop.q_values(agent.network, shop.state(n), shop.candidates(n)).argmax()
        is_best = slate.items.index[0] == shop.candidates(n).index[best]
        assert slate.probabilities[0] == pytest.approx(0.05 + 0.7 * is_best)
    log = pd.concat(
        s.items.assign(**{c: [v] * 2 for c, v in shop.state(n).items()}, n=n, slot=[1, 2], p=s.probabilities)
        for n, s in enumerate(slates)
    )
    offers = pd.concat(shop.candidates(n).assign(n=n) for n in range(12))
    options = {"candidates": offers, "action": "item", "position": "slot", "request": "n"}
    before = snapshot(agent)
    table = ctr.evaluation.off_policy(log, reward="slot", propensity="p", target=agent, **options)
    np.testing.assert_allclose(table[["value", "mean_weight", "max_weight"]], [[1.5, 1, 1]] * 2, rtol=0.15)
    assert snapshot(agent) == before
