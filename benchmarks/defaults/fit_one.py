"""Trains one library at its defaults, and saves its scores of the test rows with its CPU seconds.

This file runs in that library's own environment, so it imports nothing else of the benchmarks.
"""

import os
import sys
import time

import numpy as np
import pandas as pd

TREES, PATIENCE = ("catboost", "lightgbm"), 50
THREADS = int(os.environ.get("TREE_THREADS", 1))


def ours(seed: str, label: str, parts: list[pd.DataFrame]) -> np.ndarray:
    import keras_ctr as ctr

    run = ctr.train(parts[0], valid=parts[1], test=parts[2], label=label, seed=int(seed), verbose=False)
    return run.predict(parts[2])


def trees(library: str, seed: str, label: str, all_categories: str, parts: list[pd.DataFrame]) -> np.ndarray:
    labels = [part.pop(label) for part in parts]
    text = [
        name
        for name in parts[0]
        if all_categories == "True" or not pd.api.types.is_numeric_dtype(parts[0][name])
    ]
    for part in parts:
        part[text] = part[text].astype(object).fillna("").astype(str)
    if library == "catboost":
        import catboost

        model = catboost.CatBoostClassifier(
            iterations=1000, thread_count=THREADS, random_seed=int(seed), verbose=0, allow_writing_files=False
        )
        model.fit(parts[0], labels[0], text, eval_set=(parts[1], labels[1]), early_stopping_rounds=PATIENCE)
    else:
        import lightgbm

        known = {name: pd.CategoricalDtype(parts[0][name].unique()) for name in text}
        parts = [part.astype(known) for part in parts]
        model = lightgbm.LGBMClassifier(n_estimators=2000, n_jobs=THREADS, random_state=int(seed), verbose=-1)
        stop = lightgbm.early_stopping(PATIENCE, verbose=False)
        model.fit(parts[0], labels[0], eval_set=[(parts[1], labels[1])], callbacks=[stop])
    return model.predict_proba(parts[2])[:, 1]


def main(library: str, seed: str, label: str, all_categories: str, out: str, *paths: str) -> None:
    parts = [pd.read_parquet(path) for path in paths]
    scores = (
        trees(library, seed, label, all_categories, parts) if library in TREES else ours(seed, label, parts)
    )
    np.savez(out, scores=scores, seconds=time.process_time())


if __name__ == "__main__":
    main(*sys.argv[1:])
