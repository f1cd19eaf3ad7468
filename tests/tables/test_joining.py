"""Side tables, and labels that are comparisons."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_ctr.tables import Files, open_table
from keras_ctr.training.run_tables import join_sides

RATINGS = pd.DataFrame({"user": [1, 2, 1], "film": ["a", "b", "b"], "rating": [5, 3.5, 4]})


def joined(table, *sides):
    return join_sides(open_table(table), list(map(open_table, sides)))[0].to_frame()


@settings(max_examples=10)
@given(st.lists(st.integers(0, 5), max_size=12), st.sets(st.integers(1, 5)))
@pytest.mark.filterwarnings("ignore:.*have no row")
def test_a_join_is_pandas_left_merge_whatever_the_keys_types(keys, known):
    rows, side = pd.DataFrame({"id": [0, *keys]}), pd.DataFrame({"id": [0, *known]})
    side["x'; DROP TABLE side"] = side["id"] / 2
    found = joined(rows, side.astype({"id": float}).astype({"id": str}).rename(columns={"id": "ID"}))
    pd.testing.assert_frame_equal(found, rows.merge(side, how="left"), check_dtype=False)


@pytest.mark.parametrize(
    ("side", "message"),
    [
        ({"user": [1, 1, 2], "age": [20, 30, 40]}, "2 different rows in which user is '1'"),
        ({"id": [1], "age": [20]}, "Give the key the same name"),
        ({"user": ["u1"], "age": [20]}, "None of the first 3 rows"),
        ({"user": [1]}, "would add nothing"),
    ],
)
def test_a_join_that_cannot_be_right_says_why(side, message):
    with pytest.raises(ValueError, match=message):
        joined(RATINGS, side)


def test_missing_keys_are_counted_and_a_repeated_row_is_one():
    with pytest.warns(UserWarning, match="1 of the 3 rows .* user is '2'"):
        assert joined(RATINGS, {"user": [1, 1], "age": ["x", "x"]})["age"].isna().tolist() == [
            False,
            True,
            False,
        ]


def test_different_tables_are_not_shards_but_a_shard_may_gain_a_column(tmp_path):
    RATINGS.to_csv(tmp_path / "1.csv", index=False)
    RATINGS.assign(device="tv").to_csv(tmp_path / "2.csv", index=False)
    assert len(Files(tmp_path).to_frame()) == 6
    (tmp_path / "users.csv").write_text("user,age\n1,20\n")
    with pytest.raises(ValueError, match=r"(?s)not parts of one table.*join="):
        Files(tmp_path).to_frame()


def test_movielens_files_are_read_as_they_come(tmp_path):
    (tmp_path / "ratings.dat").write_text("7::1::5::978300760\r\n\r\n")
    (tmp_path / "movies.dat").write_bytes("1::Léon: The Pro (1994)::Crime|Drama\n".encode("latin-1"))
    rows = joined(tmp_path / "ratings.dat", tmp_path / "movies.dat")
    assert rows.iloc[0].tolist() == ["7", "1", "5", "978300760", "Léon: The Pro (1994)", "Crime|Drama"]


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("rating>=4", [1, 0, 1]),
        ("Rating < 4", [0, 1, 0]),
        ("film=='b'", [0, 1, 1]),
        ("rating!=5.0", [0, 1, 1]),
    ],
)
def test_a_label_may_be_a_comparison(label, expected):
    np.testing.assert_equal(next(open_table(RATINGS).batches([label])).labels(label), expected)


@pytest.mark.parametrize(
    ("table", "label", "message"),
    [
        (RATINGS, "ratin>=4", "Did you mean 'rating'"),
        (RATINGS, "rating>=four", "takes a number"),
        ({"rating": [1, None]}, "rating>=4", "row 1 of the table is empty"),
    ],
)
def test_a_comparison_that_cannot_be_made_says_why(table, label, message):
    with pytest.raises(ValueError, match=message):
        next(open_table(table).batches([label])).labels(label)


def test_a_column_that_is_named_like_a_comparison_is_read_as_it_stands():
    assert open_table({"age>30": [0], "age": [40]}).to_frame(["age>30"]).iloc[0, 0] == 0


def test_a_bad_cell_of_a_side_table_names_that_table(tmp_path):
    (tmp_path / "films.csv").write_text("film,price\na,1.5\nb,about 2\n")
    source, _ = join_sides(open_table(RATINGS), [Files(tmp_path / "films.csv")])
    with pytest.raises(ValueError, match=r"row 1 of the DataFrame joined with films\.csv holds 'about 2'"):
        next(source.batches(["price"])).numbers("price")
