import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")  # or a GPU keeps only 10 bits

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # Each full collection would search all of TensorFlow's objects again.


@pytest.fixture(scope="session", autouse=True)
def servers_own_loader():
    with pytest.MonkeyPatch.context() as patch:
        if os.environ.get("LIBTENSORFLOW"):
            from server_loader import LoadedByTheServersCode

            patch.setattr("keras_ctr.serving.version_manager.Servable", LoadedByTheServersCode)
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("KERAS_CTR_DATA")
    if not folder:
        pytest.skip("set KERAS_CTR_DATA to a folder of the public data sets")
    return Path(folder)
