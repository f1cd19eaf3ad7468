"""What a user's first tries cost by the clock.

python -m benchmarks.first_tries estimator    # `fit` on 4,000 rows of Adult, beside CatBoost, which it needs
python -m benchmarks.first_tries wide         # the whole command on 300 generated columns and 20,000 rows
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import keras_ctr as ctr
from benchmarks.commands import data_file, keras_ctr, metrics_of
from benchmarks.measuring import peak_megabytes

_ROWS = 4_000


def estimator() -> None:
    from catboost import CatBoostClassifier

    rows = pd.read_parquet(data_file("tables/adult.parquet")).sample(frac=1, random_state=0)
    labels, text = rows.pop("income"), list(rows.select_dtypes(exclude="number"))
    rows[text] = rows[text].astype(object).fillna("").astype(str)
    models = {
        "keras-ctr": ctr.CTRClassifier(),
        "CatBoost": CatBoostClassifier(cat_features=text, verbose=0, allow_writing_files=False),
    }
    for _ in range(4):  # The first turn is cold.
        for name, model in models.items():
            started = time.monotonic()
            model.fit(rows[:_ROWS], labels[:_ROWS])
            seconds = time.monotonic() - started
            auc = roc_auc_score(labels[_ROWS:], model.predict_proba(rows[_ROWS:])[:, 1])
            print(f"{name}: {seconds:.1f} s, AUC {auc:.4f}, peak {peak_megabytes():,.0f} MB", flush=True)


def wide() -> None:
    random = np.random.default_rng(0)
    numbers, codes = random.normal(size=(20_000, 200)), random.integers(40, size=(20_000, 100))
    truth = numbers[:, :10].sum(axis=1) / 2 + numbers[:, 0] * numbers[:, 1] + np.sin(codes[:, :5]).sum(axis=1)
    table = pd.DataFrame(numbers).add_prefix("x").join("v" + pd.DataFrame(codes).add_prefix("c").astype(str))
    with tempfile.TemporaryDirectory() as folder:
        table.assign(y=random.logistic(truth) > 0).to_parquet(path := Path(folder, "wide.parquet"))
        ran = keras_ctr("train", path, "--label", "y", "--out", run := Path(folder, "run"))
        print(f"{ran.seconds:.0f} s, {ran.megabytes:,.0f} MB, AUC {metrics_of(run)['test']['auc']:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["estimator", "wide"])
    {"estimator": estimator, "wide": wide}[parser.parse_args().part]()
