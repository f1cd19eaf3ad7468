"""Two logical devices, and two workers on loopback, against one device on the same global batches."""

import json
import os
import pickle
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.slow

PROGRAM = Path(__file__).with_name("distributed_training.py")
each_strategy = pytest.mark.parametrize("mode", ["devices", "workers"])


def free_addresses(count):
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("distributed")
    cluster = {"worker": free_addresses(2)}
    tasks = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": n}}) for n in range(2)]
    with ExitStack() as stack:
        processes = []
        for mode, task in [("one", "{}"), ("devices", "{}"), *(("workers", task) for task in tasks)]:
            variables = {**os.environ, "TF_CONFIG": task, "CUDA_VISIBLE_DEVICES": "", "no_proxy": "127.0.0.1"}
            processes.append(subprocess.Popen([sys.executable, PROGRAM, mode, folder], env=variables))
            stack.callback(processes[-1].kill)
        for process in processes:
            assert process.wait(timeout=600) == 0
    return {path.stem: pickle.loads(path.read_bytes()) for path in folder.glob("*.pickle")}


def assert_same_changes(got, expected, tolerance):
    """Each weight's change differs by at most `tolerance` times the largest entry of that change."""
    assert any(change.any() for change in expected["changes"].values())
    for (name, change), reference in zip(got["changes"].items(), expected["changes"].values(), strict=True):
        limit = tolerance * np.abs(reference).max() + 1e-7
        np.testing.assert_allclose(change, reference, rtol=0, atol=limit, err_msg=name)


@each_strategy
@pytest.mark.parametrize(
    "trial", ["afm", "din", "whole_table_l2", "penalty", "stock", "fixed_scale", "dynamic_scale"]
)
def test_training_equals_one_device(results, mode, trial):
    assert results[mode][trial]["steps"] == results["one"][trial]["steps"]
    assert_same_changes(results[mode][trial], results["one"][trial], tolerance=1e-4)


@each_strategy
def test_validation_metrics_equal_one_device(results, mode):
    for name in ("val_loss", "val_auc"):
        np.testing.assert_allclose(
            results[mode]["afm"]["logs"][name], results["one"]["afm"]["logs"][name], 1e-4
        )


@each_strategy
def test_a_shuffled_epoch_holds_every_row_once(results, mode):
    np.testing.assert_allclose(results[mode]["visits"], 5, atol=0.1)


@each_strategy
def test_updates_stay_sparse(results, mode):
    assert results[mode]["sparse"] == {True}


@each_strategy
def test_the_auxiliary_loss_keeps_its_scale(results, mode):
    got, expected = results[mode]["auxiliary"], results["one"]["auxiliary"]
    assert_same_changes(got, expected, tolerance=0.01)
    np.testing.assert_allclose(got["logs"]["auxiliary_loss"], expected["logs"]["auxiliary_loss"], 0.01)


@each_strategy
def test_dice_statistics_keep_their_scale(results, mode):
    def statistic(source, name):
        (change,) = (change for path, change in results[source]["dice"]["changes"].items() if name in path)
        return change

    np.testing.assert_allclose(statistic(mode, "moving_mean"), statistic("one", "moving_mean"), atol=1e-6)
    variances = [1 + statistic(source, "moving_variance") for source in (mode, "one")]
    np.testing.assert_allclose(*variances, rtol=0.05)


@each_strategy
def test_an_overflow_on_one_replica_skips_the_step_on_all(results, mode):
    overflow = results[mode]["overflow"]
    assert not any(change.any() for change in overflow["changes"].values())
    assert overflow["scale"] == 2.0**14


@each_strategy
def test_the_chief_alone_saves_a_model_that_scores_alike(results, mode):
    np.testing.assert_allclose(results[mode]["scores"], results["one"]["scores"], atol=1e-5)
    assert "scores" not in results["other worker"]


def test_uneven_shards_run_for_as_long_as_the_longest(results):
    chief, other = results["workers"]["uneven"], results["other worker"]["uneven"]
    assert chief["steps"] == other["steps"] == 2 * 5  # 300 rows in batches of 64
    assert_same_changes(other, chief, tolerance=0)
