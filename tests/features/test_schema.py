import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import keras_ctr as ctr

FIXTURE = Path(__file__).parents[1] / "fixtures" / "schema_v1" / "schema.json"
ITEM = {"item": ctr.Categorical()}


def test_a_version_1_file_still_encodes_as_it_did():
    schema = ctr.Schema.load(FIXTURE)
    table = {
        "item": [7, "tea", "new"],
        # TensorFlow's documentation puts these in the buckets 0, 2 and 2 of 3.
        "ip": ["Hello", "TensorFlow", "2.x"],
        "price": [10, 12, None],
        "age": [17, 18, 70],
        "tags": ["green;hot", "", "cold"],
        "seen": ["7|7|tea", "", "7"],
    }
    expected = {
        "item": [3, 2, 1],
        "ip": [2, 4, 4],
        "price": [[0, 0], [np.log(2), 0], [0, 1]],
        "age": [2, 3, 4],
        "tags": [[3, 2], [0, 0], [1, 0]],
        "seen": [[3, 2], [0, 0], [3, 0]],
    }
    encoded = ctr.data.encode(table, schema)
    for column, values in expected.items():
        np.testing.assert_allclose(encoded[schema.input_name(column)], values, rtol=1e-6)


def test_saving_and_pickling_lose_nothing(tmp_path):
    schema = ctr.Schema.load(FIXTURE)
    schema.save(tmp_path / "schema.json")
    old, new = (json.loads(path.read_text()) for path in (FIXTURE, tmp_path / "schema.json"))
    assert (old["format_version"], new["format_version"]) == (1, 3)
    assert [each["encoding"] for each in new["columns"]] == [each["encoding"] for each in old["columns"]]
    assert ctr.Schema.load(tmp_path / "schema.json") == schema
    assert pickle.loads(pickle.dumps(schema)) == schema


@pytest.mark.parametrize(
    ("record", "message"), [({"format_version": 4, "columns": []}, "Upgrade"), ([1], "not a stored")]
)
def test_other_files_are_refused(tmp_path, record, message):
    (tmp_path / "schema.json").write_text(json.dumps(record))
    with pytest.raises(ValueError, match=message):
        ctr.Schema.load(tmp_path / "schema.json")


def test_adapt_returns_a_new_schema():
    schema = ctr.Schema(ITEM)
    assert schema.adapt({"item": ["a"]}).encoding("item").values == ("a",)
    for use in (schema.inputs, lambda: schema.extend({"item": ["a"]})):
        with pytest.raises(ValueError, match=r"not adapted.*'item'.*schema\.adapt"):
            use()


def test_input_names_follow_the_vocabulary_and_never_clash():
    first, same, other = (ctr.Schema(ITEM).adapt({"item": list(items)}) for items in ("ab", "ba", "ac"))
    assert first == same != other
    assert first.input_name("item") == same.input_name("item") != other.input_name("item")
    names = ["a b", "a_b", "A_B", "é", "ü"]
    schema = ctr.Schema(dict.fromkeys(names, ctr.Categorical(hash_bins=2)))
    assert len({schema.input_name(name) for name in names}) == len(names)


def test_summary():
    lines = [" ".join(line.split()) for line in ctr.Schema.load(FIXTURE).summary().splitlines()]
    assert lines[1:5] == [
        "item categorical 2 values",
        "ip categorical hashed into 3 bins",
        "price numeric center 10, spread 2",
        "age numeric 3 quantile bins",
    ]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ctr.Categorical(min_count=0), "min_count=0"),
        (lambda: ctr.Categorical(hash_bins=10**9), "100,000,000"),
        (lambda: ctr.Categorical(hash_bins=5, min_count=2), "one or the other"),
        (lambda: ctr.Numeric(bins=1), "bins=1"),
        (lambda: ctr.Numeric(knots=1), "knots=1"),
        (lambda: ctr.Numeric(bins=4, knots=4), "one or the other"),
        (lambda: ctr.Cross(["a", "a"]), "different column names"),
        (lambda: ctr.Rate(list("abcd")), "1 to 3"),
        (lambda: ctr.Cross("a", hash_bins=5, min_count=3), "one or the other"),
        (lambda: ctr.Rate("a", smoothing=0), "smoothing=0"),
        (lambda: ctr.Schema(ITEM | {"rate": ctr.Rate("iten")}), "Did you mean 'item'"),
        (lambda: ctr.Schema({"tags": ctr.MultiValued(), "x": ctr.Cross("tags")}), "Categorical and Numeric"),
        (lambda: ctr.Schema(ITEM | {"x": ctr.Cross("item"), "y": ctr.Rate("x")}), "which is Cross"),
        (lambda: ctr.MultiValued(separator=""), "separator"),
        (lambda: ctr.History(of="item", max_length=10_001), "10,000"),
        (lambda: ctr.Schema({}), "1 to 2,000"),
        (lambda: ctr.Schema({"item": ctr.Categorical}), "parentheses"),
        (lambda: ctr.Schema(ITEM | {"seen": ctr.History("iten")}), "Did you mean 'item'"),
        (lambda: ctr.Schema({"price": ctr.Numeric(), "seen": ctr.History("price")}), "of a Categorical"),
        (lambda: ctr.Schema(ITEM | dict.fromkeys("ab", ctr.History("item"))), "sequence='clicks'"),
    ],
)
def test_bad_columns(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
