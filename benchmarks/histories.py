"""Seconds and peak memory of `add_history` on a generated, unsorted log.

python -m benchmarks.histories [--events 10000000] [--users 100000]
"""

import argparse
import time

import numpy as np
import pandas as pd

from benchmarks.measuring import peak_megabytes
from keras_ctr.data import add_history


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--users", type=int, default=100_000)
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    sizes = {"user_id": options.users, "item_id": 1_000_000, "timestamp": 30 * 24 * 3600}
    log = pd.DataFrame({name: rng.integers(size, size=options.events) for name, size in sizes.items()})
    start = time.perf_counter()
    rows = add_history(log, user="user_id", time="timestamp", columns={"history": "item_id"}, max_length=50)
    seconds = time.perf_counter() - start
    print(
        f"{len(rows):,} events of {options.users:,} users: {seconds:.1f} s, peak {peak_megabytes():,.0f} MB, "
        f"mean history {rows['history'].map(len).mean():.1f}"
    )


if __name__ == "__main__":
    main()
