"""The commands as users run them: in processes of their own, and on real files."""

import json
import os
import re
import runpy
import signal
import socket
import subprocess
import sys
import zipfile

import keras
import numpy as np
import pytest

import keras_ctr as ctr
from keras_ctr.training import device_check

pytestmark = pytest.mark.slow


@pytest.fixture
def start():
    processes = []
    # In a background job Ctrl-C is ignored, and the children would inherit that.
    on_interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)

    def started(*arguments, **variables):
        environment = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
        command = [sys.executable, "-m", "keras_ctr.cli", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(subprocess.Popen(command, env=environment | variables, text=True, **pipes))
        return processes[-1]

    yield started
    signal.signal(signal.SIGINT, on_interrupt)
    for process in processes:
        process.kill()
        process.communicate()


def finish(process):
    out, err = process.communicate(timeout=900)
    assert process.returncode == 0, err
    err = re.sub(r"(WARNING: All log.*\n)?.*Started server with target.*\n", "", err)  # as old TensorFlows do
    err = re.sub(r"Warning: sharedbottom .* does not beat.*\n", "", err)  # after its two steps
    assert not re.search(
        r"^[IWEF]\d{4} |absl|oneDNN|cuda|XLA|Traceback|WARNING|Warning", err, re.MULTILINE
    ), err
    return out, err


def metrics_in(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_the_demo_learns_quietly_and_serve_answers_as_the_model_does(start, tmp_path):
    out, _ = finish(start("demo", "--out", tmp_path))
    assert metrics_in(tmp_path)["test"]["auc"] > 0.7
    log = tmp_path / "generated_clicks.csv"
    offline = ctr.predict(keras.models.load_model(tmp_path / "model.keras"), log)[-3:]
    np.testing.assert_allclose(json.loads(out.rpartition("\n200 ")[2])["predictions"], offline, atol=1e-5)

    server = start("serve", tmp_path, "--port", 0)
    url = server.stdout.readline().strip().removesuffix("/v1/models/ctr")
    np.testing.assert_allclose(
        ctr.export.Client(url, "ctr").predict(ctr.Files(log).to_frame()[-3:]), offline, atol=1e-5
    )
    server.send_signal(signal.SIGINT)
    assert server.wait(timeout=120) == 0


@pytest.mark.parametrize("folder", ["", "7"])
def test_serve_takes_a_folder_of_exports_or_one_export(start, tmp_path, folder):
    rows = {"item": ["a", "b"]}
    model = ctr.models.FM(ctr.Schema({"item": ctr.Categorical()}).adapt(rows))
    ctr.export.save(model, tmp_path).rename(tmp_path / "7")
    url = start("serve", tmp_path / folder, "--port", 0).stdout.readline().strip()
    assert ctr.export.Client(url.removesuffix("/v1/models/ctr"), "ctr").status() == {7: "AVAILABLE"}


OWN_LAYER = """
import keras

@keras.saving.register_keras_serializable("shop")
class Twice(keras.Layer):
    def call(self, inputs):
        return 2 * inputs
"""


def test_import_opens_a_run_with_a_users_layer(start, clicks, clicks_file, tmp_path):
    (module := tmp_path / "shop_layers.py").write_text(OWN_LAYER)
    twice = runpy.run_path(str(module), run_name="shop_layers")["Twice"]

    def own(schema):
        inputs = schema.inputs()
        return keras.Model(inputs, keras.ops.sigmoid(twice()(ctr.layers.Linear(schema)(inputs))))

    run = ctr.train(clicks, label="clicked", model=own, fitting=ctr.Fitting(epochs=1), out=tmp_path / "run")
    assert "--import MODULE" in start("evaluate", run.path, clicks_file).communicate()[1]
    out, _ = start("--import", module, "evaluate", run.path, clicks_file).communicate()
    assert json.loads(out)["auc"] == pytest.approx(run.evaluate(clicks_file)["auc"])


def test_python_is_told_of_a_first_compilation_and_of_nothing_about_hyphens(tmp_path):
    program = f"""
import keras_ctr as ctr
rows = {{"user-id": ["a", "b"] * 20, "item-id": ["x", "y", "y", "z"] * 10, "was-clicked": [0, 1] * 20}}
model = ctr.models.AFM(ctr.Schema.infer(rows, exclude=["was-clicked"]))
ctr.fit(model, rows, label="was-clicked", epochs=1, verbose=False)
ctr.export.save(model, {str(tmp_path / "serving")!r}, candidate_columns=["item-id"])
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    first, second = (
        subprocess.run(
            [sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True
        )
        for _ in range(2)
    )
    assert (first.stderr.count("Compiling the CPU"), second.stderr.count("Compiling the CPU")) == (1, 0)
    assert "WARNING:absl" not in first.stderr


def test_check_reports_each_model_and_fails_with_one(cli, monkeypatch):
    options = ["--precision", "mixed_bfloat16", "--batch-size", 64]
    lines = cli("check", "--model", "fm,drn", "--xla", *options).out.splitlines()[1:]
    assert [(*line.split()[:3], line.split()[-1]) for line in lines] == [
        (name, policy, "yes", "ok") for name in ("fm", "drn") for policy in ("float32", "mixed_bfloat16")
    ]
    monkeypatch.setitem(device_check._MOST_ERROR, "mixed_bfloat16", 1e-9)
    assert "its scores are off" in cli("check", "--model", "fm", *options, status=1).out


def test_a_run_killed_with_sigkill_resumes_and_finishes(start, clicks_file, tmp_path):
    command = ["train", clicks_file, "--label", "clicked", "--model", "fm", "--out", tmp_path]
    command += ["--epochs", 8, "--patience", 8, "--batch-size", 16]
    victim = start(*command)
    second_epoch = next(line for line in victim.stderr if line.startswith("fm epoch  2"))
    victim.send_signal(signal.SIGKILL)
    assert victim.wait() == -signal.SIGKILL
    assert not (tmp_path / "model.keras").exists()

    _, err = finish(start(*command))
    assert "fm epoch  2" not in err
    epochs = metrics_in(tmp_path)["models"]["fm"]["epochs"]
    assert len(epochs) == 8
    assert f"AUC {epochs[1]['val_auc']:.4f}" in second_epoch
    assert metrics_in(tmp_path)["valid"]["auc"] == pytest.approx(max(epoch["val_auc"] for epoch in epochs))
    assert zipfile.ZipFile(tmp_path / "model.keras").testzip() is None
    assert (tmp_path / "serving/1/saved_model.pb").exists()


def test_two_workers_match_one_process_and_only_the_chief_writes(start, cli, clicks_file, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{listener.getsockname()[1]}" for listener in (first, second)]}
    table = tmp_path / "two labels.csv"
    log = ctr.Files(clicks_file).to_frame()[["user_id", "category", "clicked"]]
    log.assign(bought=log["clicked"].astype(int) * (log.index % 2)).to_csv(table, index=False)
    # One batch holds every row, since a distributed `fit` shuffles in another order than a plain one.
    command = ["train", table, "--label", "clicked,bought", "--model", "sharedbottom", "--set", "dropout=0"]
    command += ["--set", "minibatch_l2=0", "--epochs", 2, "--batch-size", 4096]
    workers = [
        start(
            *(*command, "--out", tmp_path / str(index), "--strategy", "multi-worker"),
            TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}),
        )
        for index in range(2)
    ]
    cli(*command, "--out", tmp_path / "alone")
    (chief_out, _), (other_out, _) = map(finish, workers)
    assert (bool(chief_out), other_out, (tmp_path / "1").exists()) == (True, "", False)
    together, alone = (ctr.Run.load(tmp_path / name) for name in ("0", "alone"))
    assert "rate" in {column.kind for column in ctr.Schema.from_model(together.model).values()}
    np.testing.assert_allclose(together.predict(table), alone.predict(table), atol=1e-4)


@pytest.mark.parametrize(
    ("path", "label", "more"),
    [("criteo/train_10k.txt.gz", "label", {}), ("avazu/train_10k.csv.gz", "click", {"strategy": "mirrored"})],
)
def test_the_advertising_samples_train_as_they_are(real_data, path, label, more):
    run = ctr.train(real_data / path, label=label, model="fm", fitting=ctr.Fitting(epochs=1, **more))
    assert run.metrics["test"]["auc"] > 0.6
