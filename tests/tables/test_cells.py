"""What a cell means, whichever type it comes in."""

import re
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_ctr.events.event_log import EventLog
from keras_ctr.tables import Batch, open_table


def batch_of(cells):
    return next(open_table({"x": cells}).batches())


def lists_of(cells, separator="|"):
    lists = batch_of(cells).lists("x", separator)
    return [part.tolist() for part in np.split(np.array(lists.items.text().to_pylist()), lists.offsets[1:-1])]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([7, 7.0, "7", "7.0", " 7\xa0", np.int8(7), b"7", Decimal("7.00")], ["7"] * 8),
        (["007", "007.0", "1.10", "1.1", "NA", "nan", "1e5", "a b"],) * 2,
        ([None, np.nan, "", "  ", pd.NA, pd.NaT], [""] * 6),
        ([None, None], ["", ""]),
        (np.array([7, np.nan, 1.1, -0.0, 0.0, 1e15]), ["7", "", "1.1", "0", "0", "1" + "0" * 15]),
        (np.array([1.1, 16_000_000], np.float32), ["1.1", "16000000"]),
        ([10**30, -1, 2**60 + 1, None], [str(10**30), "-1", str(2**60 + 1), ""]),
        ([2**60 + 1, np.nan], [str(2**60 + 1), ""]),
        (np.array([2**64 - 1], np.uint64), [str(2**64 - 1)]),
        ([True, "TRUE", "true", False, "False"], ["true"] * 3 + ["false"] * 2),
        (np.array([True, False]), ["true", "false"]),
        (pd.Categorical(["b", None, "a"], ["z", "a", "b"]), ["b", "", "a"]),
        (pd.array([3, None], "Int64"), ["3", ""]),
        (np.array([b"a", b"bc"]), ["a", "bc"]),
        (np.array([[3], [4]]), ["3", "4"]),
        (pd.to_datetime(["2024-03-01 00:00", "2024-03-01 10:30"]), ["2024-03-01", "2024-03-01 10:30:00"]),
        (pd.cut([1, 9], [0, 5, 10]), ["(0, 5]", "(5, 10]"]),
        ([UUID(int=1)], [str(UUID(int=1))]),
    ],
)
def test_a_category_is_text(cells, expected):
    categories = batch_of(cells).categories("x")
    assert categories.text().to_pylist() == expected
    assert sorted(categories.values.to_pylist()) == sorted(set(expected))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (pd.Series([None, *range(10**18, 10**18 + 50)], dtype=float), "float64"),
        (np.array([7, 2**24 + 2], np.float32), "float32"),
        (["7", "1.23457E+18"], "spreadsheet"),
        (["7", "1,23457E+11"], "spreadsheet"),
    ],
)
def test_ids_that_have_lost_digits_are_refused(cells, message):
    for read in (Batch.ids, Batch.users, lambda batch, name: batch.lists(name, "|")):
        with pytest.raises(ValueError, match=rf"(?s)row 1 of the table.*{message}.*merged"):
            read(batch_of(cells), "x")


def test_ids_that_floats_or_exponents_hold_exactly_are_kept():
    assert batch_of(np.array([2.0**53, np.nan])).ids("x").text().to_pylist() == [str(2**53), ""]
    assert batch_of(["1e+05", "12e45678", "+49"]).ids("x").text().to_pylist() == ["1e+05", "12e45678", "+49"]


def test_na_is_no_user_but_is_a_category():
    cells = ["NA", "ann", "NULL", "", "Nan", "NA", "\\N", "ann"]
    assert batch_of(cells).users("x").text().to_pylist() == ["", "ann", "", "", "Nan", "", "", "ann"]
    assert batch_of(cells).categories("x").text().to_pylist() == cells
    users, anonymous = EventLog({"x": cells}).users("x")
    assert anonymous.tolist() == [True, False, True, True, False, True, True, False]
    assert len(set(users)) == 7


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([None, np.nan, "", [], " "], [[]] * 5),
        (np.array([np.nan, np.nan]), [[], []]),
        (["a | b", "c", "a||7.0"], [["a", "b"], ["c"], ["a", "", "7"]]),
        ([["ab"], "cd|ef", ("g", 7.0), np.array([1, 2])], [["ab"], ["cd", "ef"], ["g", "7"], ["1", "2"]]),
        ([["ab"], "cd"], [["ab"], ["cd"]]),
        ([np.array([1.0, np.nan]), np.array([]), None], [["1", ""], [], []]),
        (np.array([[1, 2], [3, 4]]), [["1", "2"], ["3", "4"]]),
        (np.array([5.0, np.nan]), [["5"], []]),
        (["['a, b', \"it's\"]", "[1. 2.]", "[]", "x|y"], [["a, b", "it's"], ["1", "2"], [], ["x", "y"]]),
        ([r'["caf\u00e9", "\ud83d\ude00", "a\/b", "\"", NaN]'], [["café", "😀", "a/b", '"', ""]]),
        ([str(["a\\b", "'\"", "a\tb", "x[1]", "..."])], [["a\\b", "'\"", "a\tb", "x[1]", "..."]]),
        (["('a', 'b')", "{1,2}", "(7,)", "set()", "[b'a']"], [["a", "b"], ["1", "2"], ["7"], [], ["a"]]),
        (["(none)", "[new] a|b", "wait ... what"], [["(none)"], ["[new] a", "b"], ["wait ... what"]]),
        (["[np.int64(3), None]", "[np.str_('a')]"], [["3", ""], ["a"]]),
    ],
)
def test_list_cells(cells, expected):
    assert lists_of(cells) == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([1, "2.5", None], [1, 2.5, np.nan]),
        (["1", " 2.5 ", "", "N/A", "-", "inf", "1e400"], [1, 2.5, *[np.nan] * 5]),
        ([str(10**25), "007"], [1e25, 7]),
        (np.array([np.inf, 2**60]), [np.nan, 2**60]),
        ([True, None, False], [1, np.nan, 0]),
        ([Decimal("1.25")], [1.25]),
        (["1970-01-02", "", "1970-01-01T01:00:00+01:00"], [86_400, np.nan, 0]),
        ([date(1970, 1, 2), datetime(1970, 1, 1, 1)], [86_400, 3600]),
        ([date(1970, 1, 2), None], [86_400, np.nan]),
        (pd.to_datetime(["1970-01-01 09:00"]).tz_localize("Asia/Tokyo"), [0]),
        (pd.to_timedelta([90, None], unit="s"), [90, np.nan]),
        (["13/01/1970", "02/01/1970"], [12 * 86_400, 86_400]),
        (["01/13/1970", "01/02/1970"], [12 * 86_400, 86_400]),
    ],
)
def test_numbers(cells, expected):
    np.testing.assert_equal(batch_of(cells).numbers("x").tolist(), expected)


@pytest.mark.parametrize(
    ("method", "cells", "message"),
    [
        ("numbers", ["1", "0x10"], "plain number"),
        ("numbers", ["1", "2024-03-01", "3"], "plain number"),
        ("numbers", ["1", "12,50"], "decimal=','"),
        ("numbers", [[1], [2, 3]], "MultiValued or History"),
        ("categories", [["a"], ["b", "c"]], "MultiValued or History"),
        ("categories", [b"a", b"\xff"], "UTF-8"),
        ("categories", ["a", b"\xff"], "UTF-8"),
        ("labels", [1, 2, 0], 'task="regression"'),
        ("labels", [1, 0.5], 'task="regression"'),
        ("labels", ["yes", "maybe"], "Correct or drop"),
        ("labels", [1, None], "is empty"),
        ("labels", np.array([1, np.nan]), "Correct or drop"),
        ("labels", [0, -1, 1, 0], "two outcomes"),
        ("weights", [1, -1], "0 or more"),
        ("weights", [1, 1e39], "finite"),
        ("times", [1, None], "every row a time"),
        ("times", ["2024-03-01", "yesterday"], "Write times like"),
        ("times", ["2024-03-01", "2024-02-30"], "Write times like"),
        ("times", ["2024-03-01", "2024-13-01"], "Write times like"),
        ("times", ["2024-03-01", "01/02/2024"], "dayfirst"),
        ("times", ["2024-03-01", "2024-03-01 10:00:00 EST"], "no name of a zone"),
        ("times", ["2024-03-01", "2024-03-01 10:00 Etc/GMT+2"], "no name of a zone"),
        ("times", [1_700_000_000, 0, 1_700_000_000_000], "unit is unclear"),
        ("times", [1_700_000_000, 99_999_999_999_999, 1_700_000_001], "unit is unclear"),
        ("times", np.array(["2024", "9999"], "datetime64[s]"), "1678"),
    ],
)
def test_a_bad_cell_is_refused_by_row(method, cells, message):
    with pytest.raises(ValueError, match=rf"(?s)Column 'x'.*row 1 of the table.*{message}"):
        getattr(batch_of(cells), method)("x")


def test_regression_labels_stay_as_they_are():
    assert batch_of(["-1", "4.5"]).labels("x", "regression").tolist() == [-1, 4.5]
    with pytest.raises(ValueError, match=r"(?s)row 1 .*finite"):
        batch_of([1, np.inf]).labels("x", "regression")


@pytest.mark.parametrize(
    "cell",
    [
        *(f"2024-03-13 10:00:00 {zone}" for zone in ["GMT+0200", "UTC+02:00", "utc +2", "+0200 EET"]),
        *(f"2024-03-13 03:00:00{zone}" for zone in [" UTC-5", " GMT\N{MINUS SIGN}05:00", "-05:00"]),
        "Wed Mar 13 2024 10:00:00 GMT+0200 (Eastern European Standard Time)",
        "2024-03-13T09:00+01:00[Europe/Paris]",
        "March 13, 2024 at 1:30 PM UTC+5:30",
        "Wed, 13 Mar 2024 08:00:00 GMT",
        "2024-03-13 08:00:00,000",
    ],
)
def test_offsets_keep_their_sign_and_their_row(cell):
    times = batch_of([cell, "2024-03-13 09:00:00", "2024-03-13 09:00:00 GMT+0000"]).times("x")
    assert times.tolist() == [datetime(2024, 3, 13, hour, tzinfo=UTC).timestamp() * 1e9 for hour in (8, 9, 9)]


@pytest.mark.parametrize("per_second", [1, 1000])
def test_a_zero_among_times_of_one_unit_is_1970(per_second):
    seconds = np.array([1_700_000_000, 0, 1_700_000_005])
    np.testing.assert_equal(batch_of(seconds * per_second).times("x"), seconds * 10**9)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (str(np.arange(2000)), "cut short"),
        (str(np.arange(2000).astype(str)), "cut short"),
        ("[1, 2, …, 9]", "cut short"),
        ("['a', 'b', 'c", "cut short"),
        ("[[1, 2], [3]]", "not another list"),
    ],
)
def test_a_printed_list_that_lost_items_or_is_nested(cell, message):
    with pytest.raises(ValueError, match=rf"(?s)row 1 of.*{message}"):
        lists_of(["[1]", cell])


def test_epoch_units_may_be_mixed_and_nanoseconds_stay_exact():
    cells = [1_700_000_000, 1_700_000_000_001, 1_700_000_000_000_000_001]
    assert (batch_of(cells).times("x") - 1_700_000_000 * 10**9).tolist() == [0, 10**6, 1]


@given(st.lists(st.integers(0, 17).flatmap(lambda digits: st.integers(0, 10**digits)), min_size=1))
def test_a_counter_keeps_its_order(counter):
    times = batch_of([0, *sorted(set(counter) - {0})]).times("x")
    assert (np.diff(times) > 0).all()


SPELLINGS = ["", " ", "7", "7.0", "A", "true", "True", "FALSE", "é", *(f"a{gap}" for gap in " \t\n\f\r\xa0")]


@given(st.lists(st.none() | st.sampled_from(SPELLINGS), min_size=1))
def test_each_category_is_listed_once_in_one_spelling(cells):
    def spelled(cell):
        text = re.sub(r"\.0$", "", (cell or "").strip())
        return text.lower() if text in ("True", "FALSE") else text

    categories = batch_of(cells).categories("x")
    assert categories.text().to_pylist() == [spelled(cell) for cell in cells]
    assert sorted(categories.values.to_pylist()) == sorted(set(map(spelled, cells)))


@pytest.mark.parametrize("gap", " \t\n\f\r\xa0")
def test_each_kind_of_space_is_trimmed_when_it_is_the_only_flaw(gap):
    assert batch_of([f"a{gap}", "a"]).categories("x").values.to_pylist() == ["a"]


def test_too_many_items():
    with pytest.raises(ValueError, match=r"(?s)row 1 .*100,000 items"):
        lists_of([[1], [1] * 100_001])
