import numpy as np
import pandas as pd
import pytest

import keras_ctr as ctr
from keras_ctr.features import inference

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROWS = 200
rng = np.random.default_rng(0)
IDS = rng.integers(60, size=ROWS)
CLICKS = rng.integers(2, size=ROWS)
SECONDS = 1_700_000_000 + rng.integers(10**6, size=ROWS)
TAGS = [list(rng.choice(list("abcdef"), size, replace=False)) for size in rng.integers(1, 4, ROWS)]


def infer(table, **options):
    return ctr.Schema.infer({**table, "clicked": CLICKS}, exclude=["clicked"], **options)


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("x", IDS, ctr.Categorical),
        ("x", np.where(IDS > 5, IDS, np.nan), ctr.Categorical),
        ("x", [f"{number:04}" for number in IDS], ctr.Categorical),
        ("x", [f"{number * 987_654_321 % 2**32:08x}" for number in IDS], ctr.Categorical),
        ("x", [f"10.0.{number}.100" for number in IDS], ctr.Categorical),
        ("x", IDS > 9, ctr.Categorical),
        ("x", ["Paris, France", "Rome, Italy", "Nice", "NA"] * 50, ctr.Categorical),
        ("x", ["NA"] * ROWS, ctr.Categorical),
        ("userId", SECONDS[IDS], ctr.Categorical),
        ("app_version", IDS / 10, ctr.Categorical),
        ("age_group", IDS, ctr.Categorical),
        ("price", pd.Categorical(IDS), ctr.Categorical),
        ("x", [*IDS[:-1], "C536379"], ctr.Categorical),
        ("x", [f"1.{number % 9}.{number}" for number in IDS], ctr.Categorical),
        ("os_version", [f"10.{10 + number % 3}.{10 + number}" for number in IDS], ctr.Categorical),
        ("loss_type", IDS % 5, ctr.Categorical),
        ("x", IDS / 7, ctr.Numeric),
        ("revenue", IDS * 1e20, ctr.Numeric),
        ("capital-loss", IDS * (IDS > 55), ctr.Numeric),
        ("x", pd.to_datetime(SECONDS, unit="s").strftime("%d-%b-%y"), ctr.Numeric),
        ("x", pd.to_datetime(SECONDS, unit="s").strftime("%d.%m.%y"), ctr.Numeric),
        ("x", ["9999-12-31", *pd.to_datetime(SECONDS[1:], unit="s").astype(str)], ctr.Numeric),
        ("x", IDS - 30, ctr.Numeric),
        ("x", rng.integers(100_000, size=ROWS), ctr.Numeric),
        ("x", SECONDS, ctr.Numeric),
        ("x", SECONDS * 1000, ctr.Numeric),
        ("x", pd.to_datetime(SECONDS, unit="s"), ctr.Numeric),
        ("x", pd.to_datetime(SECONDS, unit="s").astype(str), ctr.Numeric),
        ("x", ["n/a"] * 150 + ["1.5"] * 50, ctr.Numeric),
        ("user_age", IDS, ctr.Numeric),
        ("clicks_per_user", IDS, ctr.Numeric),
        ("x", TAGS, ctr.MultiValued),
        ("x", [str(list(map(str, tags))) for tags in TAGS], ctr.MultiValued),
    ],
)
def test_kinds(name, cells, kind):
    assert isinstance(infer({name: cells})[name], kind)


def ranks(rng, size, rows, exponent=1.0):
    """Draws from a Zipf law, so that 0 is the most popular."""
    weights = np.arange(1.0, size + 1) ** -exponent
    return rng.choice(size, rows, p=weights / weights.sum())


GENERATED_IDS = {
    "uniform": lambda rng, n: rng.integers(500, size=n),
    "uniform and seldom repeated": lambda rng, n: rng.integers(10**6, size=n),
    "shuffled": lambda rng, n: rng.permutation(5000)[ranks(rng, 5000, n)],
    "numbered by popularity": lambda rng, n: ranks(rng, 1000, n),
    "numbered as they appear": lambda rng, n: pd.factorize(ranks(rng, 5000, n))[0],
    "sparse": lambda rng, n: rng.integers(10**7, size=50_000)[ranks(rng, 50_000, n, 0.7)],
    "in steps of ten": lambda rng, n: 10 * rng.permutation(300)[ranks(rng, 300, n)],
    "signed hashes": lambda rng, n: rng.integers(-(2**31), 2**31, 300)[rng.integers(300, size=n)],
    "0 for none": lambda rng, n: rng.integers(10**5, size=200)[ranks(rng, 200, n)] * (rng.random(n) < 0.2),
    "999999 for other": lambda rng, n: np.where(rng.random(n) < 0.01, 999_999, rng.integers(400, size=n)),
    "a few codes": lambda rng, n: rng.choice(6, n, p=[0.5, 0.02, 0.3, 0.01, 0.169, 0.001]),
}
GENERATED_AMOUNTS = {
    "small counts": lambda rng, n: rng.poisson(1.5, n),
    "counts": lambda rng, n: rng.lognormal(2, 1.5, n).astype(int),
    "incomes": lambda rng, n: rng.normal(50_000, 10_000, n).astype(int),
    "capped ages": lambda rng, n: rng.normal(40, 13, n).clip(18, 70).astype(int),
    "mostly zero": lambda rng, n: (
        rng.lognormal(7, 1, 80).astype(int)[ranks(rng, 80, n)] * (rng.random(n) < 0.1)
    ),
    "mostly zero, else alike": lambda rng, n: (
        rng.triangular(0, 1900, 2400, 400).astype(int)[ranks(rng, 400, n)] * (rng.random(n) < 0.05)
    ),
    "often rounded": lambda rng, n: rng.integers(100, size=n) // (step := rng.choice([1, 5], n)) * step,
    "prices in cents": lambda rng, n: rng.integers(200, size=300)[ranks(rng, 300, n)] * 100 + 99,
}


@pytest.mark.parametrize("rows", [10_000, 50_000])
@pytest.mark.parametrize("name", [*GENERATED_IDS, *GENERATED_AMOUNTS])
def test_the_values_tell_ids_from_amounts(name, rows):
    cells = (GENERATED_IDS | GENERATED_AMOUNTS)[name](np.random.default_rng(rows), rows)
    kinds = inference.infer_columns({"a": cells}, exclude=[], columns={})
    assert type(kinds["a"]) is (ctr.Categorical if name in GENERATED_IDS else ctr.Numeric)


@pytest.mark.parametrize("anonymous", [True, False])
@pytest.mark.parametrize(
    ("table", "amounts", "ids"),
    [
        ("amazon_employee", "", "RESOURCE MGR_ID ROLE_"),
        ("adult", "age fnlwgt capital- hours-", ""),
        ("census_kdd", "age wage_ capital_ stock_ weeks_", "det_ind det_occ own_ vet_benefits year"),
        ("online_retail", "Quantity", "InvoiceNo CustomerID"),
        ("open_bandit", "", "item_id position"),
        ("amazon_grocery_events", "time", "user_id item_id i_category"),
    ],
)
def test_whole_numbers_of_public_tables(real_data, table, amounts, ids, anonymous):
    frame = pd.read_parquet(real_data / "tables" / f"{table}.parquet")
    expected = {name: ctr.Numeric for name in frame if name.startswith(tuple(amounts.split()))}
    expected |= {name: ctr.Categorical for name in frame if name.startswith(tuple(ids.split()))}
    frame = frame[list(expected)]
    if anonymous:
        frame.columns = list("abcdefghijklmnop")[: len(expected)]
    kinds = inference.infer_columns(frame, exclude=[], columns={})
    assert dict(zip(expected, map(type, kinds.values()), strict=True)) == expected


@pytest.mark.parametrize("rows", [1000, 2000, 4000])
def test_a_part_of_adult_shows_its_losses_to_be_amounts(real_data, rows):
    losses = pd.read_parquet(real_data / "tables" / "adult.parquet")["capital-loss"][:rows]
    kinds = inference.infer_columns({"capital-loss": losses, "x": losses}, exclude=[], columns={})
    assert list(kinds.values()) == [ctr.Numeric()] * 2


@pytest.mark.parametrize("separator", ["|", ",", "; "])
def test_separated_text(separator):
    assert sorted(infer({"x": list(map(separator.join, TAGS))}).encoding("x").values) == list("abcdef")


def test_histories_find_their_columns_and_sequences():
    seen = [IDS[row : row + row % 4] for row in range(ROWS)]
    table = {"user_id": IDS[::-1], "item_id": IDS, "category": IDS % 5}
    table |= {"hist_items": seen, "hist_category": [ids % 5 for ids in seen], "last_items_bought": seen[::-1]}
    schema = infer(table)
    assert [schema[name].of for name in list(table)[3:]] == ["item_id", "category", "item_id"]
    assert list(schema.sequences.values()) == [["hist_items", "hist_category"], ["last_items_bought"]]


def test_given_kinds_win_and_a_history_makes_its_target_categorical():
    table = {"X": IDS, "price": IDS, "before": [[1]] * ROWS}
    schema = infer(table, columns={"x": ctr.Numeric(bins=3), "before": ctr.History("price")})
    assert dict(schema)["x"] == ctr.Numeric(bins=3)
    assert isinstance(schema["price"], ctr.Categorical)


def test_a_large_table_trains_the_unknown_embedding_on_its_rare_values():
    schema = ctr.Schema.infer({"item": ["a"] * 1000 + ["once"]})
    assert schema.encoding("item").values == ("a",)


@pytest.mark.parametrize("row", [3, 150])
@pytest.mark.parametrize(("name", "cells"), [("x", IDS / 7), ("price", IDS)])
def test_a_dirty_cell_is_reported_by_row(monkeypatch, name, cells, row):
    monkeypatch.setattr(inference, "SAMPLE_ROWS", 100)
    cells = [*cells[:row], "oops", *cells[row + 1 :]]
    with pytest.raises(ValueError, match=f"'{name}' is numeric, but row {row} of the table holds 'oops'"):
        infer({name: cells})


@pytest.mark.parametrize("form", ["{},50", "1,{:03}.5", "${}", "{}.5%"])
def test_formatted_numbers_are_never_quietly_categories(form):
    with pytest.raises(ValueError, match="'x' is numeric, but row 0"):
        infer({"x": [form.format(number) for number in IDS]})


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (np.arange(ROWS), "unique in every row"),
        ([f"request-{row}" for row in range(ROWS)], "unique in every row"),
        ([None] * ROWS, "empty in every row"),
    ],
)
def test_warnings(cells, message):
    with pytest.warns(UserWarning, match=f"'x'.*{message}"):
        infer({"x": cells})


def test_the_first_rows_do_not_make_a_column_unique_or_empty(monkeypatch):
    monkeypatch.setattr(inference, "SAMPLE_ROWS", 50)
    schema = infer({"item_id": np.arange(ROWS) % 100, "x": [None] * 120 + list(IDS[:80] / 7)})
    assert [type(column) for column in schema.values()] == [ctr.Categorical, ctr.Numeric]


@pytest.mark.parametrize("name", ["user_id", "user"])
@pytest.mark.parametrize(
    "cells",
    [
        ["7", "1.23457E+18"] * 100,
        [f"{1_234_567_890_123_456_789 + number * 10**9}"[:15] + "0000" for number in IDS.tolist()],
        pd.Series([None, *(10**18 + IDS[1:])], dtype=float),
    ],
)
def test_rounded_ids_are_refused(name, cells):
    with pytest.raises(ValueError, match=r"(?s)row [01] of.*ids have merged"):
        infer({name: cells})


def test_an_excluded_column_may_hold_anything():
    table = {"item": ["a", "b"], "image": [b"\xff", b""], "extra": [{"k": 1}, {"k": 2}]}
    assert list(ctr.Schema.infer(table, exclude=["image", "extra"])) == ["item"]


def test_refusals():
    with pytest.raises(ValueError, match="Did you mean 'clicked'"):
        ctr.Schema.infer({"x": IDS, "clicked": CLICKS}, exclude=["click"])
    with pytest.raises(ValueError, match="1 to 2,000 columns"):
        infer({})


@pytest.mark.parametrize(
    "write",
    [str, lambda v: str(v.tolist()), lambda v: str(list(v)), lambda v: str(v * 1e-6)]
    + [lambda v, mark=mark: mark.join(map(str, v)) for mark in ",| "],
)
def test_a_vector_written_as_text_is_read_as_the_array_is(write):
    vectors = np.random.default_rng(1).normal(size=(ROWS, 4))
    tables = {"x": vectors}, {"x": [write(vector) for vector in vectors]}
    schemas = [ctr.Schema.infer(table) for table in tables]
    assert schemas[0]["x"] == schemas[1]["x"] == ctr.Vector()
    of_array, of_text = (
        next(iter(ctr.data.encode(*pair).values())) for pair in zip(tables, schemas, strict=True)
    )
    centred = vectors - vectors.mean(axis=0)
    np.testing.assert_allclose(
        of_array[:, :4], centred / np.sqrt(np.mean(np.sum(centred**2, axis=1))), atol=1e-5
    )
    np.testing.assert_allclose(of_text, of_array, atol=1e-4)


def test_lists_with_spaces_are_recognised_and_titles_are_not():
    def cells(words, most):
        return [" ".join(rng.choice(words, rng.integers(1, most + 1), replace=False)) for _ in range(300)]

    genres = ["Action", "Comedy", "Drama", "Horror", "War"]
    assert ctr.Schema.infer({"x": cells(genres, 3)})["x"].separator == " "
    titles = cells([f"w{n}" for n in range(400)], 4) * 2
    assert isinstance(ctr.Schema.infer({"x": titles})["x"], ctr.Categorical)


@pytest.mark.parametrize("form", ["[{0}. {0}.]", "[{0}.0, 7.0]", "1.2.{0}|1.3.1|2.0.1"])
def test_lists_of_whole_numbers_or_versions_are_no_vectors(form):
    assert isinstance(infer({"x": [form.format(number) for number in IDS]})["x"], ctr.MultiValued)


def test_a_very_long_list_does_not_hide_the_separator(tmp_path):
    rows = [f"ad{row % 3},{row % 2},a|b" for row in range(30)]
    rows[4] = "ad1,0," + "|".join(f"tag{number}" for number in range(50_000))
    (tmp_path / "t.csv").write_text("ad,clicked,tags\n" + "\n".join(rows))
    with pytest.raises(ValueError, match=r"50,000 values in row 6 of t\.csv.*limit.*1,000"):
        ctr.Schema.infer(tmp_path / "t.csv", exclude=["clicked"])


@pytest.mark.parametrize("named", [True, False])
def test_criteo(real_data, named):
    path = real_data / "criteo" / "train_10k.txt.gz"
    names = ["label", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]
    schema = ctr.Schema.infer(ctr.Files(path, names=names) if named else path, exclude=["label"])
    assert [type(column) for column in schema.values()] == [ctr.Numeric] * 13 + [ctr.Categorical] * 26
    counts = pd.read_csv(path, sep="\t", names=names, dtype=str)["C3"].value_counts()
    assert set(schema.encoding("C3").values) == set(counts.index[counts >= 2])


def test_avazu(real_data):
    with pytest.warns(UserWarning, match="'id' is unique"):
        schema = ctr.Schema.infer(real_data / "avazu" / "train_10k.csv.gz", exclude=["click"])
    assert {type(column) for column in schema.values()} == {ctr.Categorical}
    assert "-1" in schema.encoding("C20").values


@pytest.mark.parametrize("anonymous", [True, False])
def test_frappe_with_integer_ids(real_data, tmp_path, anonymous):
    frame = ctr.datasets.load_frappe()[2]
    if anonymous:
        frame = frame.rename(columns={name: f"f{i}" for i, name in enumerate(frame) if name != "clicked"})
    frame.to_csv(tmp_path / "frappe.csv", index=False)
    schema = ctr.Schema.infer(tmp_path / "frappe.csv", exclude=["clicked"])
    assert [type(column) for column in schema.values()] == [ctr.Categorical] * 10
