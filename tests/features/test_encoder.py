import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import keras_ctr as ctr
from keras_ctr.features import reading
from keras_ctr.features.encoder import Encoder, canonical_text, encoded_batches
from keras_ctr.tables import open_table

TRAIN = {
    "item": ["a", "a", "7", "b"],
    "shop": ["x", "y", "x", "x"],
    "price": [1, 2, 3, 4],
    "age": [10, 20, 30, 40],
    "tags": ["p|q", "p", "", "p"],
    "items": [[]] * 4,
    "shops": [[]] * 4,
}
SCHEMA = ctr.Schema(
    {
        "item": ctr.Categorical(),
        "shop": ctr.Categorical(hash_bins=1000),
        "price": ctr.Numeric(),
        "age": ctr.Numeric(bins=2),
        "tags": ctr.MultiValued(),
        "items": ctr.History("item", max_length=3),
        "shops": ctr.History("shop", max_length=3),
    }
).adapt(TRAIN)
A, SEVEN, B = 2, 3, 4


def offline(schema=SCHEMA, **table):
    ((_, encoded),) = encoded_batches(table, schema, columns=table)
    return {column: encoded[schema.input_name(column)] for column in table}


@pytest.fixture(scope="module")
def in_graph():
    encoder = Encoder(SCHEMA)
    specs = {name: tf.TensorSpec([None], tf.string) for name in ("item", "shop")}
    specs |= {name: tf.TensorSpec([None], tf.float32) for name in ("price", "age")}
    specs |= {name: tf.TensorSpec([None, None], tf.string) for name in ("tags", "items", "shops")}
    function = tf.function(encoder.__call__, input_signature=[specs])

    def run(table):
        encoded = function({name: tf.constant(table[name], spec.dtype) for name, spec in specs.items()})
        return {name: encoded[SCHEMA.input_name(name)].numpy() for name in specs}

    return run


def test_an_unseen_id_is_unknown_however_large_or_negative():
    cells = ["a", 7.0, None, "", "new", -1, 10**30, "07"]
    assert offline(item=cells)["item"].tolist() == [A, SEVEN, 0, 0, 1, 1, 1, 1]


def test_every_kind_of_empty_multi_valued_cell_is_missing():
    assert offline(tags=[None, np.nan, "", [], [""]])["tags"].tolist() == [[0]] * 5


def test_histories_of_every_length_keep_the_latest_events():
    items = [[], ["b"], ["a", "7", "b"], ["b", "b", "a", "new", "7"], ["a", "", None, "b"]]
    expected = [[0, 0, 0], [B, 0, 0], [A, SEVEN, B], [A, 1, SEVEN], [A, B, 0]]
    assert offline(items=items, shops=items)["items"].tolist() == expected
    assert not offline(items=[[], None], shops=["", []])["items"].any()


def test_a_hashed_history_encodes_as_its_target_and_follows_the_first_column():
    encoded = offline(
        shop=["x", 7, None], items=[["a", "", "b"], "a", ""], shops=[["7.0", "y", "x"], "", "y"]
    )
    x, seven, missing = encoded["shop"]
    assert (x, missing) == (2 + tf.strings.to_hash_bucket_fast("x", 1000).numpy(), 0)
    assert encoded["shops"].tolist() == [[seven, x, 0], [0, 0, 0], [0, 0, 0]]
    assert encoded["items"][1].tolist() == [A, 0, 0]


@pytest.mark.parametrize("shops", [[], ["x", "y"]])
def test_parallel_histories_must_be_equally_long(in_graph, shops):
    with pytest.raises(ValueError, match=f"'items' and 'shops'.*row 1 of the table are 1 and {len(shops)}"):
        offline(items=[[], ["a"]], shops=[[], shops])
    row = {"item": ["a"], "shop": ["x"], "price": [1], "age": [1], "tags": [["p"]]}
    with pytest.raises(tf.errors.InvalidArgumentError, match="equally long"):
        in_graph(row | {"items": [["a"]], "shops": [shops]})


def test_too_many_values_in_a_cell():
    with pytest.raises(ValueError, match=r"'tags' has 1,001 values in row 1.*limit"):
        offline(tags=[["p"], ["p"] * 1001])


def test_numbers_follow_the_formula_and_stay_finite():
    z = (np.array([2.5, 4, -50]) - 2.5) / (1.5 / 1.349)
    encoded = offline(price=[2.5, 4, -50, 1e38, -1e38, np.nan, np.inf, 3e38, 1e300])["price"]
    np.testing.assert_allclose(
        encoded[:, 0], [*np.sign(z) * np.log1p(abs(z)), 10, -10, 0, 0, 0, 0], rtol=1e-6
    )
    assert encoded[:, 1].tolist() == [0] * 5 + [1] * 4
    assert offline(age=[29.9, 30, None, -np.inf])["age"].tolist() == [2, 3, 0, 0]


@pytest.mark.parametrize("unit", [1, 1000])
@pytest.mark.parametrize("column", [ctr.Numeric(), ctr.Numeric(bins=4)])
def test_a_time_may_come_in_another_form_than_in_training(column, unit):
    seconds = 1_704_067_200 + 86_400 * np.arange(0, 400, 50)
    schema = ctr.Schema({"time": column}).adapt({"time": seconds * unit})
    later = seconds + 86_400
    expected = offline(schema, time=later * unit)["time"]
    for cells in (later, later * 1000, later.astype("datetime64[s]").astype(str)):
        np.testing.assert_allclose(offline(schema, time=cells)["time"], expected, atol=1e-4)


def test_large_amounts_are_not_taken_for_times():
    schema = ctr.Schema({"value": ctr.Numeric()}).adapt({"value": [1e11, 1.3e12, 2e12, 2.7e12, 9e12]})
    assert offline(schema, value=[2e9])["value"][0, 0] == pytest.approx(
        -np.log1p(1.998 / (1.4 / 1.349)), 1e-4
    )


def test_a_vocabulary_may_be_empty():
    schema = ctr.Schema({"item": ctr.Categorical(min_count=5)}).adapt({"item": ["a"]})
    assert offline(schema, item=["a", ""])["item"].tolist() == [1, 0]


def test_encode_pads_every_batch_to_the_widest(monkeypatch):
    monkeypatch.setattr(reading, "BATCH_ROWS", 1)
    assert ctr.data.encode(TRAIN, SCHEMA)[SCHEMA.input_name("tags")].tolist() == [
        [2, 3],
        [2, 0],
        [0, 0],
        [2, 0],
    ]


TEXT = st.lists(st.sampled_from([*"07-. \t\n\xa0\0é", ".0", "True", "FALSE"]), max_size=4).map("".join)


@given(st.lists(TEXT, min_size=1, max_size=30))
def test_the_graph_spells_text_as_tables_do(cells):
    expected = next(open_table({"x": cells}).batches()).categories("x").text().to_pylist()
    assert [text.decode() for text in canonical_text(tf.constant(cells)).numpy()] == expected


@given(st.data(), st.integers(1, 4), st.integers(0, 6))
def test_the_graph_and_tables_encode_alike(in_graph, data, rows, width):
    def column(cell):
        return data.draw(st.lists(cell, min_size=rows, max_size=rows))

    value = st.sampled_from(["a", "b", "7", "7.0", " x", "p", "q", "", " ", "new"])
    table = {name: column(value) for name in ("item", "shop")}
    table |= {name: column(st.floats(width=32)) for name in ("price", "age")}
    table |= {
        name: column(st.lists(value, min_size=width, max_size=width)) for name in ("tags", "items", "shops")
    }
    served, expected = in_graph(table), offline(**table)
    assert served["tags"].shape[1] >= 1
    for encoded in (served, expected):  # Where the padding stands does not matter to a mean.
        encoded["tags"] = [row[row > 0].tolist() for row in encoded["tags"]]
    np.testing.assert_equal(served, expected)
