import gc
import weakref

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import keras_ctr as ctr
from keras_ctr.data import encoded_rows, make_dataset, spool
from keras_ctr.features import reading

ROWS = 50
TABLE = pd.DataFrame(
    {
        "item": [f"i{row:02}" for row in range(ROWS)],
        "price": np.arange(ROWS) / 3,
        "tags": [["p", "q", "r"][: row // 15] for row in range(ROWS)],
        "clicked": np.arange(ROWS) % 2,
        "row": np.arange(ROWS),
    }
)
SCHEMA = ctr.Schema({"item": ctr.Categorical(), "price": ctr.Numeric(), "tags": ctr.MultiValued()}).adapt(
    TABLE
)
ITEM = SCHEMA.input_name("item")


def joined(dataset):
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *dataset.as_numpy_iterator())


def order(dataset):
    return (joined(dataset)[ITEM] - 2).tolist()


@pytest.fixture
def beyond_memory(monkeypatch):
    monkeypatch.setattr(reading, "BATCH_ROWS", 7)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 100)
    monkeypatch.setattr(spool, "POOL_BYTES", 500)
    monkeypatch.setattr(spool, "PIECES_PER_POOL", 4)
    monkeypatch.setattr(spool, "_ROWS_IN_CACHE", 3)


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("shuffle", [False, True])
def test_rows_stay_whole_and_come_once(request, large, shuffle):
    expected = ctr.data.encode(TABLE, SCHEMA)
    if large:
        request.getfixturevalue("beyond_memory")
    dataset = make_dataset(
        TABLE, SCHEMA, label="clicked", weight="row", batch_size=16, shuffle=shuffle, seed=0
    )
    assert len(dataset) == 4
    assert [len(labels) for _, labels, _ in dataset] == [16, 16, 16, 2]
    assert dataset.element_spec[0][SCHEMA.input_name("tags")].shape.as_list() == [None, 3]
    inputs, labels, weights = joined(dataset)
    rows = weights.astype(int)
    assert sorted(rows) == list(range(ROWS))
    assert (rows.tolist() != sorted(rows)) == shuffle
    np.testing.assert_equal(inputs, {name: array[rows] for name, array in expected.items()})
    np.testing.assert_array_equal(labels, np.float32(rows % 2)[:, None], strict=True)


@pytest.mark.usefixtures("beyond_memory")
def test_each_epoch_is_new_and_a_seed_repeats_them():
    def epochs(seed=None):
        dataset = make_dataset(TABLE, SCHEMA, shuffle=True, seed=seed)
        return [order(dataset), order(dataset)]

    first, second = epochs(1)
    assert first != second
    assert epochs(1) == [first, second] != epochs(2)
    runs = []
    for seed in (3, 3, 4):
        keras.utils.set_random_seed(seed)
        runs.append(epochs())
    assert runs[0] == runs[1] != runs[2]


def test_workers_shuffle_alike_without_a_seed(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", "{}")
    assert order(make_dataset(TABLE, SCHEMA, shuffle=True)) == order(
        make_dataset(TABLE, SCHEMA, shuffle=True)
    )


def test_every_batch_of_a_sorted_file_is_a_fair_sample(monkeypatch):
    monkeypatch.setattr(spool, "POOL_BYTES", 80_000)
    rows = spool.Spool([[np.arange(1_000_000, dtype=np.int32)]])
    epoch = np.concatenate([rows.shuffled_pool(number, seed=0, epoch=0)[0] for number in range(rows.pools)])
    assert rows.pools == 50
    # A perfect shuffle puts half of a batch of 1,000 in the file's second half, give or take 0.016.
    assert (epoch.reshape(-1, 1000) >= 500_000).mean(axis=1).std() < 0.022


@given(
    sizes=st.lists(st.integers(1, 40), min_size=1, max_size=4),
    widths=st.lists(st.integers(1, 3), min_size=1, max_size=6),
    pool_bytes=st.integers(1, 2000),
    pieces=st.integers(1, 8),
    block_rows=st.integers(1, 50),
    layout=st.sampled_from("CF"),
)
def test_pools_hold_each_row_once_and_whole_at_any_size(
    sizes, widths, pool_bytes, pieces, block_rows, layout
):
    table = np.arange(sum(sizes) * sum(widths), dtype=np.int32).reshape(sum(sizes), -1).copy(layout)
    batches = np.split(table, np.cumsum(sizes)[:-1])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spool, "POOL_BYTES", pool_bytes)
        patch.setattr(spool, "PIECES_PER_POOL", pieces)
        patch.setattr(spool, "_ROWS_IN_CACHE", block_rows)
        rows = spool.Spool(np.hsplit(batch, np.cumsum(widths)[:-1]) for batch in batches)
        ordered = [rows.pool(n) for n in range(rows.pools)]
        shuffled = np.block([rows.shuffled_pool(n, 0, 0) for n in range(rows.pools)])
    assert [column.shape[1] for column in ordered[0]] == widths
    np.testing.assert_equal(np.block(ordered), table)
    np.testing.assert_equal(shuffled[shuffled[:, 0].argsort()], table)


@pytest.mark.usefixtures("beyond_memory")
def test_the_temporary_file_lives_exactly_as_long_as_it_is_needed(monkeypatch):
    spools = weakref.WeakSet()
    monkeypatch.setattr(encoded_rows, "Spool", lambda rows: spools.add(made := spool.Spool(rows)) or made)
    batches = iter(make_dataset(TABLE, SCHEMA, batch_size=10, shuffle=True).take(5))
    gc.collect()
    assert (len(list(batches)), len(spools)) == (5, 1)
    del batches
    gc.collect()
    assert not spools


@pytest.mark.usefixtures("beyond_memory")
def test_a_bad_label_is_refused_by_row_before_training(tmp_path):
    TABLE.assign(clicked=[*TABLE["clicked"][:-1], 2]).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(ValueError, match=r"'clicked' is the label, but row 51 of t\.csv holds '2'"):
        make_dataset(tmp_path / "t.csv", SCHEMA, label="clicked")


@pytest.mark.parametrize(
    ("cells", "guessed"), [([1, 2, 3, 4.5, 5], [1, 2, 3, 4.5, 5]), ([-1, 1, 1, -1, 1], [0, 1, 1, 0, 1])]
)
def test_regression_users_are_told_what_to_pass(cells, guessed):
    table = TABLE.head().assign(y=cells)
    with pytest.warns(UserWarning, match='task="regression"'):
        assert joined(make_dataset(table, SCHEMA, label="y"))[1].ravel().tolist() == guessed
    assert joined(make_dataset(table, SCHEMA, label="y", task="regression"))[1].ravel().tolist() == cells


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE.assign(clicked=1), {"label": "clicked"}, "1 in all 50 rows.*one class"),
        (TABLE, {"label": "row", "task": "binary"}, "row 2 of the DataFrame"),
        (TABLE, {"label": "clicked", "task": "ranking"}, "task must be"),
        (TABLE, {"label": "click"}, "Did you mean 'clicked'"),
        (TABLE, {"label": "price", "task": "regression"}, "both the label and a column"),
        (TABLE, {"weight": "row"}, "without a label"),
        (TABLE, {"batch_size": 0}, "batch_size=0"),
        (TABLE.head(0), {}, "no rows"),
        (TABLE.drop(columns="item"), {}, "'item' is missing"),
        (TABLE, {"schema": ctr.Schema({"item": ctr.Categorical()})}, "not adapted"),
    ],
)
def test_bad_input(table, options, message):
    with pytest.raises(ValueError, match=message):
        make_dataset(table, **{"schema": SCHEMA, **options})


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("lists", [tf.io.VarLenFeature(tf.string), tf.io.RaggedFeature(tf.string)])
def test_a_dataset_of_parsed_records(batched, lists):
    def record(row):
        example = tf.train.Example()
        example.features.feature["item"].bytes_list.value.append(row.item.encode())
        example.features.feature["price"].float_list.value.append(row.price)
        example.features.feature["tags"].bytes_list.value.extend(tag.encode() for tag in row.tags)
        return example.SerializeToString()

    spec = {"item": tf.io.FixedLenFeature([], tf.string), "price": tf.io.FixedLenFeature([1], tf.float32)}
    records = tf.data.Dataset.from_tensor_slices([record(row) for row in TABLE.itertuples()])
    raw = (records.batch(8) if batched else records).map(
        lambda r: tf.io.parse_example(r, spec | {"tags": lists})
    )
    assert ctr.Schema(dict(SCHEMA)).adapt(raw) == SCHEMA
    inferred = ctr.Schema.infer(raw, exclude=["item"])
    assert (type(inferred["price"]), type(inferred["tags"])) == (ctr.Numeric, ctr.MultiValued)
    np.testing.assert_equal(joined(make_dataset(raw, SCHEMA)), ctr.data.encode(TABLE, SCHEMA))


def test_datasets_that_are_not_tables():
    with pytest.raises(ValueError, match="never ends"):
        make_dataset(tf.data.Dataset.from_tensor_slices({"item": ["a"]}).repeat(), SCHEMA)
    with pytest.raises(TypeError, match="dicts of raw columns"):
        make_dataset(make_dataset(TABLE, SCHEMA, label="clicked"), SCHEMA)
