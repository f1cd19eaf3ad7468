import pytest

import keras_ctr as ctr
from keras_ctr.tables.parsed import parsed_once


def read(source, columns, rows):
    return [
        (batch.origin, list(batch.row_names), batch.frame().to_dict("list"))
        for batch in source.batches(columns, rows)
    ]


@pytest.fixture
def files(tmp_path):
    (tmp_path / "1.csv").write_text("item;Price\n007;1,5\n\n008;2,5\n009;3,5\n")
    (tmp_path / "2.csv").write_text("item;Price;day\n010;free;mon\n")
    return ctr.Files(tmp_path, decimal=",")


@pytest.mark.parametrize(("columns", "rows"), [(None, 100), (["price"], 2), (["day", "item"], 1)])
def test_it_gives_the_batches_of_the_files_even_once_they_are_gone(files, tmp_path, columns, rows):
    expected, parsed = read(files, columns, rows), parsed_once(files)
    assert read(parsed, columns, rows) == expected
    for path in tmp_path.iterdir():
        path.unlink()
    assert read(parsed, columns, rows) == expected


def test_messages_name_the_users_file_and_row(files):
    parsed = parsed_once(files)
    with pytest.raises(ValueError, match=r"row 2 of .*2\.csv holds 'free'"):
        [batch.numbers("Price") for batch in parsed.batches()]
    with pytest.raises(ValueError, match=r"'prize' is missing from .*1\.csv"):
        next(parsed.batches(["prize"]))


def test_a_broken_file_is_refused_at_every_reading_and_never_cut_short(files, tmp_path):
    (tmp_path / "2.csv").write_text("item;Price\n" + "010;1,0\n" * 300 + "011;1,0;2;3\n")
    parsed = parsed_once(files)
    for _ in range(2):
        with pytest.raises(ValueError, match=r"Row 302 of .*2\.csv has 4 cells"):
            parsed.to_frame()
