import importlib
import json
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.speed import report
from benchmarks.speed.contenders import ROOT
from benchmarks.speed.libraries import disable_version_check
from benchmarks.workloads import Workload, field_workload, history_workload


def test_the_field_workload_has_its_stated_shape():
    workload = field_workload("AFM", rows=20_000)
    sizes = list(workload.sizes.values())
    assert (len(sizes), sum(sizes)) == (39, 1_000_000)
    assert sizes[-1] / sizes[0] == pytest.approx(20_000, rel=0.05)
    counts = np.bincount(workload.ids["field_38"])
    assert counts[0] == 0
    assert counts[1] / counts[2] == pytest.approx(2**1.2, rel=0.1)


def test_the_history_workload_has_its_stated_shape(tmp_path):
    history_workload("DIN", rows=5000).save(tmp_path / "din.npz")
    workload = Workload.load(tmp_path / "din.npz")
    assert workload.lengths.mean() == pytest.approx(12 * (1 - (11 / 12) ** 50), abs=0.5)
    assert ((workload.ids["category_history"] > 0) == (np.arange(50) < workload.lengths[:, None])).all()
    assert workload[:1].schema().encoding("user_id").size == 2 + 192_403
    assert history_workload("DIN", rows=5, full=True).lengths.tolist() == [50] * 5


def test_a_peers_version_check_never_runs(tmp_path, monkeypatch):
    (tmp_path / "peer").mkdir()
    (tmp_path / "peer/__init__.py").write_text("from .utils import check_version\nran = check_version('1')")
    (tmp_path / "peer/utils.py").write_text("def check_version(version):\n    return True")
    monkeypatch.syspath_prepend(tmp_path)
    disable_version_check("peer")
    assert not importlib.import_module("peer").ran


def test_the_report_compares_medians_and_owns_up_to_failures():
    def run(*rates):
        return {"train": rates, "predict": [2 * rate for rate in rates], "first_step": 1, "peak": 1}

    runs = {"keras-ctr": run(90, 100, 400), "A": run(10), "B": run(25), "C": {"error": "TypeError: no"}}
    late = {"keras-ctr": {"seconds": 60, "steps": 30, "auc": 0.7}}
    text = report.to_markdown(
        {
            "din": {"setup": "", "reference": "A", "matrix_limit": 200, "runs": runs},
            "beauty": {"setup": "", "model": "DIN", "target": 0.8, "steps_per_epoch": 20, "runs": late},
        }
    )
    assert "| DIN | A | 10.0x | 10.0x | 4.0x (B) |" in text
    assert "| 100 (90 to 400) | 200 (180 to 800) | 1.0 s | 1 MB | 50% |" in text
    assert "fails: TypeError" in text
    assert "not reached in 60.0 (best 0.700)" in text


def test_a_rebuilt_model_is_compared_round_by_round():
    runs = {
        "built in": {"train": [1024, 2048, 512], "predict": [10, 10, 10]},
        "rebuilt": {"train": [512, 2048, 256], "predict": [8, 8, 8]},
    }
    text = report.to_markdown({"rebuilt": {"setup": "", "races": {"DIN": runs}}})
    assert "| DIN | 1000.0 | 2000.0 | 2.00 (1.00 to 2.00) | 1.25 (1.25 to 1.25) |" in text


@pytest.mark.slow
def test_the_command_runs_without_peers(tmp_path):
    options = ["--parts", "din", "--steps", "1", "--rounds", "2", "--no-peers", "--out", tmp_path]
    subprocess.run([sys.executable, "-m", "benchmarks.speed", *options], cwd=ROOT, check=True)
    runs = json.loads((tmp_path / "speed.json").read_text())["din"]["runs"]
    assert [len(run["train"]) for run in runs.values()] == [2]
    assert (tmp_path / "speed.png").exists()
