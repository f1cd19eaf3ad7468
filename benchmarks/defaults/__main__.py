"""Prints the defaults' test figures on six tables, with paired intervals against CatBoost and LightGBM.

    python -m venv trees && trees/bin/pip install catboost lightgbm pandas pyarrow scikit-learn
    python -m benchmarks.defaults --trees trees/bin/python

Small tables are cross-validated. Finished runs are kept in the work folder, so an interrupted table goes on
where it stopped. Seconds are the CPU time of one fold's process on one thread, with its imports.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.defaults.fit_one import TREES
from benchmarks.defaults.tables import TABLES, folds

# Threads that wait for each other on a busy machine would count as work.
ONE_THREAD = dict.fromkeys(
    ["TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"], "1"
)


def fit_command(
    python: object, library: str, name: str, paths: list[Path], out: Path, seed: int = 1
) -> list[str]:
    script, table = Path(__file__).with_name("fit_one.py"), TABLES[name]
    return list(map(str, [python, script, library, seed, table.label, table.all_categories, out, *paths]))


def compared(name: str, pythons: dict[str, str], folder: Path, seed: int) -> pd.DataFrame:
    """Means over the folds, and how far the first library is ahead of each, with a 95% interval."""
    from keras_ctr.evaluation.intervals import METRICS, Z, gain
    from keras_ctr.evaluation.outcomes import Outcomes

    outcomes, lines = {library: [] for library in pythons}, {}
    splits = folds(name, folder)
    for library, python in pythons.items():
        seconds = []
        for fold, paths in enumerate(splits):
            if not (kept := folder / f"{name}-{fold}-{library}-{seed}.npz").exists():
                command = fit_command(python, library, name, paths, kept, seed)
                subprocess.run(command, env=os.environ | ONE_THREAD, check=True)
            labels, result = pd.read_parquet(paths[2])[TABLES[name].label].to_numpy(), np.load(kept)
            outcomes[library].append(Outcomes((labels == labels.max()).astype(float), result["scores"]))
            seconds.append(result["seconds"])
        line = lines[library] = {"seconds": round(np.mean(seconds))}
        for metric in ("auc", "log_loss"):
            line[metric] = f"{np.mean([METRICS[metric](each).value for each in outcomes[library]]):.4f}"
            pairs = zip(next(iter(outcomes.values())), outcomes[library], strict=True)
            gains, errors = np.array([gain(metric, ours, theirs) for ours, theirs in pairs]).T
            line[f"lead in {metric}"] = (
                f"{gains.mean():+.4f} ± {Z * np.linalg.norm(errors) / len(errors):.4f}"
            )
    return pd.DataFrame(lines).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--trees", metavar="PYTHON", help="an interpreter that has CatBoost and LightGBM")
    parser.add_argument("--earlier", metavar="PYTHON", help="an interpreter that has another keras-ctr")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--folder", type=Path, default=Path("build/defaults"))
    options = parser.parse_args()
    pythons = {"keras-ctr": sys.executable, "earlier": options.earlier, **dict.fromkeys(TREES, options.trees)}
    for name in options.tables:
        table = compared(
            name, {library: each for library, each in pythons.items() if each}, options.folder, options.seed
        )
        print(f"\n{name}\n{table.to_string()}", flush=True)


if __name__ == "__main__":
    main()
