"""The six tables on which the defaults meet boosted trees, each saved as three Parquet files."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import keras_ctr as ctr

PARTS = ("train", "valid", "test")
_FOLDS, _FEWEST_FOR_ONE_SPLIT = 5, 50_000


class Table(NamedTuple):
    """`all_categories` is told to the trees only. `ctr.train` gets the files and the label."""

    label: str
    load: Callable[[], tuple[pd.DataFrame, ...]]
    all_categories: bool = False


def _data(name: str) -> Path:
    return Path(os.environ["KERAS_CTR_DATA"], name)


def _split(rows: pd.DataFrame) -> tuple[pd.DataFrame, ...]:
    return _cut(rows.sample(frac=1, random_state=0))


def _cut(rows: pd.DataFrame) -> tuple[pd.DataFrame, ...]:
    first, second = len(rows) * 7 // 10, len(rows) * 8 // 10
    return rows[:first], rows[first:second], rows[second:]


def _parquet(name: str, *dropped: str) -> Callable[[], tuple[pd.DataFrame, ...]]:
    return lambda: _split(pd.read_parquet(_data(f"tables/{name}.parquet")).drop(columns=list(dropped)))


TABLES = {
    "amazon-employee": Table("ACTION", _parquet("amazon_employee"), all_categories=True),
    "criteo": Table("clicked", lambda: _split(ctr.datasets.load_criteo(_data("criteo/train_10k.txt.gz")))),
    "avazu": Table(
        "click",
        lambda: _split(pd.read_csv(_data("avazu/train_10k.csv.gz")).drop(columns="id")),
        all_categories=True,
    ),
    "adult": Table("income", _parquet("adult")),
    "frappe": Table("clicked", ctr.datasets.load_frappe, all_categories=True),
    "census": Table("income_50k", _parquet("census_kdd", "never_married", "instance_weight")),
}


def folds(name: str, folder: Path) -> list[list[Path]]:
    """A table of under 50,000 rows has five, which test each row once. The first is that of `files`."""
    paths = files(name, folder)
    rows = pd.concat(map(pd.read_parquet, paths), ignore_index=True)
    if len(rows) >= _FEWEST_FOR_ONE_SPLIT:
        return [paths]
    others = [[folder / f"{name}-{fold}-{part}.parquet" for part in PARTS] for fold in range(1, _FOLDS)]
    for fold, own in enumerate(others, 1):
        turned = rows.take(np.roll(np.arange(len(rows)), len(rows) * fold // _FOLDS))
        for path, part in zip(own, _cut(turned), strict=True):
            part.to_parquet(path, index=False)
    return [paths, *others]


def files(name: str, folder: Path) -> list[Path]:
    """The training, validation and test file, which are written on first use."""
    paths = [folder / f"{name}-{part}.parquet" for part in PARTS]
    if not paths[-1].exists():
        folder.mkdir(parents=True, exist_ok=True)
        for path, rows in zip(paths, TABLES[name].load(), strict=True):
            rows.to_parquet(path, index=False)
    return paths
