import gzip
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest

from keras_ctr import Files
from keras_ctr.tables import open_table


def texts(table, column="item", **options):
    batches = open_table(table).batches([column], **options)
    return [value for batch in batches for value in batch.categories(column).text().to_pylist()]


def test_globs_folders_and_lists_read_in_natural_order(tmp_path):
    pd.DataFrame({"item": [10], "n": 0}).to_parquet(tmp_path / "day_10.parquet")
    pd.DataFrame({"n": 0, "ITEM": [2]}).to_csv(tmp_path / "day_2.csv.gz", index=False)
    (tmp_path / "day_3.csv").write_text("item,n\n")
    (tmp_path / "_SUCCESS").touch()
    assert texts(tmp_path) == texts(str(tmp_path / "day_*")) == ["2", "10"]
    assert texts([tmp_path / "day_10.parquet", tmp_path / "day_2.csv.gz"]) == ["10", "2"]


@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_partition_folders_are_columns(tmp_path, writer):
    rows = {"item": ["a", "b", "c"], "day": ["007", "mon/tue", None], "hour": ["1", "2", "3"]}
    root = tmp_path / "version=2" / "h"
    if writer == "pandas":
        pd.DataFrame(rows).to_parquet(root, partition_cols=["day", "hour"])
    else:
        pl.DataFrame(rows).write_parquet(root, partition_by=["day", "hour"])
    for table in (root, str(root / "*" / "*" / "*.parquet"), sorted(root.rglob("*.parquet"))):
        assert Files(table).columns == ["item", "day", "hour"]
        assert dict(zip(texts(table), texts(table, "Day"), strict=True)) == {
            "a": "007",
            "b": "mon/tue",
            "c": "",
        }
    assert Files(root / "day=007").columns[-1] == "hour"
    assert texts(root / "day=007", "day") == ["007"]


def test_a_folder_includes_its_subfolders_and_names_what_it_skips(tmp_path):
    for name in ("a.csv", "b.txt", "2024/01/c.csv", ".a.csv.crc", "run/side.csv", "run/run.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"item,n\n{name},1\n")
    (tmp_path / "latest").symlink_to(tmp_path / "2024" / "01")
    with pytest.warns(UserWarning, match=r": b\.txt \(1 in all\)"):
        assert texts(tmp_path) == ["2024/01/c.csv", "a.csv"]


@pytest.mark.parametrize(
    "name",
    ["x.jsonl.gz", "x.ndjson", "x.JSONL.BZ2", "x.parquet.gzip", "x.parquet.snappy", "X.CSV.GZ", "x.csv.gzip"],
)
def test_formats_by_their_endings(tmp_path, name):
    items = ["2024-03-01T10:00:00", "2024-03-02"]
    frame, path = pd.DataFrame({"n": [1, 2], "item": items}), tmp_path / name
    compression = "gzip" if "gz" in name.lower() else "bz2" if "BZ2" in name else None
    if "parquet" in name:
        frame.to_parquet(path, compression=compression)
    elif "csv" in name.lower():
        frame.to_csv(path, index=False, compression=compression)
    else:
        frame.to_json(path, orient="records", lines=True, compression=compression)
    assert texts(path) == texts(tmp_path) == items
    assert Files(path).columns == ["n", "item"]


def test_a_json_field_may_be_null_or_absent_for_long(tmp_path):
    filler = '{"note": "' + "x" * 10_000 + '"}\n'
    (tmp_path / "t.jsonl").write_text('{"item": null}\n' + filler * 2000 + '{"item": "a", "late": 2.5}')
    files = Files(tmp_path / "t.jsonl")
    assert files.columns == ["item", "note", "late"]
    assert texts(files) == [""] * 2001 + ["a"]
    assert texts(files, "late") == [""] * 2001 + ["2.5"]


def test_a_lazy_frame_is_collected():
    assert texts(pl.LazyFrame({"item": ["a", "b"]}).filter(pl.col("item") > "a")) == ["b"]


@pytest.mark.parametrize("kind", [pl.Categorical, pl.Enum(["b", "a"]), pl.String, pl.Binary])
def test_polars_text(tmp_path, kind):
    frame = pl.DataFrame({"item": ["a", None, "b"], "tags": [["a", "b"], None, ["b"]]})
    frame = frame.cast({"item": kind, "tags": pl.List(kind)})
    frame.write_parquet(tmp_path / "t.parquet")
    for table in (frame, pa.table(frame), tmp_path / "t.parquet"):
        (batch,) = open_table(table).subset(lambda rows: rows > 0).batches()
        assert batch.categories("item").text().to_pylist() == ["", "b"]
        assert batch.lists("tags", None).items.text().to_pylist() == ["b"]


def test_a_reader_that_is_used_up_says_so():
    reader = pa.table({"item": ["a"]}).to_reader()
    assert texts(reader) == ["a"]
    with pytest.raises(ValueError, match="used up"):
        texts(reader)


def test_files_can_be_pickled(tmp_path):
    (tmp_path / "t.csv").write_text("item,n\na,1\n")
    assert texts(pickle.loads(pickle.dumps(Files(tmp_path / "t.csv")))) == ["a"]


def test_a_file_named_like_a_glob(tmp_path):
    (tmp_path / "clicks [1].csv").write_text("item,n\na,1\n")
    assert texts(tmp_path / "clicks [1].csv") == ["a"]


def test_parquet_keeps_large_ids_and_drops_the_pandas_index(tmp_path):
    frame = pd.DataFrame({"item": pd.array([2**60 + 1, None, 3], "Int64"), "a.b": 1}, index=[9, 4, 5])
    frame.to_parquet(tmp_path / "t.parquet")
    files = Files(tmp_path / "t.parquet")
    assert files.columns == ["item", "a.b"]
    assert texts(files) == texts(files.to_frame()) == [str(2**60 + 1), "", "3"]
    assert texts(files, "a.b") == ["1"] * 3


@pytest.mark.parametrize("rows", [1, 7, 1000])
def test_batches_hold_every_row_once_in_order(tmp_path, rows):
    table = pa.table({"item": np.arange(50)})
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet", row_group_size=9)
    table.to_pandas().to_csv(tmp_path / "t.csv", index=False)
    for source in (table, table.to_pandas(), {"item": range(50)}, tmp_path / "t.parquet", tmp_path / "t.csv"):
        assert texts(source, rows=rows) == [str(number) for number in range(50)]
        assert max(map(len, open_table(source).batches(rows=rows))) == min(rows, 50)


def test_a_subset_names_the_original_row(tmp_path):
    (tmp_path / "t.csv").write_text("item,price\na,1\nb,2\nc,3\nd,oops\n")
    odd = Files(tmp_path / "t.csv").subset(lambda numbers: numbers % 2 == 1)
    assert texts(odd, rows=3) == ["b", "d"]
    with pytest.raises(ValueError, match=r"row 5 of t\.csv"):
        next(odd.batches()).numbers("price")
    with pytest.raises(ValueError, match="no rows"):
        texts(odd.subset(lambda numbers: numbers < 0))


def test_a_dataframe_row_is_named_by_its_index():
    (batch,) = open_table(pd.DataFrame({"price": [1, "x"]}, index=[40, 41])).batches()
    with pytest.raises(ValueError, match="row 41 of the DataFrame holds 'x'"):
        batch.numbers("price")


def test_an_exact_name_wins_over_another_case():
    table = {"Item": ["a"], "item": ["b"], "Cafe\u0301 ID": ["c"]}
    assert (texts(table, "Item"), texts(table, "item"), texts(table, "café_id")) == (["a"], ["b"], ["c"])
    with pytest.raises(ValueError, match="'Item' is missing"):
        list(open_table({"item": ["b"]}).batches(["item", "Item"]))


@pytest.mark.parametrize(
    ("table", "error", "message"),
    [
        (pd.DataFrame(), ValueError, "no rows"),
        ({"item": []}, ValueError, "no rows"),
        ({"item": "a"}, ValueError, r"pass \['a'\]"),
        ({"item": [1, 2], "price": [1]}, ValueError, "'item' has 2 and 'price' has 1"),
        ([{"item": 1}], TypeError, "DataFrame"),
        (np.zeros((2, 2)), TypeError, "ndarray"),
        ("absent/*.csv", FileNotFoundError, "absent"),
        ([], ValueError, "empty"),
    ],
)
def test_what_is_not_a_table(table, error, message):
    with pytest.raises(error, match=message):
        texts(table)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.parquet", b"item\n1\n", "cannot be read"),
        ("t.csv.gz", gzip.compress(b"item\n" + b"1\n" * 1000)[:-12], "cut short"),
        ("t.csv", gzip.compress(b"item\n1\n"), r"end in \.gz"),
        ("t.xlsx", b"PK", "Save the table as CSV"),
        ("t.XLSM", b"PK", r"is a \.xlsm file"),
        ("t.tar.gz", b"", r"is a \.tar file"),
        ("t.jsonl", b'{"item": 1}\n{"item": "a"}', "t.jsonl cannot be read.*item.*one type"),
        ("t.jsonl", b"", "file is empty"),
    ],
    ids=[
        "not parquet",
        "truncated gzip",
        "unnamed gzip",
        "workbook",
        "macros",
        "archive",
        "mixed types",
        "empty",
    ],
)
def test_files_that_are_not_what_they_seem(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        texts(tmp_path / name)


@pytest.mark.parametrize(
    "options",
    [
        {"separator": "::"},
        {"decimal": ";"},
        {"encoding": "klingon"},
        {"time_format": "dd.mm.yy"},
        {"time_format": "%Q"},
    ],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Files(__file__, **options)


def test_inferring_needs_no_tensorflow_and_a_half_read_file_lets_python_exit(tmp_path):
    (tmp_path / "t.csv").write_text("item,price\n" + "é,1.5\n" * 1_000_000, encoding="cp1252")
    script = (
        "import sys, keras_ctr as ctr; files = ctr.Files(sys.argv[1], encoding='cp1252');"
        "ctr.Schema.infer(files); batches = files.batches(); next(batches);"
        "assert not {'tensorflow', 'keras'} & set(sys.modules)"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "t.csv"], capture_output=True, timeout=300
    )
    assert (result.returncode, result.stderr) == (0, b"")
