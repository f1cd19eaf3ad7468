"""Dates and numbers as text: what one table settles, what a run remembers, and what stays ambiguous."""

import json
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from keras_ctr import Files
from keras_ctr.runs.tables import open_like, settled_options
from keras_ctr.tables import open_table
from keras_ctr.tables.times import holds_times


@pytest.fixture
def save(tmp_path):
    def save(cells, name="t.csv", separator=";", **others):
        frame = pd.DataFrame({"item": "a", "x": cells, **others})
        frame.to_csv(tmp_path / name, sep=separator, index=False)
        return tmp_path / name

    return save


def numbers(table, rows=1000):
    return [number for batch in open_table(table).batches(["x"], rows) for number in batch.numbers("x")]


def seconds(*times):
    return [datetime(*time, tzinfo=UTC).timestamp() for time in times]


@pytest.mark.parametrize(
    "spelling",
    [
        *["%d-%b-%y", "%d.%m.%y", "%d-%m-%y", "%m.%d.%y", "%d%b%Y", "%d/%b/%y", "%Y-%b-%d", "%d. %B %Y"],
        *["%a %b %d %H:%M:%S +0000 %Y", "%a %b %d %H:%M:%S %Y", "%d %b %Y, %H:%M", "%d/%b/%Y:%H:%M:%S +0000"],
        *["%A, %B %dth, %Y", "%m/%d/%Y, %I:%M %p", "%d.%m.%y %H:%M", "%Y%m%dT%H%M%SZ", "%b %d, %y"],
    ],
)
def test_usual_spellings_of_times(spelling):
    times = [datetime(2024, 2, 4, 0, 10), datetime(1999, 11, 13, 18, 30), datetime(2012, 4, 10, 12, 5)]
    cells = [time.strftime(spelling) for time in times]
    expected = [datetime.strptime(cell, spelling).replace(tzinfo=UTC).timestamp() for cell in cells]
    assert holds_times(pa.array([*cells, "", None, "NA", "NA"]))
    assert numbers({"x": cells}, rows=1) == expected


@pytest.mark.parametrize(
    "cell", ["20240213", "1.2.10", "40-47-84", "Apollo 13 (1995)", "May", "10.0.0.1", "555-12-1234", "NA"]
)
def test_what_is_no_time(cell):
    assert not holds_times(pa.array([cell]))


@pytest.mark.parametrize(
    ("time_format", "cells"),
    [
        ("%y%m%d%H", [24020100, 24021305]),
        ("%y-%m-%d %Hh", ["24-02-01 00h", "24-02-13 05h"]),
        ("%Y年%m月%d日%H時", ["2024年02月01日00時", "2024-02-13 05:00"]),
    ],
)
def test_a_time_format_reads_the_rest_and_leaves_amounts_alone(save, time_format, cells):
    files = Files(save(cells, price=[2421, 7]), time_format=time_format)
    for table in (files, files.to_frame(), open_like({"x": cells, "price": [2421, 7]}, files.options)):
        (batch,) = open_table(table).batches()
        assert (batch.times("x") / 1e9).tolist() == seconds((2024, 2, 1), (2024, 2, 13, 5))
        assert batch.numbers("price").tolist() == [2421, 7]
        assert (batch.holds_times("x"), batch.holds_times("price")) == (True, False)


def test_a_time_that_breaks_the_format_is_refused(save):
    with pytest.raises(ValueError, match=r"(?s)row 3 .*format '%m/%d/%Y'"):
        numbers(Files(save(["01/02/2024", "13/02/2024"]), time_format="%m/%d/%Y"))


def test_short_dates_that_may_start_with_the_year_are_refused():
    with pytest.raises(ValueError, match=r"even the year.*time_format"):
        numbers({"x": [f"24-02-{day}" for day in range(10, 20)]})


def test_a_late_day_settles_the_order_for_the_whole_table(save):
    early, late = ["01/03/2024"] * 5, ["13/03/2024"]
    files = [save(early, "1.csv"), save(late, "2.csv")]
    for table in (save(early + late), files, {"x": early + late}):
        source = open_table(table)
        assert numbers(source.subset(lambda rows: rows < 2), rows=2) == seconds((2024, 3, 1)) * 2
        assert source.options == {"settled": {"dayfirst": {"x": True}}}
    assert numbers(next(Files(files).batches()).frame()) == seconds((2024, 3, 1)) * 5


def test_another_column_settles_the_order_unless_the_column_has_its_own():
    assert numbers({"y": ["03/13/2024"], "x": ["01/03/2024"]}) == seconds((2024, 1, 3))
    assert numbers({"y": ["03/13/2024"], "x": ["13/03/2024"]}) == seconds((2024, 3, 13))
    with pytest.raises(ValueError, match="could come first"):
        numbers({"version": ["14.2.10"], "x": ["01/03/2024"]})


def test_both_orders_in_one_column_are_refused():
    with pytest.raises(ValueError, match=r"(?s)row 1 .*day comes first.*row 0 of the table holds '13/03"):
        numbers({"x": ["13/03/2024", "03/14/2024"]}, rows=1)


def test_a_run_remembers_the_order_for_tables_that_do_not_show_theirs(save):
    remembered = json.loads(json.dumps(settled_options(Files(save(["13-01-2024"])))))
    path = save(["05-02-2024"], "later.csv")
    for later in (path, Files(path), pd.read_csv(path, sep=";"), {"X": ["05-02-2024"]}):
        assert numbers(open_like(later, remembered)) == seconds((2024, 2, 5))
        assert numbers(open_like(later, remembered).to_frame()) == seconds((2024, 2, 5))
    assert next(open_like(path, remembered).batches()).categories("x").values.to_pylist() == ["05-02-2024"]
    assert numbers(open_like(Files(path, dayfirst=False), remembered)) == seconds((2024, 5, 2))
    other_order = open_like({"x": ["05-02-2024", "05-13-2024"]}, remembered)
    assert numbers(other_order, rows=1) == seconds((2024, 5, 2), (2024, 5, 13))


def test_files_take_the_settings_that_they_lack_from_the_run(save):
    files = Files(save(["1.200,5"], separator=":"), separator=":")
    assert numbers(open_like(files, {"separator": ";", "decimal": ","})) == [1200.5]
    assert files.options == {"separator": ":"}


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-02-13", "9999-12-31"],
        ["2024-02-13 00:00:00.0000000", "9999-12-31 00:00:00.0000000"],
        ["13.02.2024", "31.12.9999"],
        [date(2024, 2, 13), date(9999, 12, 31)],
        np.array(["2024-02-13", "9999-12-31"], "datetime64[s]"),
    ],
)
def test_the_end_of_time_is_a_date_like_any_other(cells):
    assert numbers({"x": cells}) == seconds((2024, 2, 13), (9999, 12, 31))


@pytest.mark.skipif(pd.__version__ < "3", reason="Before 3, pandas reads mixed spellings as nanoseconds.")
@pytest.mark.parametrize("first", ["2024-02-13 00:00:00Z", "13 Feb 2024"])
def test_the_end_of_time_is_read_among_other_spellings(first):
    cells = [first, "9999-12-31 00:00:00.0000000"]
    assert numbers({"x": cells}) == seconds((2024, 2, 13), (9999, 12, 31))


@pytest.mark.parametrize("year", [1, 1677, 2262, 2999])
@pytest.mark.parametrize("zone", ["", "Z"])
def test_a_year_that_nanoseconds_cannot_reach_does_not_overflow(year, zone):
    cells = [f"2024-02-13 00:00:00.0000000{zone}", f"{year:04}-06-01 00:00:00.0000000{zone}"]
    assert numbers({"x": cells}) == seconds((2024, 2, 13), (year, 6, 1))


@pytest.mark.parametrize("separator", ";\t")
def test_points_that_may_mark_thousands_are_refused(save, separator):
    path = save(["950", "1.200", "12.500"], separator=separator)
    with pytest.raises(ValueError, match=r"(?s)row 3 of t\.csv holds '1\.200'.*decimal=','"):
        numbers(path)
    assert numbers(Files(path, decimal=",")) == [950, 1200, 12500]
    assert numbers(Files(path, decimal=".")) == [950, 1.2, 12.5]


@pytest.mark.parametrize(
    ("separator", "cells", "others"),
    [
        (",", ["950", "1.200", "12.500"], {}),
        ("\t", ["950.000", "1.200", "12.500"], {}),
        (";", ["950", "1.200", "0.125"], {}),
        (";", ["950", "1.200", "12.500"], {"price": "9.99"}),
    ],
)
def test_points_that_the_table_shows_to_be_decimal_are_read(save, separator, cells, others):
    assert numbers(save(cells, separator=separator, **others), rows=1) == list(map(float, cells))


def test_a_run_remembers_that_points_are_decimal(save):
    numbers(trained := Files(save(["1.125", "2.5"])))
    assert numbers(open_like(save(["1.200"], "later.csv"), trained.options)) == [1.2]


@pytest.mark.parametrize("rows", [1, 1000])
def test_a_decimal_point_contradicts_decimal_commas(save, rows):
    with pytest.raises(ValueError, match=r"row 3 of t\.csv holds '2\.5', which contradicts"):
        numbers(Files(save(["1.125", "2.5", "12.990"]), decimal=","), rows)
