"""Several labels on Census, ESMM on a generated funnel, and the position on generated pages.

python -m benchmarks.several_labels census funnel position [--seeds 1]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

import keras_ctr as ctr
from benchmarks import generated
from benchmarks.commands import data_file, keras_ctr, metrics_of

Figures = dict[str, float]


def census(seed: int, folder: Path) -> Figures:
    table = data_file("tables/census_kdd.parquet")
    left_out = [
        name for name in ctr.Files(table).columns if name.startswith(("education", "marital", "instance"))
    ]
    flags = ["--label", "income_50k,never_married", "--model", "mmoe", "--exclude", ",".join(left_out)]
    keras_ctr("train", table, *flags, "--seed", seed, "--out", folder)
    return {
        f"{label}, {name}": record["test"]["auc"]
        for label, summary in metrics_of(folder)["labels"].items()
        for name, record in (summary["models"] | summary["baselines"]).items()
    }


def funnel(seed: int, folder: Path) -> Figures:
    """The mean absolute error of the conversion rate, over all impressions."""
    log = generated.funnel(100_000, seed)
    rows, kinds = log.drop(columns="truth"), {name: ctr.Categorical() for name in ("user", "item")}
    settings = {"columns": ctr.Columns(kinds=kinds), "seed": seed, "verbose": False}
    esmm = ctr.train(rows, label=["clicked", "bought"], model="esmm", **settings)
    alone = ctr.train(
        rows.query("clicked == 1").drop(columns="clicked"), label="bought", model="dnn", **settings
    )
    rates = {"esmm": esmm.predict(log)["bought_given_clicked"], "dnn on the clicked rows": alone.predict(log)}
    return {name: np.abs(rate - log["truth"]).mean() for name, rate in rates.items()}


def position(seed: int, folder: Path) -> Figures:
    """The rank correlation of the items' scores with their true appeal."""
    log, truth = generated.biased_ranking(100_000, seed)
    settings = {"label": "clicked", "model": "deepfm", "seed": seed, "verbose": False}
    runs = {
        "with the position": ctr.train(log, position="position", **settings),
        "without the column": ctr.train(log.drop(columns="position"), **settings),
    }
    items = truth.assign(user="u0")
    return {name: spearmanr(run.predict(items), truth["appeal"]).statistic for name, run in runs.items()}


def main() -> None:
    parts = {part.__name__: part for part in (census, funnel, position)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--folder", type=Path, default=Path("build/several_labels"))
    options = parser.parse_args()
    for name in options.parts:
        figures = pd.DataFrame(
            parts[name](seed, options.folder / f"{name}-{seed}") for seed in range(options.seeds)
        )
        print(f"\n== {name}\n{figures.agg(['mean', 'min', 'max']).T.round(4).to_string()}", flush=True)


if __name__ == "__main__":
    main()
