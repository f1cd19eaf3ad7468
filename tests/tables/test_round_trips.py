"""A generated table, saved by pandas, Polars or the csv module, reads back whole or is refused by name."""

import csv
import json
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_ctr import Files

# Cells lose the spaces around them, so none is generated there.
WORDS = st.text("ab é😀,;|\t\n\"'\\[]", max_size=6).map(str.strip)
CELLS = {
    "item": st.none() | WORDS | st.sampled_from(["007", "1.234", "3,4", "NA"]),
    "user": st.integers(-1, 2**62),
    "price": st.none() | st.floats(-1e6, 1e6).map(lambda number: round(number, 3)),
    "time": st.integers(10**9, 2 * 10**9).map(lambda seconds: datetime.fromtimestamp(seconds, UTC)),
    "tags": st.lists(WORDS, max_size=3),
    "clicked": st.booleans(),
}
SEPARATORS = st.sampled_from(",;\t|")
LINE_ENDS = st.sampled_from(["\n", "\r\n"])
QUOTING = st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])


@st.composite
def tables(draw):
    names = draw(st.lists(st.sampled_from(list(CELLS)[:-1]), min_size=1, unique=True))
    size = draw(st.integers(1, 8))
    order = draw(st.permutations([*names, "clicked"]))
    return {name: draw(st.lists(CELLS[name], min_size=size, max_size=size)) for name in order}


def pandas_csv(table, folder, draw):
    path = folder / draw(st.sampled_from(["t.csv", "t.csv.gz", "t.txt"]))
    options = {
        "decimal": draw(st.sampled_from(".,")),
        "encoding": draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])),
    }
    header = draw(st.booleans())
    frame = pd.DataFrame(table)
    if "time" in table:
        frame["time"] = frame["time"].dt.tz_convert(draw(st.sampled_from(["UTC", "America/New_York"])))
    frame.to_csv(
        path,
        sep=(separator := draw(SEPARATORS)),
        header=header,
        index=header and draw(st.booleans()),
        quoting=draw(QUOTING),
        lineterminator=draw(LINE_ENDS),
        date_format=draw(st.sampled_from([None, "%Y/%m/%d %H:%M:%S GMT%z", "%d %b %Y %I:%M:%S %p %z"])),
        **options,
    )
    return (
        Files(path, **options) if header else Files(path, separator=separator, names=list(table), **options)
    )


def pandas_typed(table, folder, draw):
    frame = pd.DataFrame(table)
    if draw(st.booleans()):
        frame.to_json(folder / "t.jsonl", orient="records", lines=True, date_format="iso")
    else:
        frame.to_parquet(folder / "t.parquet", index=draw(st.booleans()), row_group_size=3)
    return Files(folder)


def polars_csv(table, folder, draw):
    commas = draw(st.booleans())
    pl.DataFrame(with_json_lists(table)).write_csv(
        folder / "t.csv",
        separator=draw(SEPARATORS),
        include_bom=draw(st.booleans()),
        line_terminator=draw(LINE_ENDS),
        quote_style=draw(st.sampled_from(["necessary", "always", "non_numeric"])),
        decimal_comma=commas,
    )
    return Files(folder, decimal="," if commas else None)


def polars_typed(table, folder, draw):
    if draw(st.booleans()):
        pl.DataFrame(table).write_ndjson(folder / "t.ndjson")
    else:
        pl.DataFrame(table).write_parquet(folder / "t.parquet")
    return Files(folder)


def csv_module(table, folder, draw):
    with (folder / "t.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=draw(SEPARATORS), quoting=draw(QUOTING))
        columns = with_json_lists(table) if draw(st.booleans()) else table
        writer.writerows([list(table), *zip(*columns.values(), strict=True)])
    return Files(folder)


def with_json_lists(table):
    return {name: list(map(json.dumps, cells)) if name == "tags" else cells for name, cells in table.items()}


def read(batch, name):
    if name == "tags":
        lists = batch.lists(name, "|")
        items = lists.items.text().to_pylist()
        return [items[start:end] for start, end in zip(lists.offsets, lists.offsets[1:], strict=False)]
    if name == "time":
        return [datetime.fromtimestamp(time / 1e9, UTC) for time in batch.times(name)]
    if name == "price":
        return [None if np.isnan(number) else round(number, 3) for number in batch.numbers(name).tolist()]
    return batch.labels(name).tolist() if name == "clicked" else batch.categories(name).text().to_pylist()


def written(cells, name):
    return ["" if cell is None else str(cell) for cell in cells] if name in ("item", "user") else cells


@settings(max_examples=200)
@given(tables(), st.sampled_from([pandas_csv, pandas_typed, polars_csv, polars_typed, csv_module]), st.data())
def test_a_saved_table_reads_back(tmp_path_factory, table, save, data):
    files = save(table, tmp_path_factory.mktemp("table"), data.draw)
    (batch,) = files.batches()
    assert files.columns == list(table)
    assert {name: read(batch, name) for name in table} == {n: written(cells, n) for n, cells in table.items()}
