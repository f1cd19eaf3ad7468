import pandas as pd
import pytest
from typer.testing import CliRunner

from keras_ctr.agents.comparison import POLICIES
from keras_ctr.cli.app import app


def simulate(out, *arguments):
    return CliRunner().invoke(app, ["simulate", "--out", str(out), "--users", "6", "--days", "2", *arguments])


def test_the_table_the_files_and_the_plot_agree(tmp_path):
    result = simulate(tmp_path, "--policies", "popularity,random", "--seeds", "2")
    assert result.exit_code == 0, result.output
    runs, days = pd.read_csv(tmp_path / "runs.csv"), pd.read_csv(tmp_path / "days.csv")
    _, popularity, _ = result.stdout.splitlines()
    mean = runs.query("policy == 'popularity'")["clicks_per_user"].mean()
    assert popularity.split()[:3] == ["popularity", f"{mean:.2f}", "±"]
    assert days["clicks_per_user"].sum() == pytest.approx(runs["clicks_per_user"].sum())
    assert (tmp_path / "simulation.png").read_bytes().startswith(b"\x89PNG")


def test_an_unknown_policy_is_wrong_usage(tmp_path):
    result = simulate(tmp_path / "out", "--policies", "dqn")
    assert result.exit_code == 2
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_every_policy_runs(tmp_path):
    result = simulate(tmp_path)
    assert result.exit_code == 0, result.output
    assert [line.split()[0] for line in result.stdout.splitlines()[1:]] == list(POLICIES)
