"""An update learns each row once: none twice, and none never."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_ctr as ctr
from keras_ctr.data.row_hashes import row_hashes
from keras_ctr.events.recipe import Recipe
from keras_ctr.runs.seen_rows import SeenTable, already_seen
from keras_ctr.tables import open_table

QUICK = ctr.Fitting(epochs=1)
SEEDS = st.integers(0, 1000)


def drawn(random, rows, kinds):
    return pd.util.hash_array(random.integers(0, kinds, rows))


def memory(rows):
    return [SeenTable(rows, int(rows.sum()))]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(SEEDS, st.sampled_from([2, 12, 500, 5000, 50_000]), st.booleans())
def test_fresh_rows_that_equal_old_ones_by_nature_are_learned(seed, kinds, is_sorted):
    random = np.random.default_rng(seed)
    old, new = (
        np.sort(rows) if is_sorted else rows for rows in (drawn(random, n, kinds) for n in (3000, 900))
    )
    assert not already_seen(new, memory(old)).any()


@settings(derandomize=True, max_examples=60, deadline=None)
@given(SEEDS, st.sampled_from([4, 500, 50_000, 2**60]), st.integers(100, 2000))
def test_an_overlap_is_found_however_few_the_columns(seed, kinds, overlap):
    rows = drawn(random := np.random.default_rng(seed), 4000, kinds)
    copies = already_seen(rows[3000 - overlap :], memory(rows[:3000]))
    np.testing.assert_allclose([copies[:overlap].sum(), copies[overlap:].sum()], [overlap, 0], atol=12)
    assert already_seen(random.permutation(rows), memory(rows)).all()


def test_distinct_rows_are_found_one_by_one_in_any_order():
    random = np.random.default_rng(0)
    rows, places = drawn(random, 2000, 2**60), random.permutation(np.arange(997, 2000))
    np.testing.assert_array_equal(already_seen(rows[places], memory(rows[:1000])), places < 1000)


def test_a_row_has_one_hash_in_every_format_and_every_value_counts(tmp_path):
    rows = pd.DataFrame({"id": [7, 8, 7, 7, 7, 7], "price": [0.1, 0.1, None, 0.1, 0.1, 0.1]})
    rows["tags"] = ["a|b"] * 3 + ["b|a", "a|b", "a|b"]
    rows["at"], rows["clicked"] = pd.to_datetime(["2024-03-01"] * 5 + ["2024-03-02"]), [1, 1, 1, 1, 0, 1]
    rows.to_csv(tmp_path / "rows.csv", index=False)
    other = rows.assign(tags=rows["tags"].str.split("|"), price=rows["price"].astype("float32"), more=1)
    other.astype({"clicked": bool, "id": float}).iloc[:, ::-1].to_parquet(tmp_path / "rows.parquet")
    schema = ctr.Schema({"id": ctr.Categorical(), "price": ctr.Numeric(), "tags": ctr.MultiValued("|")})
    hashes = [
        row_hashes(open_table(table), Recipe("clicked", time="at"), schema, []).tolist()
        for table in (rows, tmp_path / "rows.csv", tmp_path / "rows.parquet")
    ]
    assert hashes[0] == hashes[1] == hashes[2]
    assert len(set(hashes[0])) == 6


def counted(run):
    return int(ctr.Schema.from_model(run.model).encoding("device").counts.sum())


@pytest.mark.parametrize(
    "events",
    [
        ctr.Events(time="timestamp"),
        pytest.param(ctr.Events(time="timestamp", user="user_id", item="item_id"), marks=pytest.mark.slow),
    ],
    ids=["table", "log"],
)
def test_each_row_is_counted_once_and_the_held_out_ones_with_the_next_update(tmp_path, events):
    log = ctr.datasets.generate_clicks(3000)[["user_id", "item_id", "device", "timestamp", "clicked"]]
    first = ctr.train(log[:1000], label="clicked", model="fm", events=events, fitting=QUICK, verbose=False)
    with pytest.raises(ValueError, match="already been given all 1,000 rows"):
        first.update(log[:1000])
    first.update(log[500:2000], fitting=QUICK, verbose=False).save(tmp_path / "run")
    second = ctr.Run.load(tmp_path / "run")
    log[1000:2000].sample(frac=0.5, random_state=0).to_csv(tmp_path / "again.csv", index=False)
    with pytest.raises(ValueError, match="already been given"):
        second.update(tmp_path / "again.csv")
    with pytest.raises(ValueError, match="already been given all 300 rows"):
        second.update(log, test=log[2700:])
    third = second.update(log, fitting=QUICK, verbose=False)
    assert list(map(counted, (first, second, third))) == [800, 1800, 2800]
