import contextlib
import io
from typing import NamedTuple

import pytest

import keras_ctr as ctr
from keras_ctr.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def cli():
    """Runs a command in this process, which saves importing TensorFlow again."""

    def run(*arguments, status=0):
        out, err = io.StringIO(), io.StringIO()
        with (
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            pytest.raises(SystemExit) as end,
        ):
            main([str(argument) for argument in arguments])
        assert end.value.code == status, err.getvalue()
        assert "KERAS_CTR_DEBUG" not in err.getvalue(), "an error that no message was written for"
        return Outcome(end.value.code, out.getvalue(), err.getvalue())

    return run


@pytest.fixture(scope="session")
def clicks():
    return ctr.datasets.generate_clicks(3000)


@pytest.fixture(scope="session")
def clicks_file(clicks, tmp_path_factory):
    path = tmp_path_factory.mktemp("clicks") / "clicks.csv"
    clicks.to_csv(path, index=False)
    return path
