"""The input pipeline's rate, and the peak memory of training, on generated Parquet shaped like Criteo's log.

python -m benchmarks.streaming rate [--rows 2000000]
python -m benchmarks.streaming memory [--rows 2000000 20000000]
python -m benchmarks.streaming train [--rows 1000000 10000000]

A row has a label, 13 counts and 26 eight-character ids, with gaps. There are a million distinct ids, and
the first rows hold them all, so that files of every size have the same vocabulary.
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

import keras_ctr as ctr
from benchmarks.commands import keras_ctr
from benchmarks.measuring import peak_megabytes
from benchmarks.papers import paper_form

COUNTS = [f"I{i}" for i in range(1, 14)]
SHARES = np.geomspace(1, 20_000, 26)
SIZES = {f"C{i}": round(1_000_000 * share / SHARES.sum()) for i, share in enumerate(SHARES, 1)}
ROW_GROUP = 500_000
ROWS = {"rate": [2_000_000], "memory": [2_000_000, 20_000_000], "train": [1_000_000, 10_000_000]}


def write_log(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    ids = {
        name: pa.array([f"{number:08x}" for number in rng.choice(2**32, size, replace=False)])
        for name, size in SIZES.items()
    }
    types = {"label": pa.int64()} | dict.fromkeys(COUNTS, pa.int64()) | dict.fromkeys(SIZES, pa.string())
    with pyarrow.parquet.ParquetWriter(path, pa.schema(types)) as writer:
        for start in range(0, rows, ROW_GROUP):
            numbers = np.arange(start, min(start + ROW_GROUP, rows))
            columns = {}
            for name, size in SIZES.items():
                # Nearly Zipf(1.1), and far quicker to draw.
                popular = (1 - rng.random(len(numbers)) * (1 - (size + 1) ** -0.1)) ** -10 - 1
                codes = np.where(numbers < size, numbers, popular.astype(np.int64) % size)
                gaps = (numbers >= size) & (rng.random(len(numbers)) < 0.1)
                columns[name] = ids[name].take(pa.array(codes, mask=gaps))
            for name in COUNTS:
                counts = rng.lognormal(2, 2, len(numbers)).astype(np.int64)
                columns[name] = pa.array(counts, mask=rng.random(len(numbers)) < 0.2)
            columns["label"] = (rng.random(len(numbers)) < np.where(counts > 7, 0.4, 0.1)).astype(np.int64)
            writer.write_table(pa.table(columns, schema=writer.schema))


def adapt(path: Path) -> ctr.Schema:
    kinds = dict.fromkeys(COUNTS, ctr.Numeric()) | dict.fromkeys(SIZES, ctr.Categorical())
    return ctr.Schema(kinds).adapt(path)


def measure_rate(path: Path, rows: int, repeats: int) -> None:
    make_dataset = ctr.data.make_dataset  # Loads TensorFlow, which is not the pipeline's work.
    start = time.perf_counter()
    schema = adapt(path)
    print(f"adapt: {rows / (time.perf_counter() - start):,.0f} rows a second")
    first, later = [], []
    for _ in range(repeats):
        start = time.perf_counter()
        dataset = make_dataset(path, schema, label="label", shuffle=True)
        for rates in (first, later):
            fed = sum(len(labels) for _, labels in dataset)
            rates.append(fed / (time.perf_counter() - start))
            start = time.perf_counter()
    for name, rates in {"reading, encoding and one shuffled epoch": first, "each later epoch": later}.items():
        spread = f"{min(rates):,.0f} to {max(rates):,.0f}"
        print(f"{name}: {statistics.median(rates):,.0f} rows a second ({spread})")


def train(path: Path) -> tuple[int, float]:
    """Adapts, encodes and trains FM for an epoch. Returns the vocabulary's size and the peak memory."""
    schema = adapt(path)
    model = paper_form("FM", schema)
    model.compile(ctr.optimizers.LazyAdam(), "binary_crossentropy")
    model.fit(ctr.data.make_dataset(path, schema, label="label", shuffle=True), shuffle=False, verbose=0)
    return sum(schema.encoding(name).size - 2 for name in SIZES), peak_megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=list(ROWS))
    parser.add_argument("--rows", type=int, nargs="+")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    # A new process for each step, so that no peak is an earlier step's.
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with fresh, tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.parquet")
        for rows in options.rows or ROWS[options.measure]:
            fresh.submit(write_log, path, rows).result()
            print(f"{rows:,} rows, {path.stat().st_size / 1e6:,.0f} MB of Parquet", flush=True)
            if options.measure == "rate":
                fresh.submit(measure_rate, path, rows, options.repeats).result()
            elif options.measure == "train":
                flags = ["--label", "label", "--model", "dnn", "--epochs", 1]
                ran = keras_ctr("train", path, *flags, "--out", Path(folder, str(rows)))
                print(
                    f"{ran.seconds:,.0f} s, {ran.cpu_seconds:,.0f} CPU s, peak {ran.megabytes:,.0f} MB",
                    flush=True,
                )
            else:
                values, peak = fresh.submit(train, path).result()
                print(f"FM on {values:,} ids: peak {peak:,.0f} MB", flush=True)


if __name__ == "__main__":
    main()
