import keras
import numpy as np
import pandas as pd
import pytest

import keras_ctr as ctr
from keras_ctr.layers.graph import task_of

ROWS = {
    "user": ["u", "u", "v"],
    "seen": [["a", "b"], ["a", "b"], []],
    "seen_topics": [["x", "y"], ["x", "y"], []],
    "item": ["a", "b", "b"],
    "topic": ["x", "y", "y"],
}


@pytest.fixture(scope="module")
def schema():
    histories = {"seen": ctr.History(of="item", max_length=3), "seen_topics": ctr.History("topic", 3)}
    return ctr.Schema({**{c: ctr.Categorical() for c in ("user", "item", "topic")}, **histories}).adapt(ROWS)


@pytest.fixture(scope="module")
def model(schema):
    model = ctr.models.DRN(schema, candidate_columns=["topic", "item"], embedding_dim=3, hidden_units=(5,))
    rng = np.random.default_rng(0)
    model.set_weights([rng.normal(size=weight.shape) for weight in model.weights])
    return model


def test_q_is_the_states_value_plus_the_advantage(schema, model):
    inputs = ctr.data.encode(ROWS, schema)
    e = {column: np.asarray(vectors) for column, vectors in model.get_layer("embedding")(inputs).items()}
    state = np.stack([e["user"], e["seen"].sum(1) / 2, e["seen_topics"].sum(1) / 2], axis=1)
    candidate = np.stack([e["item"], e["topic"]], axis=1)
    matches = np.einsum("bmd,bnd->bmn", state, candidate)

    def tower(name, *parts):
        (w1, b1), (w2, b2) = (model.get_layer(n).get_weights() for n in (f"{name}_dense_0", f"{name}_logit"))
        return np.maximum(np.hstack([part.reshape(3, -1) for part in parts]) @ w1 + b1, 0) @ w2 + b2

    expected = tower("value", state) + tower("advantage", state, candidate, matches)
    np.testing.assert_allclose(model(inputs), expected, rtol=1e-4)
    alone = model({name: values[1:2] for name, values in inputs.items()})
    np.testing.assert_allclose(alone, expected[1:2], rtol=1e-4)


def test_a_saved_network_knows_its_task_and_candidate_columns(model, tmp_path):
    model.save(tmp_path / "drn.keras")
    loaded = keras.models.load_model(tmp_path / "drn.keras")
    assert task_of(loaded) == "q_value"
    assert ctr.agents.DRNAgent(loaded)._layout.candidate_columns == ["item", "topic"]
    np.testing.assert_array_equal(ctr.predict(loaded, ROWS), ctr.predict(model, ROWS))


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_an_agent_runs_under_a_mixed_policy(schema, model, policy):
    keras.config.set_dtype_policy(policy)
    try:
        mixed = ctr.models.DRN(
            schema, candidate_columns=["topic", "item"], embedding_dim=3, hidden_units=(5,)
        )
    finally:
        keras.config.set_dtype_policy("float32")
    mixed.set_weights(model.get_weights())
    np.testing.assert_allclose(ctr.predict(mixed, ROWS), ctr.predict(model, ROWS), rtol=0.05, atol=0.1)
    agent = ctr.agents.DRNAgent(mixed, seed=0)
    slate = agent.recommend({column: cells[0] for column, cells in ROWS.items()}, ROWS, user="u", time=0)
    agent.observe(slate, [1, 0, 1])
    assert np.isfinite(agent.replay(steps=2))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (["items"], "Did you mean 'item'"),
        ("item", "Pass a list"),
        ([], "must name some"),
        (list(ROWS), "leave at least one"),
        (["item", "seen"], "parallel histories"),
    ],
)
def test_bad_candidate_columns_are_refused(schema, columns, message):
    with pytest.raises(ValueError, match=message):
        ctr.models.DRN(schema, candidate_columns=columns)


def trained_click_model():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"user": rng.integers(5, size=60), "item": rng.integers(4, size=60), "at": range(60)})
    log = log.assign(price=rng.random(60), clicked=log["item"] % 2)
    kinds = {"user": ctr.Categorical(), "item": ctr.Categorical(), "price": ctr.Numeric(knots=3)}
    derived = {"pair": ctr.Cross(["user", "item"]), "rate": ctr.Rate("item")}
    model = ctr.models.FM(ctr.Schema(kinds | derived).adapt(log, label="clicked"), embedding_dim=2)
    model.set_weights([rng.normal(0, 0.5, weight.shape) for weight in model.weights])
    return log, model, ctr.Schema.from_model(model)


@pytest.mark.parametrize("activation", ["relu", "dice"])
def test_a_network_starts_as_its_click_model(activation):
    log, model, schema = trained_click_model()
    options = {"candidate_columns": ["item", "price"], "hidden_units": (2,), "activation": activation}
    inputs = ctr.data.encode(log, schema)
    np.testing.assert_allclose(ctr.models.DRN(schema, **options, click_model=model)(inputs), model(inputs))


def test_a_click_model_of_another_task_or_schema_is_refused(schema, model):
    for wrong, message in [
        (model, "one probability"),
        ("run", "Keras model"),
        (trained_click_model()[1], "another"),
    ]:
        with pytest.raises(ValueError, match=message):
            ctr.models.DRN(schema, candidate_columns=["item", "topic"], hidden_units=(), click_model=wrong)


@pytest.mark.slow
@pytest.mark.loader
def test_an_agent_goes_on_from_a_click_model_with_knots_crosses_and_rates(tmp_path):
    log, model, schema = trained_click_model()
    weights, items = model.get_weights(), log[["item", "price"]].drop_duplicates("item")
    network = ctr.models.DRN(schema, candidate_columns=["item", "price"], click_model=model)
    agent = ctr.agents.DRNAgent(network, seed=0, learning_rate=0.01)
    agent.fit(log, user="user", time="at", label="clicked", epochs=30)
    agent.observe(agent.recommend({"user": 1}, items, 2, user=1, time=99), [1, 0])
    scores = ctr.predict(network, items.assign(user=1))
    assert set(items["item"].iloc[scores.argsort()[2:]]) == {1, 3}
    np.testing.assert_equal(
        [model.get_weights(), network.get_layer("click_model").get_weights()], [weights] * 2
    )
    assert model.trainable

    agent.save(tmp_path / "agent")
    assert ctr.agents.DRNAgent.load(tmp_path / "agent").replay(2) == agent.replay(2)
    agent.publish(tmp_path / "feed")
    with ctr.export.local_server(tmp_path / "feed", name="feed", port=0) as url:
        served = ctr.export.Client(url, "feed").rank({"user": 1}, items)
    np.testing.assert_allclose(served, ctr.predict(network, items.assign(user=1)), atol=1e-5)
