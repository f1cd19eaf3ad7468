"""Frappe: which apps people used, and in what context."""

from pathlib import Path

import pandas as pd

from keras_ctr.datasets._locate import find_file

ORIGIN = "https://raw.githubusercontent.com/hexiangnan/neural_factorization_machine/master/data/frappe"
FIELDS = (
    "user_id",
    "item_id",
    "daytime",
    "weekday",
    "isweekend",
    "homework",
    "cost",
    "weather",
    "country",
    "city",
)


def load_frappe() -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Loads Frappe in the split that the AFM paper uses: 202,027, 57,722 and 28,860 rows.

    The data is by Baltrunas, Church, Karatzoglou and Oliver (2015), and the split, with two
    sampled negatives for each use of an app, by He and Chua (2017). It is for research only.
    The files are `frappe/frappe.{train,validation,test}.libfm`.

    Returns:
        The training, validation and test tables. Each has ten columns of anonymous ids, as text
        (`user_id`, `item_id`, `daytime`, `weekday`, `isweekend`, `homework`, `cost`, `weather`,
        `country`, `city`), and `clicked` (0 or 1).
    """
    train, valid, test = (
        _read_libfm(find_file("frappe", f"frappe.{part}.libfm", ORIGIN))
        for part in ("train", "validation", "test")
    )
    return train, valid, test


def _read_libfm(path: Path) -> pd.DataFrame:
    cells = pd.read_csv(path, sep=" ", names=["label", *FIELDS], index_col=False, dtype="category")
    table = pd.DataFrame({name: cells[name].str.removesuffix(":1").astype(str) for name in FIELDS})
    table["clicked"] = (cells["label"].astype(float) > 0).astype("int64")
    return table
