import numpy as np
import pytest


def explorer_of(agent, weights, explorer, alpha=0.1):
    """W + alpha U W for every weight but the table, which comes first."""
    table, *dense = weights
    parts = np.split(agent._duels.noise(explorer), np.cumsum([w.size for w in dense])[:-1])
    return [table, *(w + alpha * part.reshape(w.shape) * w for w, part in zip(dense, parts, strict=True))]


def teams(agent, slate):
    return agent._memory.slates[slate.id].from_explorer


def assert_weights(agent, expected):
    for actual, wanted in zip(agent.network.get_weights(), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-6, atol=1e-8)


def test_the_explorer_is_the_network_with_perturbed_dense_weights(shop):
    agent, reference = shop.agent(discount=0), shop.network()
    weights = agent.network.get_weights()
    request = agent._memory.slates[(slate := shop.ask(agent, 4, k=6)).id]
    scores = agent._duels.scores(request.state, request.shown)
    for actual, expected in zip(scores, (weights, explorer_of(agent, weights, 0)), strict=True):
        reference.set_weights(expected)
        np.testing.assert_allclose(actual, shop.q_values(reference, shop.state(4), slate.items), atol=1e-7)
    assert np.abs(scores[0] - scores[1]).max() > 1e-5
    assert_weights(agent, weights)

    noise = np.concatenate([agent._duels.noise(explorer) for explorer in range(20)])
    np.testing.assert_allclose(np.quantile(noise, [0, 0.25, 0.5, 0.75, 1]), [-1, -0.5, 0, 0.5, 1], atol=0.04)


@pytest.mark.parametrize("rule", ["toward", "printed"])
def test_only_a_win_moves_the_weights(shop, rule):
    agent = shop.agent(step_rule=rule, discount=0)
    before = agent.network.get_weights()
    lost, tied, won = (shop.ask(agent, n, k=6) for n in range(3))
    agent.observe(lost, ~teams(agent, lost))
    agent.observe(tied, [0] * 6)
    assert_weights(agent, before)

    # By now another explorer is on trial, but the step is toward the one that made the slate.
    agent.observe(won, teams(agent, won))
    (_, *explorer), (table, *dense) = explorer_of(agent, before, 0), before
    steps = [0.05 * (e if rule == "printed" else e - w) for w, e in zip(dense, explorer, strict=True)]
    assert_weights(agent, [table, *(w + step for w, step in zip(dense, steps, strict=True))])


def test_a_scheduled_update_adds_up_the_clicks_of_its_period(shop):
    agent = shop.agent(minor_every=2, discount=0)
    before = agent.network.get_weights()
    first, second = shop.ask(agent, 0, k=12, rows=12), shop.ask(agent, 1, k=12, rows=12)
    agent.observe(first, np.arange(12) == teams(agent, first).argmax())
    assert_weights(agent, before)
    agent.observe(second, ~teams(agent, second))
    assert_weights(agent, before)
    assert agent._duels.explorer == 1
