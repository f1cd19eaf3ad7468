"""Side tables, and labels that are comparisons."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_ctr.events.recipe import Recipe
from keras_ctr.runs.tables import join_sides, newer_sides, open_sides, with_sides
from keras_ctr.tables import Files, Join, open_table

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
        ({"id": [1], "age": [20]}, "Name the key.*ctr.Join"),
        ({"user": ["u1"], "age": [20]}, "None of the first 3 rows"),
        ({"user": [1]}, "would add nothing"),
    ],
)
def test_a_join_that_cannot_be_right_says_why(side, message):
    with pytest.raises(ValueError, match=message):
        joined(RATINGS, side)


def films_and_log():
    rng = np.random.default_rng(0)
    films = pd.DataFrame({"film": range(40), "genre": rng.choice(["war", "jazz"], 40)})
    log = pd.DataFrame({"user_id": rng.integers(30, size=200), "film": rng.integers(40, size=200)})
    return films, log.assign(rating=rng.integers(1, 6, 200))


@pytest.mark.parametrize(
    "namesake",
    [{"rating": np.arange(40) / 10 + 1}, {"rating": np.arange(40) % 5 + 1}, {"user_id": np.arange(40) % 7}],
)
def test_a_shared_column_that_is_no_key_is_not_part_of_it(namesake):
    films, log = films_and_log()
    pd.testing.assert_frame_equal(joined(log, films.assign(**namesake)), log.merge(films, how="left"))


def test_a_side_table_never_stands_in_for_the_label():
    films, log = films_and_log()
    with_means, sides = films.assign(rating=3.5), [open_table(films.assign(rating=3.5))]
    recipe = Recipe("rating>=4", joins=join_sides(open_table(log), sides)[1])
    tables = {"side_1": sides[0]}
    for known in (tables, newer_sides(recipe, tables, [open_table(with_means)])):
        assert with_sides(open_table(log[["film"]]), recipe, known).columns == ["film", "genre"]


@pytest.mark.filterwarnings("ignore:.*have no row")
@pytest.mark.parametrize("pairs", [3, 150])
def test_a_key_of_two_columns_is_kept_whole(pairs):
    _, log = films_and_log()
    log = log.rename(columns={"film": "film_id"})
    side = log[["user_id", "film_id"]].drop_duplicates().head(pairs).assign(wished=np.arange(pairs) + 0.5)
    pd.testing.assert_frame_equal(joined(log, side), log.merge(side, how="left"))


def test_a_key_with_conflicting_rows_is_not_saved_by_another_shared_column():
    films, log = films_and_log()
    films = pd.concat([films, films[:1].assign(genre="noir")]).assign(rating=np.arange(41) / 10)
    with pytest.raises(ValueError, match="2 different rows in which film is '0'"):
        joined(log, films)


@pytest.mark.parametrize("spelling", ["dict", "text", "path"])
def test_a_key_may_have_another_name_in_the_side_table(tmp_path, spelling):
    films, log = films_and_log()
    log, path = log.assign(id=range(len(log))), tmp_path / "films.csv"
    (side := films.rename(columns={"film": "id"})).to_csv(path, index=False)
    join = {"dict": Join(side, on={"film": "id"}), "text": Join(path, "film=id"), "path": f"{path}:film=id"}
    source, keys = join_sides(open_table(log), sides := open_sides(join[spelling], {}))
    pd.testing.assert_frame_equal(source.to_frame(), log.merge(films, how="left"))

    recipe = Recipe("rating", joins=keys)
    newer = newer_sides(recipe, {"side_1": sides[0]}, open_sides(side.assign(genre="noir"), {}))
    later = with_sides(open_table({"film": [3]}), recipe, newer).to_frame()
    assert later.to_dict("list") == {"film": [3], "genre": ["noir"]}


def test_each_tables_own_id_is_not_taken_for_the_key():
    films, log = films_and_log()
    log = log.rename(columns={"film": "film_id"}).assign(id=range(len(log)))
    with pytest.raises(ValueError, match=r"'id', but that seems to number the rows.*film_id.*ctr\.Join"):
        joined(log, films.rename(columns={"film": "id"}))


def test_each_table_of_a_join_keeps_its_own_notation(tmp_path):
    (tmp_path / "log.csv").write_text("film;views\na;1.200\n")
    (tmp_path / "films.csv").write_text("film;price;since\na;1,125;01.02.2024\nb;2,5;13.02.2024\n")
    sides = open_sides(tmp_path / "films.csv", {"decimal": ","})
    source, _ = join_sides(Files(tmp_path / "log.csv", decimal=","), sides)
    (batch,) = source.batches()
    found = [batch.numbers(name)[0] for name in ("views", "price", "since")]
    assert found == [1200, 1.125, pd.Timestamp("2024-02-01").timestamp()]
    assert source.options == {"decimal": ",", "settled": {"dayfirst": {"since": True}}}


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
    assert Files(tmp_path).to_frame()["device"].fillna("").tolist() == ["", "", "", "tv", "tv", "tv"]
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
