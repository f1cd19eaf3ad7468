import numpy as np
import pandas as pd
import pytest
from event_logs import logs
from hypothesis import given
from hypothesis import strategies as st

from keras_ctr.data import add_history, latest_history

KEYS = {"user": "user", "time": "time"}
SEEN = {**KEYS, "columns": {"seen": "item"}}


def cells(column):
    return [list(cell) for cell in column]


def naive_history(log, user, before, where, max_length, column):
    events = [
        row
        for row in log.to_dict("records")
        if user and row["user"] == user and row["time"] < before and (where is None or row[where])
    ]
    return [row[column] for row in sorted(events, key=lambda row: row["time"])][-max_length:]


@given(logs(), st.sampled_from([None, "clicked"]), st.integers(1, 5))
def test_histories_equal_a_naive_loop(log, where, max_length):
    columns = {"items": "item", "categories": "category"}
    untouched = log.copy()
    rows = add_history(log, **KEYS, columns=columns, where=where, max_length=max_length)
    latest = latest_history(log, **KEYS, columns=columns, where=where, max_length=max_length)

    pd.testing.assert_frame_equal(log, untouched)
    pd.testing.assert_frame_equal(rows.drop(columns=list(columns)), log)
    assert latest["user"].tolist() == [user for user in log["user"].unique() if user]
    for name, column in columns.items():
        assert cells(rows[name]) == [
            naive_history(log, row.user, row.time, where, max_length, column) for row in log.itertuples()
        ]
        assert cells(latest[name]) == [
            naive_history(log, user, np.inf, where, max_length, column) for user in latest["user"]
        ]


SECONDS = pd.Series([1_700_000_060, 1_700_000_000, 1_700_000_060, 1_700_000_001])
MOMENTS = pd.to_datetime(SECONDS, unit="s")


@pytest.mark.parametrize(
    "times",
    [
        SECONDS * 1000,
        SECONDS / 4,
        SECONDS.astype(str),
        SECONDS - 1_699_999_940 + 2**60,
        MOMENTS,
        MOMENTS.dt.tz_localize("Asia/Tokyo"),
        MOMENTS.astype(str),
        [
            "2024-01-01T12:00:00+00:00",
            "2024-01-01T13:00:00+05:00",
            "2024-01-01T07:00:00-05:00",
            "2024-01-01T09:00:00Z",
        ],
    ],
    ids=["ms", "fractional", "text", "beyond float", "datetime", "zoned", "iso", "offsets"],
)
def test_every_time_type_orders_alike(times):
    rows = add_history({"user": ["a"] * 4, "time": times, "item": [1, 2, 3, 4]}, **SEEN)
    assert cells(rows["seen"]) == [[2, 4], [], [2, 4], [2]]


def test_spellings_of_an_id_are_one_user():
    log = {"user": [7, "7", 7.0, "007"], "time": [1, 2, 3, 4], "item": list("wxyz")}
    assert cells(add_history(pd.DataFrame(log), **SEEN)["seen"]) == [[], ["w"], ["w", "x"], []]


@pytest.mark.parametrize("dtype", ["Int64", "category"])
def test_a_long_id_beside_a_gap_is_not_rounded(dtype):
    items = pd.Series([2**60 + 1, None, 3], dtype="Int64").astype(dtype)
    rows = add_history(pd.DataFrame({"user": "a", "time": [1, 2, 3], "item": items}), **SEEN)
    assert list(rows["seen"][2]) == [2**60 + 1, None]


def test_a_cell_cannot_be_changed_under_its_neighbours():
    rows = add_history({"user": [1, 1], "time": [1, 2], "item": [5, 6]}, **SEEN)
    with pytest.raises(ValueError, match="read-only"):
        rows["seen"][1][0] = 0


def test_a_users_events_are_joined_across_files_and_survive_parquet(tmp_path):
    (tmp_path / "1.csv").write_text("user,time,item\na,1,x\nb,2,y\n")
    (tmp_path / "2.csv").write_text("Item,User,TIME\nz,b,3\nw,a,4\n")
    add_history(str(tmp_path / "*.csv"), **SEEN).to_parquet(tmp_path / "rows.parquet")
    assert cells(pd.read_parquet(tmp_path / "rows.parquet")["seen"]) == [[], [], ["y"], ["x"]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"columns": {"seen": "items"}}, "(?s)'items'.*Did you mean 'item'"),
        ({"columns": {"item": "item"}}, "already has a column 'item'"),
        ({"columns": ["item"]}, "Pass a dict"),
        ({"max_length": 0}, "max_length=0"),
        ({"time": "item"}, "'item'.*'soon'"),
        ({"time": "gap"}, "'gap'"),
        ({"where": "item"}, "'item'.*'soon'"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    log = {"user": [1, 1], "time": [1, 2], "item": ["soon", "late"], "gap": [1.0, np.nan]}
    with pytest.raises(ValueError, match=message):
        add_history(log, **{**SEEN, **change})
