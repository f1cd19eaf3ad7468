"""Latency of scoring 200 candidates for one user with a history of 50: `rank` against 200 rows.

Requests go over loopback to TensorFlow Serving if it is installed, and otherwise to the preview server.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

import keras_ctr as ctr
from benchmarks.workloads import history_workload
from keras_ctr.export.description import Description
from keras_ctr.export.payload import request_parts
from keras_ctr.export.servable import Servable
from keras_ctr.serving.server import SERVER_PROGRAM

CANDIDATES = 200
CANDIDATE_COLUMNS = ["item_id", "category"]


def export(name: str, base: Path) -> None:
    workload = history_workload(name, CANDIDATES, full=True)
    ctr.export.save(workload.build(workload.schema()), base, candidate_columns=CANDIDATE_COLUMNS)


@contextmanager
def server_process(base: Path) -> Iterator[str]:
    """In this process the preview would share one interpreter lock with the client."""
    program = "import sys; from keras_ctr.serving.server import serve; serve(sys.argv[1], 'ctr', 0)"
    with subprocess.Popen([sys.executable, "-c", program, base], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def calls(name: str, base: Path, url: str) -> dict[str, tuple[Callable, Callable]]:
    """At each level of the stack, a call that sends rows and one that uses `rank`."""
    table = history_workload(name, CANDIDATES, full=True).table()
    user, candidates = table.drop(columns=[*CANDIDATE_COLUMNS, "clicked"]).head(1), table[CANDIDATE_COLUMNS]
    rows = user.merge(candidates, how="cross")

    servable = Servable(base / "1")
    model = Description.from_json(servable.run("schema", {"request": np.array([b""], object)})["schema"][0])
    as_rows = next(request_parts(rows, model.schema(), model.columns, CANDIDATES))
    as_rank = {
        key: values[None] if key in CANDIDATE_COLUMNS else values[:1] for key, values in as_rows.items()
    }
    client = ctr.export.Client(url, "ctr")

    def over_http(signature: str, tensors: dict[str, np.ndarray]) -> Callable:
        inputs = {key: values.tolist() for key, values in tensors.items()}
        body = json.dumps({"signature_name": signature, "inputs": inputs}).encode()
        return lambda: client.session.post(f"{url}:predict", body).json()["outputs"]

    def in_graph(signature: str, tensors: dict[str, np.ndarray]) -> Callable:
        return lambda: servable.run(signature, tensors)["probability"]

    return {
        "`Client`, from DataFrames": (lambda: client.predict(rows), lambda: client.rank(user, candidates)),
        "HTTP request": (over_http("serving_default", as_rows), over_http("rank", as_rank)),
        "graph alone": (in_graph("serving_default", as_rows), in_graph("rank", as_rank)),
    }


def milliseconds(pair: tuple[Callable, Callable], requests: int) -> pd.DataFrame:
    """Times the two calls in turn, so that a slow spell of the machine falls on both."""
    for _ in range(5):
        np.testing.assert_allclose(np.ravel(pair[0]()), np.ravel(pair[1]()), atol=1e-5)
    times = np.empty((requests, 2))
    for turn, which in np.ndindex(times.shape):
        start = time.perf_counter()
        pair[which]()
        times[turn, which] = 1000 * (time.perf_counter() - start)
    return pd.DataFrame(times, columns=["rows", "rank"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=200, help="of each kind")
    parser.add_argument("--exports", type=Path, help="keep the exports in this folder, and reuse them")
    options = parser.parse_args()

    print("Server:", "TensorFlow Serving" if shutil.which(SERVER_PROGRAM) else "the preview")
    print("| Model | Level | 200 rows, median / p99 ms | `rank`, median / p99 ms | Ratio of medians |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("DIN", "DIEN"):
            base = Path(options.exports or scratch, name)
            if not (base / "1").exists():
                export(name, base)
            with server_process(base) as url:
                for level, pair in calls(name, base, url).items():
                    times = milliseconds(pair, options.requests)
                    median, p99 = times.median(), times.quantile(0.99)
                    cells = " | ".join(f"{median[kind]:.1f} / {p99[kind]:.1f}" for kind in times)
                    print(
                        f"| {name} | {level} | {cells} | {median['rows'] / median['rank']:.1f} |", flush=True
                    )


if __name__ == "__main__":
    main()
