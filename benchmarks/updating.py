"""Five updates by the command line, beside the frozen model and beside training afresh.

python -m benchmarks.updating generated grocery
"""

import argparse
import shutil
import warnings
from pathlib import Path

import pandas as pd

import keras_ctr as ctr
from benchmarks import generated
from benchmarks.commands import data_file, keras_ctr, metrics_of

UPDATES = 5


def periods_of(name: str) -> tuple[list[pd.DataFrame], list[str]]:
    """The first training's rows, those of each update and one period more, and the options of `train`."""
    if name == "generated":
        days = generated.drifting_days(UPDATES + 8, 100_000)
        return [pd.concat(days[:7]), *days[7:]], ["--label", "clicked", "--time", "time"]
    reviews = pd.read_parquet(data_file("tables/amazon_grocery_events.parquet"))
    years = pd.to_datetime(reviews["time"], unit="s").dt.year
    keys = ["--user", "user_id", "--item", "item_id", "--time", "time", "--model", "din"]
    return [rows for _, rows in reviews.groupby(years.clip(lower=years.max() - UPDATES - 1))], keys


def measure(name: str, folder: Path) -> None:
    periods, flags = periods_of(name)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    run, is_log = folder / "run", "--user" in flags

    def stored(rows: pd.DataFrame, name: str) -> Path:
        rows.to_parquet(folder / f"{name}.parquet")
        return folder / f"{name}.parquet"

    keras_ctr("train", stored(periods[0], "first"), *flags, "--out", run)
    frozen, lines = ctr.Run.load(run), []
    for number in range(1, UPDATES + 1):
        earlier = ["--earlier", stored(pd.concat(periods[:number]), "earlier")] if is_log else []
        ran = keras_ctr("update", run, stored(periods[number], "new"), *earlier, check=False)
        past = pd.concat(periods[: number + 1])
        with warnings.catch_warnings(action="ignore"):
            after = frozen.compare(ctr.Run.load(run), periods[number + 1], earlier=past if is_log else None)
        line = {"published": not ran.status, "rows": len(periods[number]), "CPU seconds": ran.cpu_seconds}
        line["predicted/observed"] = (
            None if ran.status else metrics_of(run)["test"]["predicted_over_observed"]
        )
        for metric in after.index:
            line |= {f"frozen {metric}": after["first"][metric], f"updated {metric}": after["second"][metric]}
        lines.append(line)
        if number == (UPDATES if is_log else 1):
            afresh = keras_ctr("train", stored(past, "all"), *flags, "--out", folder / "afresh")
            line["afresh"] = afresh.cpu_seconds
        print(pd.DataFrame(lines).round(4).to_string(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("logs", nargs="+", choices=["generated", "grocery"])
    parser.add_argument("--folder", type=Path, default=Path("build/updating"))
    options = parser.parse_args()
    for name in options.logs:
        measure(name, options.folder / name)


if __name__ == "__main__":
    main()
