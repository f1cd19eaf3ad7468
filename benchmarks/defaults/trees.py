"""Trains CatBoost or LightGBM at its defaults and prints its test figures as JSON.

This file runs in the trees' own environment, so it imports nothing of keras_ctr.
"""

import json
import os
import sys
import time

import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

PATIENCE = 50
THREADS = int(os.environ.get("TREE_THREADS", 1))


def main(library: str, seed: str, label: str, all_categories: str, *paths: str) -> None:
    parts = [pd.read_parquet(path) for path in paths]
    labels = [part.pop(label) for part in parts]
    text = [
        name
        for name in parts[0]
        if all_categories == "True" or not pd.api.types.is_numeric_dtype(parts[0][name])
    ]
    for part in parts:
        part[text] = part[text].astype(object).fillna("").astype(str)
    started = time.process_time()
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
    figures = {"seconds": time.process_time() - started}
    for name, rows, truth in zip(("valid", "test"), parts[1:], labels[1:], strict=True):
        scores = model.predict_proba(rows)[:, 1]
        figures[name] = {"auc": roc_auc_score(truth, scores), "log_loss": log_loss(truth, scores)}
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
