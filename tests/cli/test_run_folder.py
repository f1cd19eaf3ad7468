import io
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pandas as pd
import pytest

import keras_ctr as ctr
from keras_ctr.clicks.trainer import _design_of
from keras_ctr.export.live import ExportSettings
from keras_ctr.recommend.ranker import sources_of
from keras_ctr.runs.folder import METRICS, MODEL, RECORD, REPORT, RunFolder
from keras_ctr.runs.publishing import settings_of
from keras_ctr.training import hardware

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "run_v1"
RESULTS = (RECORD, MODEL, METRICS, REPORT)


@pytest.fixture
def earlier_run(tmp_path):
    return shutil.copytree(VERSION_1, tmp_path / "run")


def test_a_version_1_run_still_scores(cli, tmp_path):
    # The fixture is an FM on an event log with zero weights, but for ln 3 as the linear weight of "tea"
    # in either of its columns. A row's odds are therefore 3 for the item, times 3 for a history of tea.
    (tmp_path / "log.csv").write_text(
        "user;item;time;clicked\nann;tea;1;1\nann;jam;2;0\nann;tea;3;0\nbob;jam;1;0\n"
    )
    scored = pd.read_csv(io.StringIO(cli("predict", VERSION_1, tmp_path / "log.csv").out))
    np.testing.assert_allclose(scored["probability"], [3 / 4, 3 / 4, 9 / 10, 1 / 2], atol=1e-6)


def test_a_version_2_run_still_joins_scores_and_recommends():
    # The odds are 1 to 2 by calibration, times 3 for a drink in the side table, times 3 for "ale".
    run = ctr.Run.load(VERSION_1.with_name("run_v2"))
    log = {"user": ["ann"] * 3, "item": ["jam", "tea", "ale"], "time": [1, 2, 3]}
    np.testing.assert_allclose(run.predict(log), [1 / 3, 3 / 5, 9 / 11], atol=1e-6)
    assert run.recommend(log, k=2)["item"].tolist() == ["ale", "tea"]
    assert run.retriever.weights


def test_a_version_3_run_still_knows_its_rows_and_its_exports_settings():
    run = ctr.Run.load(VERSION_1.with_name("run_v3"))
    log = {"user": ["ann"] * 3, "item": ["jam", "tea", "ale"], "time": [1, 2, 3]}
    np.testing.assert_allclose(run.predict(log), [1 / 3, 3 / 5, 9 / 11], atol=1e-6)
    with pytest.raises(ValueError, match="already been given all 2 rows"):
        run.update({name: cells[1:] for name, cells in log.items()})
    assert settings_of(run) == ExportSettings(score="2 * probability", negative_sample_rate=0.5, top_k=2)
    assert run.tables["waiting"].to_frame()["item"].tolist() == ["ale"]


def test_a_version_3_recommender_still_has_every_source_and_its_ranker():
    """Its users each took four neighbours on a ring of twelve items, and `u0` took i0 to i3."""
    run = ctr.Run.load(VERSION_1.with_name("recommender_v3"))
    assert len(sources_of(run.model)) == 10
    np.testing.assert_array_equal(run.model.get_layer("popular").counts[2:, 0], [40] * 12)
    log = {"user": ["u0", "new"], "item": ["i4", "i9"], "time": [9, 9]}
    top = run.recommend(log, k=12, exclude_seen=True).groupby("user")["item"].agg(list)
    assert (top["u0"][0], len(top["u0"]), top["new"][0], len(top["new"])) == ("i5", 7, "i10", 11)


def test_a_version_3_run_still_reads_its_behavior_and_its_lists():
    # The odds are 3 for an item that was acted on 3 to 6 seconds ago, times 2 for the dearer of two.
    run = ctr.Run.load(VERSION_1.with_name("behavior_v3"))
    rows = {"search": [1, 1], "user": ["u0"] * 2, "time": [304] * 2, "item": ["tea", "ale"], "price": [1, 2]}
    log = {"user": ["u0"], "time": [304], "item": ["ale"], "action": ["buy"]}
    np.testing.assert_allclose(run.predict(rows, behavior=log), [3 / 4, 2 / 3], atol=1e-5)


def test_a_checkpoint_belongs_to_one_design_of_a_model(clicks):
    schema = ctr.Schema({"device": ctr.Categorical()}).adapt(clicks)
    first, same, other = (_design_of(ctr.models.DNN(schema, dropout=rate)) for rate in (0.1, 0.1, 0.2))
    assert first == same != other


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (RECORD, '{"format_version": 99}', "Upgrade keras_ctr"),
        (RECORD, "{", "run.json is damaged"),
        (RECORD, None, "not a run"),
        (MODEL, "half a file", "model.keras is missing or damaged"),
    ],
)
def test_a_folder_that_cannot_be_read_says_why(cli, earlier_run, name, text, message):
    (earlier_run / name).write_text(text) if text else (earlier_run / name).unlink()
    assert message in cli("export", earlier_run, status=1).err


def test_files_that_no_run_wrote_are_not_replaced(cli, clicks_file, earlier_run, tmp_path):
    (tmp_path / REPORT).write_text("mine")
    assert REPORT in cli("train", clicks_file, "--label", "clicked", "--out", tmp_path, status=1).err
    assert "run of your own" in cli("demo", "--out", earlier_run, status=1).err


def test_two_trainings_cannot_share_a_folder(tmp_path):
    with RunFolder(tmp_path).writing(), pytest.raises(ValueError, match="Another training"):  # noqa: SIM117
        with RunFolder(tmp_path).writing():
            pass


@pytest.mark.parametrize(
    "mine",
    ["versions/1/notes.txt", ".finished/a.csv", ".finished/model.keras", ".unfinished/a.csv", "refused"],
)
def test_a_folder_whose_names_a_run_needs_is_refused_and_left_alone(tmp_path, mine):
    (file := tmp_path / mine).parent.mkdir(parents=True, exist_ok=True)
    file.write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(ValueError, match="that no run wrote"):
        ctr.Run.load(VERSION_1).save(tmp_path)
    assert (sorted(tmp_path.rglob("*")), file.read_text()) == (before, "mine")


def test_a_run_that_was_cut_off_while_it_moved_up_is_read_whole(tmp_path):
    old, new = (json.dumps({"format_version": 1, "recipe": {"label": label}}) for label in ("old", "new"))
    (tmp_path / ".finished").mkdir()
    for name in RESULTS:
        (tmp_path / name).write_text(old)
        (tmp_path / ("" if name == RECORD else ".finished") / name).write_text(new)
    assert {RunFolder(tmp_path).file(name).read_text() for name in RESULTS} == {new}
    with RunFolder(tmp_path).writing():
        assert {(tmp_path / name).read_text() for name in RESULTS} == {new}


def test_a_run_that_fails_at_the_end_damages_nothing_and_resumes(cli, clicks_file, earlier_run, monkeypatch):
    def full_disk(*_, **__):
        raise OSError(28, "No space left on device", "serving")

    command = [
        "train",
        clicks_file,
        "--label",
        "price",
        "--task",
        "regression",
        "--model",
        "fm",
        "--epochs",
        2,
    ]
    command += ["--out", earlier_run, "--precision", "mixed_float16", "--hashed", "user_id=50"]
    with monkeypatch.context() as patch:
        patch.setattr("keras_ctr.export.saving.write_version", full_disk)
        assert "serving: No space left" in cli(*command, status=1).err
    for name in (RECORD, MODEL):
        assert (earlier_run / name).read_bytes() == (VERSION_1 / name).read_bytes()
    assert "drop --resume" in cli(*command, "--resume", "--seed", 1, status=1).err

    cli("export", earlier_run)  # Another command leaves the checkpoint alone.
    resumed = cli(*command, "--force")
    assert "Resuming fm after epoch 2" in resumed.err
    record = json.loads((earlier_run / METRICS).read_text())["models"]["fm"]
    best = min(epoch["val_rmse"] for epoch in record["epochs"])
    assert 0.95 * best < record["valid"]["rmse"] < 1.01 * best  # Calibration may still lower it.
    assert keras.config.dtype_policy().name == "float32"
    assert not (earlier_run / ".unfinished").exists()


@pytest.mark.parametrize(
    ("capabilities", "policy"),
    [
        ([], "float32"),
        ([(6, 0)], "float32"),
        ([(7, 5), (9, 0)], "mixed_float16"),
        ([(8, 0)], "mixed_bfloat16"),
    ],
)
def test_auto_precision_suits_the_oldest_gpu(monkeypatch, capabilities, policy):
    details = SimpleNamespace(get_device_details=lambda capability: {"compute_capability": capability})
    config = SimpleNamespace(get_visible_devices=lambda _: capabilities, experimental=details)
    monkeypatch.setattr(hardware, "tf", SimpleNamespace(config=config))
    assert hardware.choose_precision("auto") == policy
