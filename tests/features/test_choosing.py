import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_ctr as ctr
from keras_ctr.features import sample
from keras_ctr.tables import open_table


def generated(seed=0, rows=6000):
    """Clicks depend on the pair of `a` and `b`, and on `amount` being exactly 7.5. The rest is noise."""
    random = np.random.default_rng(seed)
    a, b, c, d = random.integers(12, size=(4, rows))
    amount = random.integers(100, size=rows) / 2
    logit = random.normal(0, 1.5, (12, 12))[a, b] + 4 * (amount % 10 == 7.5) - 1
    ids = {name: [f"v{n}" for n in values] for name, values in zip("abcd", (a, b, c, d), strict=True)}
    shop = [f"s{n}" for n in random.integers(200, size=rows)]
    clicked = (random.random(rows) < 1 / (1 + np.exp(-logit))).astype(int)
    return pd.DataFrame({**ids, "shop": shop, "amount": amount, "clicked": clicked})


def rates_of(schema):
    return {kind.sources for kind in schema.values() if isinstance(kind, ctr.Rate)}


@pytest.mark.parametrize("relabel", [lambda y: y, lambda y: 2 * y - 1, lambda y: 30.5 * y + 100])
def test_the_pair_and_the_number_that_matter_are_chosen_and_printed(relabel, capsys):
    table = generated()
    schema = ctr.Schema.infer(table.assign(clicked=relabel(table["clicked"])), label="clicked")
    assert rates_of(schema) == {("a", "b"), ("amount",), ("shop",)}
    assert schema["amount"] == ctr.Numeric(knots=16)
    assert "a_b_rate" in capsys.readouterr().err


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_noise_gives_next_to_no_combinations(seed):
    table = generated(seed)
    table["clicked"] = np.random.default_rng(seed + 1).permutation(table["clicked"])
    assert len(rates_of(ctr.Schema.infer(table, label="clicked")) - {("shop",)}) <= 1


def test_the_choice_can_be_overruled_and_needs_a_label():
    table, own = generated(), {"amount": ctr.Numeric(), "mine": ctr.Rate(["b", "a"], smoothing=9)}
    schema = ctr.Schema.infer(table, label="clicked", exclude=["shop_rate", "d"], columns=own)
    assert list(schema) == ["a", "b", "c", "shop", "amount", "mine", "amount_rate"]
    assert schema["amount"] == ctr.Numeric()
    assert list(ctr.Schema.infer(table, exclude=["clicked"])) == list(table)[:-1]


@pytest.mark.parametrize(("one_in", "smoothing"), [(2, 2), (100, 10), (500, 50)])
def test_rarer_clicks_get_more_smoothing(one_in, smoothing):
    table = generated().assign(clicked=np.arange(6000) % one_in == 0)
    assert ctr.Schema.infer(table, label="clicked")["shop_rate"].smoothing == smoothing


def test_no_rate_is_chosen_that_training_would_never_see():
    """Equal rows share a fold, so a column that decides all the others has a count of 0 in training."""
    table = generated()[["shop", "clicked"]]
    assert rates_of(ctr.Schema.infer(table.assign(town=table["shop"].str[:2]), label="clicked")) == set()


@pytest.mark.parametrize(
    "leak",
    [
        lambda y, noise: np.where(y, 4, 1) + (noise > 0.5) + 0.0,
        lambda y, noise: 30 * y + 29 * noise,
        lambda y, noise: np.char.add(np.where(y, "kept", "left"), (noise * 5).astype(int).astype(str)),
        lambda y, noise: np.where(y & (noise < 0.85), noise, np.nan),
        lambda y, noise: np.where(y & (noise < 0.3), 100 * noise, 0),
        lambda y, noise: np.where(y & (noise < 0.85), "paid", "none"),
        lambda y, noise: np.where(y & (noise < 0.5), np.char.add("order", noise.astype(str)), ""),
        lambda y, noise: np.where(y & (noise < 0.5), np.where(noise < 0.2, "a|b", "b|c"), ""),
        lambda y, noise: np.where(y & (noise < 0.85), "2024-03-01 10:00:00", ""),
        lambda y, noise: np.where((y == 0) & (noise < 0.85), "bounced", ""),
    ],
)
def test_a_column_that_gives_the_label_away_is_left_out_and_named(leak):
    table = generated()
    table["after"] = leak(table["clicked"], np.random.default_rng(1).random(len(table)))
    with pytest.warns(UserWarning, match="gives the label") as caught:
        assert "after" not in ctr.Schema.infer(table, label="clicked")
    assert [str(each.message)[:14] for each in caught if "away" in str(each.message)] == ["Column 'after'"]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_named_kind_and_a_fact_that_rules_some_clicks_out_stay():
    table = generated()
    table["sold_out"] = np.random.default_rng(1).random(len(table)) < 0.4
    table["clicked"] *= ~table["sold_out"]
    schema = ctr.Schema.infer(table.assign(n=table["clicked"]), label="clicked", columns={"n": ctr.Numeric()})
    assert {"n", "sold_out"} <= set(schema)


def test_a_table_with_nothing_but_a_leak_is_refused():
    with pytest.raises(ValueError, match=r"(?s)no other column.*name its kind"):
        ctr.Schema.infer({"x": ["a", "b"] * 50, "clicked": [0, 1] * 50}, label="clicked")


def test_no_rate_holds_the_label_of_a_rows_partner():
    table = generated().assign(pair=np.arange(6000) // 2, clicked=np.arange(6000) % 2)
    schema = ctr.Schema.infer(table, label="clicked", columns={"pair": ctr.Categorical()})
    assert not [sources for sources in rates_of(schema) if "pair" in sources]


def test_the_sample_of_a_long_table_is_bounded_spans_it_and_keeps_neighbours(monkeypatch):
    monkeypatch.setattr(sample, "_MOST_ROWS", 100)
    monkeypatch.setattr(sample, "_BLOCK_ROWS", 10)
    monkeypatch.setattr(sample, "rows_per_batch", lambda _: 70)
    source = open_table({"n": np.arange(1000.0), "y": np.arange(1000) // 500})
    values, labels = sample.sample_of(source, {"n": ctr.Numeric()}, ["y"])
    np.testing.assert_array_equal(values["n"], [n for n in range(1000) if n % 160 < 10])
    np.testing.assert_array_equal(labels["y"], values["n"] // 500)
