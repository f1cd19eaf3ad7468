import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import keras_ctr as ctr
from keras_ctr.evaluation import off_policy, off_policy_choices

COLUMNS = {"reward": "clicked", "propensity": "old", "target": "new"}
# By kind of user and item: the chance of a click, a poor model of it, and the two policies.
CHANCES = np.array([[0.1, 0.3, 0.5], [0.4, 0.2, 0.05]])
GUESSES = np.array([[0.3, 0.2, 0.2], [0.2, 0.3, 0.2]])
OLD = np.array([[0.6, 0.3, 0.1], [0.2, 0.3, 0.5]])
NEW = np.array([[0.1, 0.2, 0.7], [0.8, 0.2, 0.0]])
TRUTH = (NEW * CHANCES).sum(axis=1).mean()

few_rows = pytest.mark.filterwarnings("ignore:This log cannot tell")


def generated_log(seed, rows=1000):
    rng = np.random.default_rng(seed)
    user = rng.integers(2, size=rows)
    item = (rng.random((rows, 1)) > OLD.cumsum(axis=1)[user]).sum(axis=1)
    clicked = rng.random(rows) < CHANCES[user, item]
    columns = {"old": OLD[user, item], "new": NEW[user, item], "q": GUESSES[user, item]}
    expected = (NEW * GUESSES).sum(axis=1)[user]
    return pd.DataFrame({"user": user, "item": item, "clicked": clicked, **columns, "m": expected})


@pytest.mark.slow
@few_rows
def test_intervals_cover_the_truth_as_often_as_they_claim():
    tables = [off_policy(generated_log(seed), **COLUMNS, estimate=("q", "m")) for seed in range(200)]
    covered = sum((table["low"] <= TRUTH) & (table["high"] >= TRUTH) for table in tables) / 200
    print(covered.to_dict())  # the figures in docs/off-policy.md
    assert covered[["ips", "snips", "doubly_robust"]].between(0.9, 0.99).all()
    assert covered["direct"] == 0  # It is as wrong as its model.


@few_rows
def test_the_equations_on_four_rows():
    log = {"clicked": ["yes", "no", "yes", "no"], "old": [0.5, 0.25, 0.1, 1], "new": [1, 0.25, 0.4, 0]}
    log |= {"q": [0.5, 0.2, 0.8, 0.1], "m": [0.5, 0.3, 0.6, 0.2]}
    table = off_policy(log, **COLUMNS, estimate=("q", "m"))  # The weights are 2, 1, 4 and 0.
    expected = {"ips": 6 / 4, "snips": 6 / 7, "direct": 0.4, "doubly_robust": 0.4 + (1 - 0.2 + 0.8) / 4}
    assert table["value"].to_dict() == pytest.approx(expected)
    assert table.iloc[0, 3:].tolist() == pytest.approx([49 / 21, 7 / 4, 4])
    assert off_policy(log, **COLUMNS, clip=3)["value"].to_dict() == pytest.approx(
        {"ips": 5 / 4, "snips": 5 / 6}
    )


@few_rows
@given(st.lists(st.tuples(st.floats(-9, 9), st.floats(0.01, 1), st.floats(0.01, 1)), min_size=1, max_size=9))
def test_the_logger_earns_its_mean_and_a_model_of_zeros_adds_nothing(rows):
    log = pd.DataFrame(rows, columns=["clicked", "old", "new"]).assign(zero=0)
    own = off_policy(log, **{**COLUMNS, "target": "old"})
    np.testing.assert_allclose(own["value"], log["clicked"].mean(), atol=1e-9)
    np.testing.assert_allclose(own["effective_sample_size"], len(log))
    table = off_policy(log, **COLUMNS, estimate=("zero", "zero"))
    np.testing.assert_allclose(table.loc["doubly_robust"], table.loc["ips"])


@pytest.mark.filterwarnings("error:This log cannot tell")
def test_the_self_normalised_interval_is_scipys_and_copies_of_a_request_do_not_narrow_it():
    log = generated_log(0, 2000).assign(request=range(2000))
    weights = (log["new"] / log["old"]).to_numpy()
    expected = stats.bootstrap(
        (weights * log["clicked"].to_numpy(), weights),
        lambda above, below, axis: above.sum(axis) / below.sum(axis),
        paired=True,
        method="percentile",
        n_resamples=2000,
        random_state=0,
    ).confidence_interval
    table = off_policy(pd.concat([log] * 4), **COLUMNS, request="request")
    np.testing.assert_allclose(table.loc["snips", ["low", "high"]], expected, atol=0.008)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda log: log.head(150), "counts as only .. independent rows"),
        (lambda log: log.assign(clicked=0), "about 0 rewarded rows"),
        (lambda log: log.assign(new=0), "counts as only 0"),
        (lambda log: log.assign(new=log["old"] / log["slot"]), "slot 2 average 0.50, not 1"),
    ],
)
def test_it_warns_when_the_log_cannot_tell(change, message):
    with pytest.warns(UserWarning, match=f"cannot tell.*{message}"):
        off_policy(change(generated_log(0).assign(slot=[1, 2] * 500)), **COLUMNS, position="slot")


@pytest.mark.parametrize(
    ("column", "value"),
    [("old", 0), ("old", -0.1), ("old", 1.5), ("old", None), ("new", 2), ("clicked", "?"), ("slot", 0)],
)
def test_a_bad_cell_is_refused_by_its_row(column, value):
    log = pd.DataFrame({"clicked": "1", "old": 0.5, "new": 0.5, "slot": 1}, index=[7, 8, 9])
    log.loc[8, column] = value
    with pytest.raises(ValueError, match=f"Column '{column}' must hold .* row 8 of"):
        off_policy(log, **COLUMNS, position="slot")


class Table:
    """The policy `NEW`, through the method that an agent has."""

    def probabilities(self, state, candidates, k):
        return NEW[state["user"], candidates["item"].tolist(), None]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimate": "q"}, "two columns"),
        ({"clip": 0}, "clip=0"),
        ({"target": Table()}, "given candidates and action"),
        ({"target": Table(), "action": "item", "candidates": {"item": [0, 1]}}, "item '2'.*just once"),
        ({"target": Table(), "action": "item", "candidates": {"item": [0, 1, 2, 2]}}, "item '2'.*just once"),
        (
            {"target": Table(), "action": "item", "candidates": {"item": [0, 1, 2]}, "position": "slot"},
            "more slots",
        ),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        off_policy(generated_log(0, 50).assign(slot=4), **{**COLUMNS, **options})


@few_rows
def test_a_policy_is_asked_about_each_requests_own_candidates(monkeypatch):
    monkeypatch.setattr(off_policy_choices, "PAIRS_AT_ONCE", 50)
    log = generated_log(0, 40).assign(request=np.arange(40) + 100)
    offers = pd.DataFrame(
        [(str(r), item) for r in range(90, 140) for item in range(3)], columns=["request", "item"]
    )
    options = {"candidates": offers.sample(frac=1, random_state=0), "action": "item", "request": "request"}
    pd.testing.assert_frame_equal(
        off_policy(log, **{**COLUMNS, "target": Table()}, **options), off_policy(log, **COLUMNS)
    )


@few_rows
def test_a_click_model_shows_its_best_items_and_may_be_its_own_reward_model():
    log = generated_log(0, 60).assign(slot=[1, 2] * 30)
    schema = ctr.Schema({name: ctr.Categorical() for name in ("user", "item", "slot")}).adapt(log)
    model, rng = ctr.models.FM(schema, embedding_dim=2), np.random.default_rng(0)
    model.set_weights([rng.normal(size=weight.shape) for weight in model.weights])
    grid = pd.MultiIndex.from_product([range(2), range(3), [1, 2]], names=["user", "item", "slot"])
    values = ctr.predict(model, grid.to_frame(index=False)).reshape(2, 3, 2)
    user, item, slot = log["user"], log["item"], log["slot"] - 1
    shown = np.argsort(-values[..., 0], axis=1)[user, slot]
    by_hand = log.assign(new=1.0 * (shown == item), q=values[user, item, slot], m=values[user, shown, slot])

    halves = []
    options = {"target": model, "candidates": {"item": [2, 0, 1]}, "action": "item", "position": "slot"}
    for estimate in (model, lambda rows: halves.append(rows.index) or model):
        table = off_policy(log, **{**COLUMNS, **options}, estimate=estimate)
        np.testing.assert_allclose(table, off_policy(by_hand, **COLUMNS, estimate=("q", "m")), rtol=1e-5)
    assert sorted([*halves[0], *halves[1]]) == list(range(60))


@few_rows
def test_each_half_is_scored_by_the_model_of_the_other(monkeypatch):
    log = generated_log(0, 20).assign(row=range(20))
    monkeypatch.setattr(off_policy_choices, "predict", lambda seen, table: ~table["row"].isin(seen))
    options = {"target": Table(), "candidates": {"item": [0, 1, 2]}, "action": "item"}
    table = off_policy(log, **{**COLUMNS, **options}, estimate=lambda rows: rows["row"])
    assert table.loc["direct", "value"] == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize(("campaign", "can_tell"), [("men", True), ("women", False)])
def test_open_bandits_random_policy_from_thompson_samplings_rows(real_data, recwarn, campaign, can_tell):
    """The Open Bandit Dataset (ZOZO; Saito et al., 2021)."""
    rows = pd.read_parquet(real_data / "tables" / "open_bandit.parquet").query("campaign == @campaign")
    options = {
        "reward": "click",
        "propensity": "propensity_score",
        "target": "uniform",
        "position": "position",
    }
    rows = rows.assign(uniform=1 / rows["item_id"].nunique())
    table, observed = (off_policy(rows[rows["policy"] == name], **options) for name in ("bts", "random"))
    print(f"\n{campaign}\n{table.to_string()}\nobserved\n{observed.head(1).to_string()}")
    assert observed.loc["ips", "value"] == pytest.approx(rows.query("policy == 'random'")["click"].mean())
    # One of the women's rows was logged with a chance of one in a million, and outweighs all the others.
    assert any("cannot tell" in str(warning.message) for warning in recwarn) != can_tell
    assert (table["low"] < observed["high"]).all()
    assert (table["high"] > observed["low"]).all()
