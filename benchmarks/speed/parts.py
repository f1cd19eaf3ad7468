"""The measurements. Each part returns a record of plain data."""

import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.papers import paper_form
from benchmarks.speed.commands import whole_commands
from benchmarks.speed.contenders import OURS, ROOT, Process, WorkerFailed
from benchmarks.workloads import BATCH_SIZE, Workload, field_workload, history_workload

KERAS_2, KERAS_3, TORCH, RECHUB = "DeepCTR (Keras 2)", "DeepCTR (Keras 3)", "DeepCTR-Torch", "torch-rechub"

# For each part: the peers whose best is the reference, then the others. See docs/speed.md for the gaps.
PEERS = {
    "afm": ([KERAS_2, KERAS_3], [TORCH]),
    "autoint": ([KERAS_2, KERAS_3], []),
    "din": ([KERAS_2], [TORCH, RECHUB]),
    "dien": ([TORCH], [RECHUB]),
    "dcn": ([KERAS_2, KERAS_3], [TORCH, RECHUB]),
    "mmoe": ([KERAS_2, KERAS_3], [TORCH, RECHUB]),
    "din-full": ([KERAS_2], []),
    "dien-full": ([TORCH], [RECHUB]),
}
RACED = ["AFM", "AutoInt", "DIN", "DIEN", "DCN", "MMoE"]
STEPS_BETWEEN_CHECKS = 32
VALIDATION_STEPS = 16
PASSES = 20


def throughput(part: str, options: Namespace, *, model: str, full: bool = False) -> dict:
    workload = _workload(model, options, full)
    references, others = ([], []) if options.no_peers else PEERS[part]
    path = _save(workload, part, options)

    def next_round(runs: dict) -> list[str]:
        """The peers are slow, so only the reference and the fastest of all run again."""
        leaders = (fastest(runs, references), fastest(runs, references + others))
        return [name for name in runs if name == OURS or (name in leaders and not full)]

    entries = {name: (name, path) for name in [OURS, *references, *others]}
    runs = _take_turns(entries, options, next_round)
    return {
        "reference": fastest(runs, references),
        "matrix_limit": matrix_product_rate() / workload.training_flops(),
        "runs": runs,
    }


def table_sizes(part: str, options: Namespace) -> dict:
    """A small network, so that any cost of the table's size shows. Averaging is paid for by the epoch."""
    entries, long = {}, Namespace(**vars(options) | {"steps": 10 * options.steps, "rounds": 3})
    for ids in (10_000, 10_000_000):
        workload = field_workload("DNN", long.steps * BATCH_SIZE, total_ids=ids, hashed=True)
        workload = replace(workload, averaged=True, passes=PASSES)
        entries[f"{ids:,}"] = (OURS, _save(workload, f"{part}-{ids}", options))
    return {"runs": _take_turns(entries, long, next_round=list, passes=PASSES)}


def duels(
    part: str, options: Namespace, *, models: list[str], sides: dict[str, dict], passes: int = 1
) -> dict:
    """Each model in two forms, which `sides` gives as changes to its workload."""
    races = {}
    for model in models:
        workload = replace(_workload(model, options), passes=passes)
        entries = {
            side: (OURS, _save(replace(workload, **changes), f"{model} {side}", options))
            for side, changes in sides.items()
        }
        races[model] = _take_turns(entries, options, _in_reverse_every_other_round, passes)
    return {"races": races}


def other_checkout(part: str, options: Namespace) -> dict:
    """Each workload in the checkout of `--against`, and then in this one."""
    races = {}
    for model in ("AFM", "AutoInt", "DIN", "DIEN"):
        workload = _workload(model, options)
        roots = {"other": options.against, "this": ROOT}
        entries = {
            side: (OURS, _save(workload, f"{model} {side}", options), root) for side, root in roots.items()
        }
        races[model] = _take_turns(entries, options, next_round=_in_reverse_every_other_round)
    return {"races": races}


def long_histories(part: str, options: Namespace) -> dict:
    path = _save(history_workload("DIEN", BATCH_SIZE, max_length=200, full=True), part, options)
    record = {}
    with tempfile.TemporaryDirectory() as empty_cache:
        for key in ("first_step_ever", "first_step"):
            with Process(OURS, path, options.cache, NUMBA_CACHE_DIR=empty_cache) as process:
                record |= {key: process.ask("start"), "peak": process.ask("peak")}
    return record


def compile_kernels() -> None:
    """Fills Numba's disk cache, so that no part's first step depends on which parts ran before it."""
    import keras_ctr as ctr

    table = {"user": ["a", "b"], "item": ["a", "b"], "seen": [["b"], ["a"]]}
    columns = {"user": ctr.Categorical(), "item": ctr.Categorical(), "seen": ctr.History(of="item")}
    schema = ctr.Schema(columns).adapt(table)
    for name in ("AFM", "AutoInt", "DIN", "DIEN"):
        model = paper_form(name, schema)
        model.compile("sgd", "mse")
        model.train_on_batch(ctr.data.encode(table, schema), np.zeros((2, 1)))


def time_to_auc(part: str, options: Namespace, *, model: str, learning_rate: float, target: float) -> dict:
    """Trains in short turns, the library with the least time so far going next."""
    from sklearn.metrics import roc_auc_score

    workload, steps = _real_workload(part, model, learning_rate)
    path, labels = _save(workload, part, options), workload.labels[steps * BATCH_SIZE :]
    with ExitStack() as stack:
        processes, runs = {}, {}
        for name in [OURS] if options.no_peers else [OURS, KERAS_2]:
            processes[name] = stack.enter_context(Process(name, path, options.cache))
            runs[name] = {"seconds": processes[name].ask("start"), "steps": 1, "auc": 0.0}
        while running := [
            name
            for name, run in runs.items()
            if run["auc"] < target and (run["seconds"] < options.limit or run["steps"] == 1)
        ]:
            name = min(running, key=lambda name: runs[name]["seconds"])
            run, first = runs[name], runs[name]["steps"] % steps
            last = min(first + STEPS_BETWEEN_CHECKS, steps)
            run["seconds"] += processes[name].ask("fit", first, last)
            run["steps"] += last - first
            scores = processes[name].ask("scores", steps, steps + VALIDATION_STEPS)
            run["auc"] = max(run["auc"], float(roc_auc_score(labels, scores)))
            print(f"  {name}: AUC {run['auc']:.4f} after {run['seconds']:.1f} s", file=sys.stderr)
    return {"model": model, "target": target, "steps_per_epoch": steps, "runs": runs}


PARTS: dict[str, Callable[[str, Namespace], dict]] = {
    **{model.lower(): partial(throughput, model=model) for model in RACED},
    "din-full": partial(throughput, model="DIN", full=True),
    "dien-full": partial(throughput, model="DIEN", full=True),
    "rebuilt": partial(
        duels, models=["AFM", "DIN", "DIEN"], sides={"built in": {}, "rebuilt": {"rebuilt": True}}
    ),
    "defaults": partial(
        duels, models=RACED, sides={"bare": {}, "defaults": {"presets": True, "averaged": True}}, passes=3
    ),
    "checkout": other_checkout,
    "tables": table_sizes,
    "dien-200": long_histories,
    "commands": whole_commands,
    "frappe": partial(time_to_auc, model="AFM", learning_rate=1e-2, target=0.95),
    "beauty": partial(time_to_auc, model="DIN", learning_rate=2e-3, target=0.77),
}


def fastest(runs: dict, names: list[str]) -> str | None:
    measured = [name for name in names if "train" in runs.get(name, ())]
    return max(measured, key=lambda name: np.median(runs[name]["train"]), default=None)


def matrix_product_rate(size: int = 2048) -> float:
    """The best of several large float32 products, in operations a second."""
    matrix = np.ones((size, size), np.float32)
    other, seconds = matrix.copy(), []  # NumPy halves the work when it sees one matrix twice.
    for _ in range(5):
        start = time.perf_counter()
        matrix @ other
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)


def _workload(model: str, options: Namespace, full: bool = False) -> Workload:
    rows = options.steps * BATCH_SIZE
    return (
        history_workload(model, rows, full=full) if model in ("DIN", "DIEN") else field_workload(model, rows)
    )


def _in_reverse_every_other_round(runs: dict) -> list[str]:
    """So that neither side always goes first."""
    rounds = len(next(iter(runs.values()))["train"])
    return list(runs)[:: -1 if rounds % 2 else 1]


def _take_turns(
    entries: dict, options: Namespace, next_round: Callable[[dict], list[str]], passes: int = 1
) -> dict:
    """Starts each `label: (contender, workload file[, checkout])`, then times an epoch of each in turn."""
    rows = options.steps * BATCH_SIZE
    with ExitStack() as stack:
        processes, runs = {}, {}
        for label, (name, path, *root) in entries.items():
            process = processes[label] = stack.enter_context(Process(name, path, options.cache, *root))
            try:
                runs[label] = {"first_step": process.ask("start"), "train": [], "predict": []}
            except WorkerFailed as failure:
                if name == OURS:
                    raise
                runs[label] = {"error": str(failure)}
                continue
            process.ask("fit", 0, options.steps)
            process.ask("predict", 0, options.steps)
        labels = [label for label, run in runs.items() if "error" not in run]
        for _ in range(options.rounds):
            for label in labels:
                run, process = runs[label], processes[label]
                run["train"].append(passes * rows / process.ask("fit", 0, options.steps))
                run["predict"].append(rows / process.ask("predict", 0, options.steps))
                run["peak"] = process.ask("peak")
                print(f"  {label}: {run['train'][-1]:,.0f} / {run['predict'][-1]:,.0f}", file=sys.stderr)
            labels = next_round(runs)
    return runs


def _real_workload(task: str, model: str, learning_rate: float) -> tuple[Workload, int]:
    """Shuffled training rows in whole batches, then a sample of validation rows; and the training steps."""
    import pandas as pd

    import keras_ctr as ctr
    from benchmarks import protocols

    schema, train, valid, _ = getattr(protocols, task)()
    steps = len(train) // BATCH_SIZE
    counts = ((train, steps * BATCH_SIZE), (valid, VALIDATION_STEPS * BATCH_SIZE))
    rows = pd.concat([part.sample(count, random_state=0) for part, count in counts])
    encoded = ctr.data.encode(rows, schema)
    ids = {name: encoded[schema.input_name(name)] for name in schema}
    sizes = {name: schema.encoding(name).size - 1 for name in schema.fields}
    return Workload(model, sizes, ids, rows["clicked"].to_numpy(np.float32), learning_rate), steps


def _save(workload: Workload, name: str, options: Namespace):
    path = options.out / f"{name}.npz"
    workload.save(path)
    return path
