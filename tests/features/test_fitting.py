from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_ctr as ctr
from keras_ctr.features import counting, quantiles, reading

VALUES = st.sampled_from("abcdef")


def fitted(column, cells):
    return ctr.Schema({"x": column}).adapt({"x": cells}).encoding("x")


def test_values_are_ordered_by_count_and_then_by_text():
    vocabulary = fitted(ctr.Categorical(), ["c", "b", 7, "7.0", None, 7.0, "b", "a"])
    assert vocabulary.values == ("7", "b", "a", "c")
    assert vocabulary.counts.tolist() == [1, 0, 3, 2, 1, 1]


@pytest.mark.parametrize(
    ("options", "values", "unknown_rows"),
    [({"min_count": 2}, ("a", "b"), 1), ({"max_size": 1}, ("a",), 3), ({"min_count": 9}, (), 6)],
)
def test_trimming(options, values, unknown_rows):
    vocabulary = fitted(ctr.Categorical(**options), list("aaabbc"))
    assert (vocabulary.values, vocabulary.counts[1]) == (values, unknown_rows)


def test_a_row_counts_once_for_a_value_it_repeats():
    vocabulary = fitted(ctr.MultiValued(), ["a|a|b", "a||", None])
    assert (vocabulary.values, vocabulary.counts.tolist()) == (("a", "b"), [1, 0, 2, 1])


@given(st.lists(st.tuples(VALUES, st.lists(VALUES, max_size=5)), min_size=1, max_size=12), st.integers(1, 5))
def test_counts_are_rows_holding_a_value_in_the_column_or_its_kept_history(rows, batch_rows):
    table = {"item": [item for item, _ in rows], "seen": [seen for _, seen in rows]}
    schema = ctr.Schema({"item": ctr.Categorical(), "seen": ctr.History("item", max_length=3)})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "BATCH_ROWS", batch_rows)
        vocabulary = schema.adapt(table).encoding("seen")
    expected = Counter(value for item, seen in rows for value in {item, *seen[-3:]})
    assert dict(zip(vocabulary.values, vocabulary.counts[2:], strict=True)) == expected


def test_counts_survive_merges_between_batches():
    ids = np.random.default_rng(0).integers(200_000, size=400_000)
    vocabulary = fitted(ctr.Categorical(), ids)
    expected = {str(value): count for value, count in Counter(ids.tolist()).items()}
    assert dict(zip(vocabulary.values, vocabulary.counts[2:].tolist(), strict=True)) == expected


def test_hashed_columns_count_rows_by_bin():
    table = {"item": ["a", "b", None], "seen": [["a", "c", "d", "e"], [], ["f"]]}
    schema = ctr.Schema({"item": ctr.Categorical(hash_bins=2), "seen": ctr.History("item")}).adapt(table)
    items, seen = ctr.data.encode(table, schema).values()
    rows = [{item, *history[history > 0]} for item, history in zip(items, seen, strict=True)]
    expected = np.array([sum(index in row for row in rows) for index in range(4)])
    np.testing.assert_equal(schema.encoding("item").counts, expected)
    np.testing.assert_equal(schema.extend(table).encoding("item").counts, 2 * expected)


def test_extend_keeps_indices_and_scales():
    columns = {"item": ctr.Categorical(min_count=2, max_size=3), "price": ctr.Numeric()}
    old = ctr.Schema(columns).adapt({"item": list("aaabb"), "price": range(5)})
    new = old.extend({"item": list("bccddde"), "price": [1e6] * 7})
    assert new.encoding("item").values == ("a", "b", "d")
    assert new.encoding("item").counts.tolist() == [0, 3, 3, 3, 3]
    assert new.encoding("price") == old.encoding("price")
    assert old.encoding("item").values == ("a", "b")


def test_too_many_values(monkeypatch):
    monkeypatch.setattr(counting, "MAX_VOCABULARY_SIZE", 2)
    with pytest.raises(ValueError, match=r"'x' has more than 2 distinct.*hash_bins"):
        fitted(ctr.Categorical(), list("abc"))


@pytest.mark.parametrize(
    ("cells", "center", "spread"),
    [
        ([1, 2, 3, 4, 1e30, None, np.inf, 1e39], 3, 2 / 1.349),
        ([0] * 20 + [10, 30, 1000], 0, 30),
        ([5, 5], 5, 1),
    ],
)
def test_scale_ignores_outliers_and_gaps(cells, center, spread):
    scale = fitted(ctr.Numeric(), cells)
    assert (scale.center, scale.spread) == pytest.approx((center, spread))


def test_a_column_without_numbers_warns():
    with pytest.warns(UserWarning, match="'x' holds no number"):
        assert fitted(ctr.Numeric(), [None, None]).spread == 1


@pytest.mark.parametrize(
    ("cells", "boundaries"),
    [(range(100), (25, 50, 75)), ([0] * 95 + [1, 2, 3, 4, 5], (1,)), ([1, 2, 3], (2, 3)), ([4, 4], ())],
)
def test_no_bin_is_empty(cells, boundaries):
    assert fitted(ctr.Numeric(bins=4), cells).boundaries == boundaries


def test_the_sample_spans_a_sorted_table_however_it_is_batched(monkeypatch):
    monkeypatch.setattr(quantiles, "SAMPLE_SIZE", 2_000)
    whole = fitted(ctr.Numeric(), np.arange(50_000))
    monkeypatch.setattr(reading, "BATCH_ROWS", 777)
    assert fitted(ctr.Numeric(), np.arange(50_000)) == whole
    assert whole.center == pytest.approx(25_000, rel=0.1)


def test_every_form_of_a_table_gives_one_schema(tmp_path):
    frame = ctr.datasets.generate_clicks(500)
    frame = ctr.data.add_history(frame, user="user_id", time="timestamp", columns={"history": "item_id"})
    frame["timestamp"] = pd.to_datetime(frame["timestamp"], unit="s")
    frame.to_csv(tmp_path / "t.csv")
    frame.to_parquet(tmp_path / "t.parquet")
    tables = [frame, frame.to_dict("list"), tmp_path / "t.csv", tmp_path / "t.parquet"]
    assert len({ctr.Schema.infer(table, exclude=["clicked"]) for table in tables}) == 1
