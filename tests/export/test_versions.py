"""Publishing and following versions, on the real server if it is installed and on the preview otherwise."""

import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import keras_ctr as ctr
from keras_ctr.export import Client, ServingError, versions


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def which_model(tiny, client):
    scores = client.predict(tiny.rows)
    (number,) = [n for n, expected in enumerate(tiny.scores) if np.allclose(scores, expected, atol=1e-5)]
    return number


@pytest.fixture
def base(tiny, tmp_path):
    shutil.copytree(tiny.versions[0], tmp_path / "serving" / "1")
    return tmp_path / "serving"


def test_publishing_and_rolling_back_under_load_fails_no_request(tiny, base):
    stop = threading.Event()
    answers = [[] for _ in range(3)]

    def keep_asking(url, seen):
        client = Client(url, "ctr", retries=0, timeout=300)
        while not stop.wait(0.005):
            seen.append(which_model(tiny, client))

    def wait_until_all_see(number):
        wait_for(lambda: any(call.done() for call in calls) or all(seen[-1:] == [number] for seen in answers))

    with ctr.export.local_server(base) as url, ThreadPoolExecutor() as pool:
        calls = [pool.submit(keep_asking, url, seen) for seen in answers]
        try:
            wait_until_all_see(0)
            ctr.export.save(tiny.models[1], base)
            wait_until_all_see(1)
            ctr.export.save(tiny.models[0], base)
            wait_until_all_see(0)
            (base / "3").rename(base / "rejected")
            wait_until_all_see(1)
        finally:
            stop.set()
        for call in calls:
            call.result()
        wait_for(lambda: Client(url, "ctr").status() == {1: "END", 2: "AVAILABLE", 3: "END"})


def test_versions_and_labels_choose_the_model(tiny):
    with ctr.export.local_server(tiny.base, labels={"stable": 1, "canary": 2}) as url:
        choices = [{"label": "stable"}, {"label": "canary"}, {"version": 1}, {}]
        assert [which_model(tiny, Client(url, "ctr", **choice)) for choice in choices] == [0, 1, 0, 1]
        assert Client(url, "ctr", label="stable").metadata()["version"] == 1
        with pytest.raises(ServingError) as raised:
            Client(url, "ctr", version=3).predict(tiny.rows)
        assert raised.value.status == 404


def test_a_broken_version_leaves_the_old_one_serving_but_stops_a_start(tiny, base):
    with ctr.export.local_server(base) as url:
        shutil.copytree(tiny.versions[1], base / "copying", ignore=shutil.ignore_patterns("variables.index"))
        (base / "copying").rename(base / "2")
        client = Client(url, "ctr")
        wait_for(lambda: client.status().get(2) == "END")
        assert which_model(tiny, client) == 0
    with pytest.raises((ValueError, ServingError), match="load"), ctr.export.local_server(base):
        pass


def test_two_exports_at_once_get_different_numbers(tiny, base, monkeypatch):
    both_have_looked = threading.Barrier(2)
    looked = set()
    find_versions = versions.find_versions

    def look_then_wait(folder):
        found = find_versions(folder)
        if threading.get_ident() not in looked:
            looked.add(threading.get_ident())
            both_have_looked.wait(200)
        return found

    monkeypatch.setattr(versions, "find_versions", look_then_wait)  # so that both try for number 2
    with ThreadPoolExecutor() as pool:
        published = list(pool.map(lambda model: ctr.export.save(model, base), tiny.models))
    assert sorted(version.name for version in published) == ["2", "3"]
    monkeypatch.undo()
    labels = {"first": int(published[0].name), "second": int(published[1].name)}
    with ctr.export.local_server(base, labels=labels) as url:
        assert [which_model(tiny, Client(url, "ctr", label=label)) for label in labels] == [0, 1]


def test_the_next_number_follows_the_highest(tmp_path):
    for name in ("007", "9.tmp", "tmp10", ".staging-11", "new"):
        (tmp_path / name).mkdir()
    assert versions.publish(tmp_path / "new", tmp_path) == tmp_path / "8"


@pytest.mark.slow
def test_a_killed_export_leaves_the_served_version_intact(tiny, base, tmp_path):
    tiny.models[1].save(tmp_path / "model.keras")
    program = (
        "import os, signal, sys, keras, keras_ctr, keras_ctr.export.writing as writing\n"
        "writing.write_warmup = lambda *_: os.kill(os.getpid(), signal.SIGKILL)\n"
        "keras_ctr.export.save(keras.models.load_model(sys.argv[1]), sys.argv[2])"
    )
    with ctr.export.local_server(base) as url:
        killed = subprocess.run([sys.executable, "-c", program, tmp_path / "model.keras", base], check=False)
        assert killed.returncode == -signal.SIGKILL
        assert list(base.glob(".staging-*/*/saved_model.pb")), "it must die with its files half written"
        client = Client(url, "ctr")
        assert (client.status(), which_model(tiny, client)) == ({1: "AVAILABLE"}, 0)
    assert ctr.export.save(tiny.models[1], base) == base / "2"
