"""What goes live, with which settings, and what a failure at any step leaves behind."""

import copy
import itertools
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import keras_ctr as ctr
from keras_ctr.cli import main
from keras_ctr.export.live import interface_of
from keras_ctr.export.records import fingerprint
from keras_ctr.export.versions import find_versions, read_record
from keras_ctr.runs.folder import RunFolder

QUICK = ctr.Fitting(epochs=2, learning_rate=0.1)
UNFIT = {"verdict": {"fit_to_ship": False, "reasons": ["It loses to a constant."]}}


def clicks(rows, seed):
    random = np.random.default_rng(seed)
    item = random.integers(0, 12, rows)
    frame = {"shop": random.choice(list("abc"), rows), "item": [f"i{n}" for n in item]}
    frame |= {
        "price": random.uniform(1, 9, rows).round(3),
        "clicked": random.random(rows) < (item + 0.5) / 12,
    }
    return pd.DataFrame(frame)


def trained(rows, **options):
    return ctr.train(rows, label="clicked", model="fm", fitting=QUICK, verbose=False, **options)


def cli(*arguments, status=0):
    with pytest.raises(SystemExit) as end:
        main(list(map(str, arguments)))
    assert end.value.code == status


def newest(folder):
    versions = find_versions(folder / "serving")
    return versions[max(versions)]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return trained(clicks(4000, 0), out=tmp_path_factory.mktemp("original"))


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original.path, tmp_path / "run")


def changed(folder, **metrics):
    """The folder's run with other weights, as if it had been trained again."""
    run = ctr.Run.load(folder)
    run.model.trainable_weights[0].assign(run.model.trainable_weights[0] * 1.01)
    run.metrics |= metrics
    return run


def test_an_unfit_run_is_kept_but_goes_live_only_first_or_by_force(folder, tmp_path):
    unfit, live = changed(folder, **UNFIT), fingerprint(ctr.Run.load(folder).model)
    with pytest.raises(ValueError, match=r"(?s)loses to a constant.*force=True.*refused.1"):
        unfit.save(folder)
    kept = ctr.Run.load(folder / "refused/1")
    assert (fingerprint(kept.model), kept.report) == (fingerprint(unfit.model), unfit.report)
    served = shutil.copytree(folder / "serving", tmp_path / "elsewhere")
    for base in (folder / "serving", served):
        cli("export", kept.path, "--out", base, status=1)
        assert list(find_versions(base)) == [1]
    assert fingerprint(ctr.Run.load(folder).model) == live

    cli("export", kept.path, "--out", folder / "serving", "--force")
    now = ctr.Run.load(folder)
    assert (now.version, fingerprint(now.model)) == (2, fingerprint(unfit.model))
    unfit.save(tmp_path / "first")
    assert unfit.version == 1


@pytest.mark.slow
@pytest.mark.parametrize("command", ["train", "update"])
def test_a_refused_command_prints_its_results_and_fails(folder, tmp_path, capsys, command):
    rows = clicks(2000, 1)
    rows.assign(clicked=rows["clicked"].to_numpy()[::-1]).to_csv(file := tmp_path / "noise.csv", index=False)
    arguments = [folder, file] if command == "update" else [file, "--label", "clicked", "--model", "fm"]
    cli(command, *arguments, "--epochs", 1, "--out", folder, status=1)
    printed = capsys.readouterr()
    assert "AUC" in printed.out
    assert "Not fit to ship" in printed.err
    assert f"kept in {folder / 'refused/1'}" in printed.err
    assert "Not fit to ship" in (folder / "refused/1/report.html").read_text("utf-8")
    assert newest(folder).name == "1"
    cli(command, *arguments, "--epochs", 1, "--out", folder, "--force")
    assert newest(folder).name == "2"


@pytest.mark.slow
def test_updates_rollbacks_and_new_trainings_keep_the_exports_settings(folder, tmp_path):
    def check(folder):
        assert interface_of(newest(folder)) == interface
        p = ctr.Run.load(folder).predict(rows)
        with ctr.export.local_server(folder / "serving") as url, ctr.export.Client(url, "ctr") as client:
            expected = p / (p + (1 - p) / 0.1) * rows["price"]
            np.testing.assert_allclose(client.predict(rows)["score"], expected, rtol=1e-4)

    settings = ["--candidates", "item,price", "--score", "probability * price", "--negative-sample-rate", 0.1]
    cli("export", folder, *settings)
    rows, interface = clicks(5, 9), interface_of(newest(folder))
    assert {"signature 'rank'", "output 'score'"} <= interface
    newer = ctr.Run.load(folder).update(clicks(4000, 1), fitting=QUICK, out=folder, verbose=False)
    check(folder)
    newer.save(tmp_path / "other")
    check(tmp_path / "other")
    assert ctr.Run.rollback(folder).origin["restores"] == 1
    check(folder)
    ctr.train(clicks(4000, 2), label="clicked", out=folder, verbose=False)
    check(folder)
    with pytest.raises(ValueError, match="score does not suit"):
        trained(clicks(4000, 2).drop(columns="price"), out=folder)
    cli("export", folder, "--score", "")
    assert "output 'score'" not in interface_of(newest(folder))


def test_the_settings_of_an_export_that_lists_none_are_read_from_its_graph(folder):
    run = ctr.Run.load(folder)
    ctr.export.save(run.model, folder / "serving", candidate_columns=["item"], negative_sample_rate=0.5)
    settings = read_record(run.export(folder / "serving"))["export"]
    assert (settings["candidate_columns"], settings["negative_sample_rate"]) == (["item"], 0.5)


@pytest.mark.slow
def test_rows_that_were_not_sampled_get_no_correction(folder):
    cli("export", folder, "--negative-sample-rate", 0.1)
    whole = changed(folder)
    whole.metrics["test"]["click_rate"], whole._exported_with, whole.path = 1 / 11, None, None
    whole.save(folder)
    assert read_record(newest(folder))["negative_sample_rate"] == 1
    ctr.Run.rollback(folder, 2)
    assert read_record(newest(folder))["negative_sample_rate"] == 0.1


@pytest.mark.slow
def test_a_rollback_to_other_inputs_needs_force(folder):
    trained(clicks(4000, 1).drop(columns="shop"), out=folder)
    with pytest.raises(ValueError, match="a new input 'shop'"):
        ctr.Run.rollback(folder)
    assert ctr.Run.rollback(folder, force=True).version == 3


@pytest.mark.slow
def test_an_update_keeps_the_length_of_the_top_list(tmp_path):
    log = ctr.datasets.generate_clicks(3000)[["user_id", "item_id", "timestamp", "clicked"]]
    events = ctr.Events(user="user_id", item="item_id", time="timestamp", top_k=20)
    run = trained(log[:2000], events=events, out=tmp_path)
    run.update(log[2000:], fitting=QUICK, out=tmp_path, force=True, verbose=False)
    with ctr.export.local_server(tmp_path / "serving") as url, ctr.export.Client(url, "ctr") as client:
        assert len(client.recommend({"user_id": ["u1"], "item_id_history": [[]]})[0]) == 20


def test_an_update_of_a_run_that_was_replaced_meanwhile_is_refused(folder):
    stale = ctr.Run.load(folder)
    changed(folder).save(folder)
    with pytest.raises(ValueError, match="has gone on to version 2"):
        stale.update(clicks(100, 1), out=folder)
    shutil.rmtree(newest(folder))  # The server goes back to version 1, and so does the run.
    assert fingerprint(ctr.Run.load(folder).model) == fingerprint(stale.model)


def test_a_kept_version_is_never_written_to(folder, original):
    with pytest.raises(ValueError, match="a part of the run"):
        copy.copy(original).save(folder / "versions/1")
    with pytest.raises(ValueError, match="a part of the run"):
        original.export(folder / "versions")


def test_the_run_is_live_before_its_report_is_drawn_and_outlasts_a_fault_there(folder):
    def draw():
        raise KeyError(f"live as {ctr.Run.load(folder).version}")

    other = changed(folder)
    run = ctr.Run(other.model, other.recipe, other.metrics, draw)
    with pytest.warns(UserWarning, match="could not be drawn.*live as 2"):
        run.save(folder)
    assert "could not be drawn" in ctr.Run.load(folder).report


def test_a_trained_run_pickles_with_its_report_and_its_waiting_rows(original):
    again = pickle.loads(pickle.dumps(original))
    assert (again.report, len(again.tables["waiting"].to_frame())) == (original.report, 800)


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    "action",
    ["save", *(pytest.param(name, marks=pytest.mark.slow) for name in ("first", "export", "rollback"))],
)
def test_a_failure_at_any_step_leaves_the_run_and_the_server_in_step(folder, tmp_path, monkeypatch, action):
    """From the chosen step on, every change to the disk fails, so no clean-up helps: that is a kill."""
    run, exported = changed(folder), shutil.copytree(folder / "serving/1", tmp_path / "exported")

    def quick_export(model, base, origin, admit, **_):
        staged = shutil.copytree(exported, base / ".staging", copy_function=os.link, dirs_exist_ok=True)
        (record := staged / "assets.extra/version.json").unlink()
        record.write_text(json.dumps({**origin, "weights": fingerprint(model)}))
        return staged.rename(base / str(admit(staged)))

    def act(path):
        if action == "rollback":
            return ctr.Run.rollback(path, 1)
        return copy.copy(run).export(path / "serving") if action == "export" else copy.copy(run).save(path)

    def weights_in_step(path):
        loaded, versions = ctr.Run.load(path), find_versions(path / "serving")
        assert loaded.version == max(versions)
        assert fingerprint(loaded.model) == read_record(newest(path))["weights"]
        assert len(loaded.tables["waiting"].to_frame()) == 800
        return fingerprint(loaded.model)

    monkeypatch.setattr("keras_ctr.runs.publishing.save_with", quick_export)
    if action == "rollback":
        copy.copy(run).save(folder)
    outcomes = set()
    for fatal in itertools.count():
        path, steps = tmp_path / str(fatal), itertools.count()
        if action != "first":
            shutil.copytree(folder, path)

        def failing(change, path=path, steps=steps, fatal=fatal):
            def wrapper(*arguments, **options):
                if str(path) in str(arguments) and next(steps) >= fatal:
                    raise Killed
                return change(*arguments, **options)

            return wrapper

        with monkeypatch.context() as patch:
            for owner, names in (
                (os, "rename replace mkdir"),
                (shutil, "copyfile rmtree"),
                (Path, "write_text unlink"),
            ):
                for name in names.split():
                    patch.setattr(owner, name, failing(getattr(owner, name)))
            try:
                act(path)
                break
            except Killed:
                pass
        is_served = bool(find_versions(path / "serving"))
        assert RunFolder(path).has_run() == is_served
        outcomes.add(is_served and weights_in_step(path))
        with RunFolder(path).writing():  # as the next command does
            assert find_versions(path / "versions").keys() == find_versions(path / "serving").keys()
        for name in ("run.json", "model.keras", "metrics.json") if is_served else ():
            assert (path / name).read_bytes() == (path / "versions" / newest(path).name / name).read_bytes()
    assert len(outcomes) == 2
    assert fatal > 20
