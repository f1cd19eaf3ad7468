import errno
import html
import json
import os

import keras
import numpy as np
import pytest

import keras_ctr as ctr
from keras_ctr._common.atomic import replacing
from keras_ctr._cpu import switch
from keras_ctr.cli import main
from keras_ctr.evaluation import scoring

LOG = ctr.datasets.generate_clicks(2000)
QUICK = {"label": "clicked", "events": ctr.Events(time="timestamp"), "fitting": ctr.Fitting(epochs=2)}


def logistic(schema):
    inputs = schema.inputs()
    return keras.Model(inputs, keras.layers.Flatten()(keras.ops.sigmoid(ctr.layers.Linear(schema)(inputs))))


def without_times(metrics):
    return json.loads(json.dumps(metrics), object_hook=lambda record: {**record, "seconds": 0})


def test_python_and_the_command_give_the_same_run(tmp_path, capsys):
    LOG.to_csv(path := tmp_path / "log.csv", index=False)
    run = ctr.train(path, model="fm", seed=3, verbose=False, **QUICK)
    assert capsys.readouterr() == ("", "")
    flags = f"--label clicked --time timestamp --model fm --epochs 2 --seed 3 --out {tmp_path / 'run'}"
    with pytest.raises(SystemExit, match="0"):
        main(["train", str(path), *flags.split()])
    stored = json.loads((tmp_path / "run/metrics.json").read_text())
    assert without_times(run.metrics) == without_times(stored)


@pytest.mark.loader
def test_a_custom_model_is_compared_saved_loaded_and_served(tmp_path):
    LOG.to_csv(path := tmp_path / "log.csv", index=False, sep=";", decimal=",")
    run = ctr.train(ctr.Files(path, decimal=","), model=[logistic], **QUICK)
    assert list(run.metrics["models"]) == ["logistic"]
    run.save(tmp_path / "run")
    loaded = ctr.Run.load(tmp_path / "run")
    assert loaded.metrics == run.metrics
    again = loaded.evaluate(LOG[-200:])
    assert {name: again[name] for name in run.metrics["test"]} == pytest.approx(run.metrics["test"])
    np.testing.assert_allclose(loaded.predict(path), run.predict(LOG), atol=1e-6)
    with ctr.export.local_server(tmp_path / "run/serving") as url, ctr.export.Client(url, "ctr") as client:
        np.testing.assert_allclose(client.predict(LOG[:50]), run.predict(LOG[:50]), atol=1e-5)
    assert html.unescape(loaded._repr_html_().split('srcdoc="')[1].split('"')[0]) == run.report


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"label": None}, "with label="),
        ({"model": "din"}, "user=, item= and time="),
        ({"model": ["fm", "FM"]}, "several different ones"),
        ({"model": keras.Sequential()}, "call ctr.fit"),
        ({"model": lambda schema: None}, "must return a keras.Model"),
        ({"split": "latest"}, "'random', 'time' or 'last'"),
        ({"fitting": ctr.Fitting(resume=True)}, "out="),
        ({"model": "fm", "fitting": ctr.Fitting(model_options={"depth": 2})}, "model_options= got 'depth'"),
    ],
)
def test_messages_name_pythons_arguments(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ctr.train(LOG, **{**QUICK, **arguments})


def test_a_folder_that_cannot_take_the_run_is_refused_before_any_row_is_read(tmp_path):
    from keras_ctr.runs.folder import RunFolder

    with RunFolder(tmp_path).writing(), pytest.raises(ValueError, match="Another training"):
        ctr.train(tmp_path / "absent.csv", label="clicked", out=tmp_path)
    (tmp_path / "model.keras").write_text("mine")
    with pytest.raises(ValueError, match="would replace"):
        ctr.train(tmp_path / "absent.csv", label="clicked", out=tmp_path)


def test_a_full_disk_names_the_file_and_leaves_the_old_one(tmp_path):
    def fill_the_disk():
        with replacing(path) as partial:
            partial.write_text("half")
            raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "model.keras").write_text("old")
    with pytest.raises(OSError, match=r"No space left on device: .*model\.keras"):
        fill_the_disk()
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["model.keras"])


@pytest.mark.parametrize(("repays", "expected"), [(None, False), (True, True)])
def test_a_small_run_does_not_wait_for_kernels(monkeypatch, repays, expected):
    class Seen(Exception):
        pass

    def look(*_):
        raise Seen(switch.kernels_enabled())

    monkeypatch.setattr("keras_ctr.runs.learning.train_clicks", look)
    if repays:
        monkeypatch.setattr("keras_ctr.runs.learning.repays_kernels", lambda *_: True)
    with pytest.raises(Seen, match=str(expected)):
        ctr.train(ctr.datasets.generate_clicks(300), label="clicked", model="afm", verbose=False)
    assert switch.kernels_enabled()


def test_the_report_of_a_small_run_does_not_load_kernels_either():
    run = ctr.train(LOG, model="afm", verbose=False, **QUICK)
    assert "<html" in run.report
    assert run.model in scoring._forward_passes[False]
    assert run.model not in scoring._forward_passes[True]
