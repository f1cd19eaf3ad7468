"""A CSV file as people save it gives the clean file's result, or a message that names the cause."""

import csv
import gzip
import io
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_ctr import Files
from keras_ctr.tables import open_table

NAMES = ["item", "country", "price", "time", "clicked"]
HEADER = "item,country,price,time,clicked\n"
ROWS = "007,NA,1234.5,2024-03-01 10:00:00,1\n7,Côte,,2024-03-02 00:00:00,0\n12,US,-3,2024-04-05 13:30:00,1\n"
CLEAN = HEADER + ROWS
SECONDS = [datetime(2024, *t, tzinfo=UTC).timestamp() for t in [(3, 1, 10), (3, 2), (4, 5, 13, 30)]]
EXPECTED = {
    "item": ["007", "7", "12"],
    "country": ["NA", "Côte", "US"],
    "price": [1234.5, np.nan, -3],
    "time": [int(seconds) * 10**9 for seconds in SECONDS],
    "clicked": [1, 0, 1],
}


def read(table):
    (batch,) = open_table(table).batches(NAMES)
    return {
        "item": batch.categories("item").text().to_pylist(),
        "country": batch.categories("country").text().to_pylist(),
        "price": batch.numbers("price").tolist(),
        "time": batch.times("time").tolist(),
        "clicked": batch.labels("clicked").tolist(),
    }


def with_column(name, cells, separator=","):
    frame = pd.read_csv(io.StringIO(CLEAN), dtype=str, keep_default_na=False)
    return frame.assign(**{name: cells}).to_csv(index=False, sep=separator)


@pytest.fixture
def save(tmp_path):
    def save(content, name="clicks.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "separator-only rows": CLEAN.replace("\n", "\n,,,,\n , ,\n"),
    "title": "Clicks, March\n\n" + CLEAN,
    "padded title": "Clicks,,,,\nExported,2024-05-01,,,\n,,,,\n" + CLEAN,
    "title of two lines": '"Clicks\nMarch"\n' + CLEAN,
    "excel separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "stray spaces": CLEAN.replace(",", " , "),
    "quotes after spaces": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separator in the header": HEADER.replace("\n", ",\n") + ROWS,
    "trailing separator in the rows": HEADER + ROWS.replace("\n", ",\n"),
    "header in capitals": HEADER.upper() + ROWS,
    "joined files": HEADER + ROWS.replace("\n", "\n" + HEADER, 1),
    "other order": "".join(",".join(line.split(",")[::-1]) + "\n" for line in CLEAN.splitlines()),
    "pandas index": pd.read_csv(io.StringIO(CLEAN), dtype=str, keep_default_na=False).to_csv(),
    "ids as floats": with_column("item", ["007", "7.0", "12.00"]),
    "n/a": with_column("price", ["1234.5", "n/a", "-3"]),
    "signs and exponents": with_column("price", ["+1.2345E3", "NULL", "\N{MINUS SIGN}3"]),
    "signed labels": with_column("clicked", ["+1", "-1", "1.0"]),
    "true and false": with_column("clicked", ["TRUE", "false", "True"]),
    "yes and no": with_column("clicked", ["yes", "No", " Y"]),
    "epoch seconds": with_column("time", [int(seconds) for seconds in SECONDS]),
    "epoch milliseconds": with_column("time", [int(seconds) * 1000 for seconds in SECONDS]),
    "time zones": with_column("time", ["2024-03-01T11:00:00+01:00", "2024-03-02", "2024-04-05T13:30Z"]),
    "month names": with_column("time", ["1 Mar 2024 10:00", "March 2, 2024", "Apr 5, 2024 1:30 PM"]),
}


@pytest.mark.parametrize("name", SAME)
def test_saved_another_way(save, name):
    path = save(SAME[name])
    np.testing.assert_equal(read(path), EXPECTED)
    assert sorted(column.lower() for column in Files(path).columns) == sorted(NAMES)


def test_gzip(save):
    np.testing.assert_equal(read(save(gzip.compress(CLEAN.encode()), "clicks.csv.gz")), EXPECTED)


AMBIGUOUS = {
    "decimal commas": (with_column("price", ["1.234,5", "", "-3,0"], ";"), {"decimal": ","}),
    "thousands": (with_column("price", ["1,234.5", "", "-3"]), {"decimal": "."}),
    "day first": (
        with_column("time", ["1.3.2024 10:00", "02.03.2024", "05/04/24 13:30"]),
        {"dayfirst": True},
    ),
    "month first": (
        with_column("time", ["3/1/2024 10:00", "3/2/24", "4/5/2024 1:30 PM"]),
        {"dayfirst": False},
    ),
    "windows encoding": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "utf-16": (CLEAN.replace(",", "\t").encode("utf-16"), {"encoding": "utf-16"}),
    "no header": (ROWS, {"names": NAMES}),
    "no header, with a mark": ("\ufeff" + ROWS, {"names": NAMES}),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_the_message_names_the_option_that_settles_it(save, name):
    content, options = AMBIGUOUS[name]
    with pytest.raises(ValueError, match=rf"(?s)clicks\.csv.*{next(iter(options))}="):
        read(save(content))
    files = Files(save(content), **options)
    np.testing.assert_equal(read(files), EXPECTED)
    np.testing.assert_equal(read(files.to_frame()), EXPECTED)


def test_decimal_and_dayfirst_leave_ids_and_lists_alone(save):
    text = "item;tags;price;sku\n1.234;3,4;12,50;1-2-3456\n1234;5,6;1,25;1234-5-6\n"
    (batch,) = Files(save(text), decimal=",", dayfirst=True).batches()
    assert batch.categories("item").text().to_pylist() == ["1.234", "1234"]
    assert batch.categories("sku").text().to_pylist() == ["1-2-3456", "1234-5-6"]
    assert batch.lists("tags", ",").items.text().to_pylist() == ["3", "4", "5", "6"]
    assert batch.take(np.array([1, 0])).numbers("price").tolist() == [1.25, 12.5]
    assert batch.frame(as_written=["tags"]).iloc[0].tolist() == ["1.234", "3,4", "12.50", "1-2-3456"]


@pytest.mark.parametrize("separator", "\t,")
@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize(("opens", "closes"), [(3, 12), (3, 4), (500, 900)])
def test_rows_never_vanish_between_stray_quotes(save, separator, position, opens, closes):
    titles = ["plain"] * 1000
    titles[opens], titles[closes] = '"Big sale', 'screen 24"'
    rows = [["ad", "clicked"], *([f"ad{row}", str(row % 2)] for row in range(1000))]
    for row, title in zip(rows, ["title", *titles], strict=True):
        row.insert(position, title)
    path = save("\n".join(map(separator.join, rows)))
    with pytest.raises(ValueError, match=rf"(?s)Row {opens + 2} of clicks\.csv opens a quote.*quoted=False"):
        Files(path).to_frame(["clicked"])
    assert Files(path, quoted=False).to_frame()["title"].tolist() == titles
    assert len(Files(path, quoted=True).to_frame()) == 1000 - (closes - opens)


SALES = "brand,price,clicked\n" + "".join(f"b{row},{row}.5,{row % 2}\n" for row in range(12))


@pytest.mark.parametrize(
    "totals",
    [
        "Total,72,6",
        "Grand total:,,6\n,,",
        "SUMME,72.00,",
        ",72,6",
        "Total,72,6\nAverage,6,0.5",
        "Mean,6,0.50",
    ],
)
def test_totals_below_a_file_are_left_out(save, totals):
    assert Files(save(SALES + totals)).to_frame(["clicked"])["clicked"].tolist() == ["0", "1"] * 6


@pytest.mark.parametrize("row", ["Total,3.5,1", "Mean Girls,6,0.5", ",72,1", "Total,1,0\nb,0,0\nTotal,73,1"])
def test_a_last_row_that_is_no_total_is_kept(save, row):
    assert len(Files(save(SALES + row)).to_frame()) == 12 + len(row.splitlines())


def test_totals_below_a_dataframe_are_named():
    with pytest.raises(ValueError, match="Row 12 of the DataFrame sums up"):
        open_table(pd.read_csv(io.StringIO(SALES + "Total,72,6")))
    assert len(open_table(pd.read_csv(io.StringIO(SALES + "Total,3.5,1"))).to_frame()) == 13


def test_prose_of_several_lines_is_one_cell(save):
    path = save('id,text,clicked\n1,"Hi, there\nbye, now",0\n2,plain,1\n')
    assert Files(path).to_frame()["text"].tolist() == ["Hi, there\nbye, now", "plain"]


def test_a_row_that_equals_default_names_is_kept(save):
    assert Files(save("0,1\n5,0\n0,1\n")).to_frame()["0"].tolist() == ["5", "0"]


def test_names_may_repeat_the_header(save):
    np.testing.assert_equal(read(Files(save(CLEAN), names=NAMES)), EXPECTED)
    np.testing.assert_equal(read(Files(save(SAME["other order"]), names=NAMES)), EXPECTED)
    with pytest.raises(ValueError, match="a header of its own"):
        read(Files(save("a,b,c,d,e\n" + ROWS), names=NAMES))
    with pytest.raises(ValueError, match=r"Row 1 of clicks\.csv has 4 cells"):
        read(Files(save("1,US,2,3\n" + ROWS), names=NAMES))
    with pytest.raises(ValueError, match=r"2 names.*5 cells"):
        read(Files(save(ROWS), names=["a", "b"]))


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("0,1,2\n5,6,7\n", ["0", "1", "2"]),
        ("user,2023,2024,clicked\na,5,6,1\nb,7,8,0\n", ["user", "2023", "2024", "clicked"]),
        ("a,,c\n1,2,3\n4,5,6\n", ["a", "column_2", "c"]),
        ("user,item\nann,tea\nbob,\n", ["user", "item"]),
        (",item\n0,a\n1,b\n", ["item"]),
        ("item\n7\n8\n", ["item"]),
        ("genres\na|b\nc\nd|e\n", ["genres"]),
        ("tags,user\na;b;c,1\nd;e;f,2\n", ["tags", "user"]),
        ("price;weight\n1,5;2,5\n3,5;4,5\n", ["price", "weight"]),
        ("Clicks,March,\nuser,item,clicked\n1,2,1\n", ["user", "item", "clicked"]),
    ],
)
def test_unusual_headers(save, content, columns):
    assert Files(save(content)).columns == columns


@pytest.mark.parametrize("label", [["1"], []])
def test_criteo_needs_no_names(save, label):
    row = "\t".join([*label, "", *["3"] * 12, *["68fd1e64"] * 25, ""]) + "\n"
    frame = Files(save(row * 3, "day_0")).to_frame()
    assert frame.shape == (3, 39 + len(label))
    assert frame.loc[0, ["I1", "I13", "C1", "C26"]].tolist() == ["", "3", "68fd1e64", ""]


@pytest.mark.parametrize("position", [2, 150_000])
def test_a_bad_cell_is_named_by_its_spreadsheet_row(save, position):
    rows = ["Title", "", "note,price", '"two\nlines",1', "  ", "", ",", *["some longer text,2.5"] * 150_001]
    rows[7 + position] = "x,oops"
    with pytest.raises(
        ValueError, match=rf"'price' is numeric, but row {8 + position} of clicks\.csv holds 'oops'"
    ):
        [batch.numbers("price") for batch in Files(save("\n".join(rows))).batches()]


def test_a_row_is_kept_when_only_the_wanted_cells_are_empty(save):
    assert Files(save("a,b\n1,\n,\n2,x\n")).to_frame(["b"])["b"].tolist() == ["", "x"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (" \n\n", "empty"),
        (HEADER, "no rows"),
        ("ann,tea,yes\nbob,tea,no\n", "no header"),
        (HEADER + "7,US,1,2,0\nThe end\n", "Row 3 of clicks.csv has 1 cell"),
        (HEADER.rstrip(), "no rows"),
        (CLEAN + "5,US,1", "Row 5 of clicks.csv has 3 cells"),
        (CLEAN + "5,Paris, TX,1,2024-01-01,1\n", "Row 5 of clicks.csv has 6 cells"),
        (CLEAN.replace(",0\n", ',"0\n'), "Row 3 of clicks.csv opens a quote"),
        (HEADER.replace(",clicked", "") + ROWS, "4 names, but its rows have 5"),
        (CLEAN.replace("country", "item"), "2 columns called 'item'"),
        (CLEAN.replace("price", "prize"), "'price' is missing from clicks.csv(?s:.*)mean 'prize'"),
    ],
)
def test_broken_files(save, content, message):
    with pytest.raises(ValueError, match=message):
        read(save(content))


def test_another_encoding_far_into_the_file(save):
    with pytest.raises(ValueError, match="encoding="):
        Files(save(b"a,b\n" + b"1,some longer text\n" * 200_000 + b"2,caf\xe9\n")).to_frame()


def test_limits(save):
    with pytest.raises(ValueError, match=r"10,001 columns.*limit is 10,000"):
        Files(save(",".join(f"c{i}" for i in range(10_001)) + "\n" + "1," * 10_000 + "1\n")).to_frame()
    for start in ("", CLEAN):
        with pytest.raises(ValueError, match="longer than the limit of 2 MB"):
            read(save(start + "x" * 7_000_000))
    with pytest.raises(ValueError, match=r"(?s)row 4 of.*1,000,000 bytes"):
        read(save(CLEAN.replace("US", "x" * 1_000_001)))


@given(
    cells=st.lists(st.text('ab,;\t|"\né', max_size=6).map("x{}x".format), min_size=1, max_size=8),
    separator=st.sampled_from(",;\t"),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, cells, separator):
    path = tmp_path_factory.mktemp("csv") / "table.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows(
            [("n", "text", "m"), *((1, cell, 2) for cell in cells)]
        )
    assert Files(path).to_frame()["text"].tolist() == cells


def test_a_header_with_an_unnamed_index_is_no_title(tmp_path):
    (path := tmp_path / "t.csv").write_text(",clicked,item\n0,False,a\n1,False,\n2,False,007\n")
    assert Files(path).columns == ["clicked", "item"]
