import base64
import io
import json
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import keras_ctr as ctr
from keras_ctr.cli.score_file import _as_no_formula

MARKUP, FORMULA = "<script>$\\x$</script>", "=1+1"
EUROPEAN = {"sep": ";", "decimal": ",", "encoding": "cp1252", "index": False}


@pytest.fixture(scope="module")
def table(clicks):
    rows = clicks.rename(columns={"device": MARKUP, "genres": FORMULA})
    rows["clicked"] = rows["clicked"].map({0: "no", 1: "yes"})
    rows["category"] = rows["category"].replace({"books": "@SUM(A1)", "toys": "café"})
    return rows


@pytest.fixture(scope="module")
def run(cli, table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    table[:2500].to_csv(folder / "train.csv", **EUROPEAN)
    table[2500:].to_csv(folder / "test.csv", **EUROPEAN)
    outcome = cli(
        *(
            "train",
            folder / "train.csv",
            "--test",
            folder / "test.csv",
            "--out",
            folder,
            "--label",
            "CLICKED",
        ),
        *("--model", "fm,afm", "--user", "user_id", "--item", "item_id", "--exclude", "timestamp"),
        *("--epochs", 4, "--embedding-dim", 4, "--set", "attention_units=2", "--minibatch-l2", 0.01),
        *("--decimal", ",", "--encoding", "cp1252", "--tensorboard"),
    )
    return folder, outcome, json.loads((folder / "metrics.json").read_text())


def test_the_best_epoch_of_the_best_model_on_validation_is_what_was_saved(run, table):
    folder, _, metrics = run
    models = metrics["models"]
    assert metrics["model"] == max(models, key=lambda name: models[name]["valid"]["auc"])
    for record in models.values():
        assert record["valid"]["auc"] == pytest.approx(max(epoch["val_auc"] for epoch in record["epochs"]))
    model = keras.models.load_model(folder / "model.keras")
    assert model.name == metrics["model"]
    auc = roc_auc_score(table["clicked"][2500:] == "yes", ctr.predict(model, table[2500:]))
    assert metrics["test"]["auc"] == pytest.approx(auc)
    assert auc > 0.6
    assert models["afm"]["gain"] == pytest.approx(models["afm"]["test"]["auc"] - models["fm"]["test"]["auc"])
    assert models["afm"]["gain_interval"][0] < models["afm"]["gain"] < models["afm"]["gain_interval"][1]
    assert list(folder.glob("tensorboard/afm/validation/events*"))


def test_results_go_to_standard_output_and_progress_does_not(run):
    _, outcome, metrics = run
    header, fm, afm = outcome.out.splitlines()
    assert re.match(r"model +AUC +log loss +GAUC .* gain over fm +95% interval +parameters +seconds", header)
    assert fm.split()[:2] == ["fm", f"{metrics['models']['fm']['test']['auc']:.4f}"]
    assert afm.startswith("afm")
    assert re.search(r"price +numeric", outcome.err)
    assert "afm epoch  1" in outcome.err
    assert re.search(r"^constant rate +0.5000 .*\nlogistic regression +0", outcome.err, re.MULTILINE)


def test_names_stay_text_in_the_report_and_its_pictures(run):
    report = (run[0] / "report.html").read_text(encoding="utf-8")
    assert "<script" not in report
    assert "&lt;script&gt;" in report
    assert "http" not in re.sub(r"base64,[^\"]+|http-equiv", "", report)
    pictures = [
        ElementTree.fromstring(base64.b64decode(svg)) for svg in re.findall(r'base64,([^"]+)', report)
    ]
    assert MARKUP in {text for picture in pictures for text in picture.itertext()}


def test_evaluate_remembers_the_label_the_user_and_the_file_options(cli, run):
    folder, _, metrics = run
    printed = json.loads(cli("evaluate", folder, folder / "test.csv").out)
    assert {name: printed[name] for name in metrics["test"]} == pytest.approx(metrics["test"])


def test_predict_equals_the_export_and_writes_no_formula(cli, run, table, tmp_path):
    folder, rows = run[0], table[2500:].drop(columns="clicked")
    rows[rows.columns[::-1]].to_csv(tmp_path / "new.csv", **EUROPEAN)
    printed = pd.read_csv(io.StringIO(cli("predict", folder, tmp_path / "new.csv").out))
    assert "'=1+1" in printed
    assert {"'@SUM(A1)", "café"} <= set(printed["category"])
    cli("predict", folder, tmp_path / "new.csv", "--out", tmp_path / "scores.parquet", "--keep", "category")
    stored = pd.read_parquet(tmp_path / "scores.parquet")
    assert stored["category"].tolist() == rows["category"].tolist()
    np.testing.assert_array_equal(stored["probability"], printed["probability"].astype(np.float32))

    items = rows[["item_id", "category", "price", FORMULA]]
    with ctr.export.local_server(folder / "serving") as url, ctr.export.Client(url, "ctr") as client:
        np.testing.assert_allclose(client.predict(rows), stored["probability"], atol=1e-5)
        ranked = client.rank(rows.iloc[0][["user_id", MARKUP]], items[:3])
    assert ranked[0] == pytest.approx(stored["probability"][0], abs=1e-5)


@given(st.text(alphabet="=+-@\t\r 1.e(A", max_size=5))
def test_a_written_cell_is_a_number_or_cannot_start_a_formula(cell):
    written = _as_no_formula(cell)
    assert written in (cell, f"'{cell}")
    if written.lstrip().startswith(tuple("=+-@")):
        assert not np.isnan(float(written))


def test_a_failed_predict_leaves_its_input_and_an_earlier_output_alone(cli, run, table, tmp_path):
    table[:5].assign(price=[1, 2, "cheap", 4, 5]).to_csv(tmp_path / "bad.csv", **EUROPEAN)
    (tmp_path / "scores.csv").write_text("earlier")
    failed = cli("predict", run[0], tmp_path / "bad.csv", "--out", tmp_path / "scores.csv", status=1)
    assert "row 4 of bad.csv holds 'cheap'" in failed.err
    assert (tmp_path / "scores.csv").read_text() == "earlier"
    assert (
        "among the files"
        in cli("predict", run[0], tmp_path / "b*.csv", "--out", tmp_path / "bad.csv", status=1).err
    )


@pytest.mark.parametrize(
    ("files", "out"),
    [
        ("logs", "logs/day=mon/part-0.csv"),
        ("logs", "logs/day=mon/new.csv"),
        ("~/logs/*/*.csv", "logs/day=mon/part-0.csv"),
        ("link.csv", "logs/day=mon/part-0.csv"),
        ("logs", "link.csv"),
        ("logs", "run/train.csv"),
        ("logs", "run/test.csv"),
        ("logs", "run/versions/1/scores.parquet"),
    ],
)
def test_scores_replace_neither_data_nor_a_runs_own_file(cli, run, table, tmp_path, monkeypatch, files, out):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "logs/day=mon").mkdir(parents=True)
    table[:5].to_csv(tmp_path / "logs/day=mon/part-0.csv", **EUROPEAN)
    (tmp_path / "link.csv").symlink_to(tmp_path / "logs/day=mon/part-0.csv")
    (tmp_path / "run").symlink_to(run[0])
    path = tmp_path / out
    before = path.exists() and path.read_bytes()
    assert "Write somewhere else" in cli("predict", "run", files, "--out", out, status=1).err
    assert (path.exists() and path.read_bytes()) == before


@pytest.mark.parametrize("name", ["scores.csv", "scores.parquet"])
def test_earlier_scores_are_replaced(cli, run, tmp_path, name):
    for _ in range(2):
        assert "Wrote 500" in cli("predict", run[0], run[0] / "test.csv", "--out", tmp_path / name).err


def test_the_demo_and_the_simulation_replace_no_file_of_the_users(cli, tmp_path):
    for command, name in (("demo", "generated_clicks.csv"), ("simulate", "days.csv")):
        (tmp_path / name).write_text("day,clicked\n")
        assert name in cli(command, "--out", tmp_path, status=1).err
        assert (tmp_path / name).read_text() == "day,clicked\n"


def test_repeated_options_add_up(cli, clicks_file, monkeypatch):
    calls = []
    monkeypatch.setattr(ctr, "train", lambda _, **named: calls.append(named) or SimpleNamespace(path=None))
    flags = "--label a --label b,c --task binary --task regression,binary --model fm --model afm"
    flags += " --test x.csv --test y.csv --valid z.csv --seed 1 --seed=1 --out run"
    cli("train", clicks_file, *flags.split())
    assert [calls[0][name] for name in ("label", "task", "model", "test", "valid")] == [
        ["a", "b", "c"],
        {"a": "binary", "b": "regression", "c": "binary"},
        ["fm", "afm"],
        ["x.csv", "y.csv"],
        "z.csv",
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        "train --out run --user a --user b",
        "train --out a --out=b",
        "train --out run --dayfirst --monthfirst",
        "train --out run --hashed a=5 --hashed a=6",
        "train --out run --set dropout=0.1 --dropout 0.2",
        "train --out run --multi-valued a=space --multi-valued a",
        "evaluate rows.csv --by a --by b",
        "export --score a --score b",
    ],
)
def test_two_values_for_one_setting_are_refused(cli, clicks_file, arguments):
    command, *flags = arguments.split()
    assert "Invalid value" in cli(command, clicks_file, *flags, status=2).err


def test_export_adds_a_version(cli, run, tmp_path):
    copy = shutil.copytree(run[0], tmp_path / "moved")
    assert cli("export", copy).out.strip() == str(copy / "serving" / "2")
    assert (copy / "serving/1/saved_model.pb").read_bytes() == (
        run[0] / "serving/1/saved_model.pb"
    ).read_bytes()


def test_a_model_file_that_holds_code_is_refused_unrun(cli, run, tmp_path):
    marker = tmp_path / "ran"
    inputs = keras.Input((1,))
    touch = keras.layers.Lambda(
        lambda x, path: open(path, "w").close() or x, (1,), arguments={"path": str(marker)}
    )
    keras.Model(inputs, touch(inputs)).save(tmp_path / "model.keras")
    shutil.copy(run[0] / "run.json", tmp_path)
    marker.unlink(missing_ok=True)
    assert "model.keras cannot be loaded" in cli("evaluate", tmp_path, run[0] / "test.csv", status=1).err
    assert not marker.exists()


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (None, "--label click", "Did you mean 'clicked'"),
        (None, "", "--label"),
        (lambda rows: rows[:0], "--label clicked", "no rows"),
        (lambda rows: rows.assign(clicked=1), "--label clicked", "'clicked' is 1 in all"),
        (lambda rows: rows.assign(clicked=[1] + [0] * 2999), "--label clicked", "is 0 in all"),
        (None, "--label price", "--task regression"),
        (lambda rows: rows.assign(price=rows["price"].astype(object).mask(rows.index == 2900, "oops")),
         "--label clicked --time timestamp", "row 2902 of rows.csv holds 'oops'"),
        (lambda rows: rows.assign(timestamp="soon"), "--label clicked --time timestamp", "holds 'soon'"),
        (None, "--label clicked --model din", "--user, --item and --time"),
        (None, "--label clicked --model xgboost", "one of afm"),
        (None, "--label clicked --set depth=2", "arguments of tabm, din"),
        (None, "--label clicked --model din --set use_softmax=no", "like its default, True"),
        (None, "--label clicked --numeric price --categorical price", "both --categorical and --numeric"),
        (None, "--label clicked --categorical clicked", "both --label and a kind"),
        (None, "--label clicked --hashed user_id", "as in --hashed"),
        (None, "--label clicked --model fm --budget 9", "search of --model auto"),
        (None, "--label clicked --model auto,fm", "auto alone"),
        (None, "--label clicked --rate user_id,genres", "takes Categorical and Numeric"),
        (None, "--label clicked --exclude no_rate", "the chosen rates are"),
        (lambda rows: rows.drop(columns="timestamp"), "--label clicked --split time", "--time"),
        (None, "--label clicked --valid absent.csv", "absent.csv"),
        (None, "--label clicked --strategy multi-worker", "TF_CONFIG"),
    ],
)  # fmt: skip
def test_bad_input_gets_a_message_and_writes_nothing(cli, clicks, tmp_path, change, arguments, message):
    (change(clicks) if change else clicks).to_csv(tmp_path / "rows.csv", index=False)
    failed = cli("train", tmp_path / "rows.csv", "--out", tmp_path / "run", *arguments.split(), status=1)
    assert message in failed.err
    assert failed.out == ""
    assert not (tmp_path / "run").exists()


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "keras_ctr.cli", "train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Event logs" in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"tensorflow", "keras", "pandas", "pyarrow", "sklearn", "matplotlib"}
