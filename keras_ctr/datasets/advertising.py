"""The file formats of the Criteo and Avazu challenges, whose data needs a sign-up to fetch."""

import os

import pandas as pd

_CRITEO_COUNTS = [f"I{n}" for n in range(1, 14)]
_CRITEO_CATEGORIES = [f"C{n}" for n in range(1, 27)]


def load_criteo(path: str | os.PathLike[str], rows: int | None = None) -> pd.DataFrame:
    """Reads a training file of the Criteo Labs display advertising challenge into memory.

    To stream one instead, give `keras_ctr.Files` the path and the column names.

    Args:
        path: A tab-separated file with no header, which may be compressed.
        rows: Read only this many rows.

    Returns:
        `clicked`, the counts `I1` to `I13` (NaN where empty) and the hashed categories `C1` to
        `C26` as text, since hashes such as `00123456` and `1234e567` also read as numbers.
    """
    types = {
        "clicked": "int64",
        **dict.fromkeys(_CRITEO_COUNTS, "float64"),
        **dict.fromkeys(_CRITEO_CATEGORIES, str),
    }
    found = pd.read_csv(path, sep="\t", header=None, nrows=1).shape[1]
    if found != len(types):
        raise ValueError(
            f"A Criteo training file has {len(types)} tab-separated columns, but {path} has "
            f"{found}. The challenge's test file has no labels; pass the training file."
        )
    return pd.read_csv(path, sep="\t", names=list(types), dtype=types, nrows=rows)


def load_avazu(path: str | os.PathLike[str], rows: int | None = None) -> pd.DataFrame:
    """Reads a training file of the Avazu click-through rate challenge into memory.

    Args:
        path: A comma-separated file with a header, which may be compressed.
        rows: Read only this many rows.

    Returns:
        `clicked`, `timestamp` (the file's `hour`, as a datetime), `hour` (of the day) and the
        file's 21 other features, all as text. The row number `id` is left out.
    """
    table = pd.read_csv(path, dtype=str, nrows=rows)
    if missing := [name for name in ("id", "click", "hour") if name not in table]:
        raise ValueError(
            f"An Avazu training file has the columns id, click and hour, but {path} lacks "
            f"{', '.join(missing)}. The challenge's test file has no labels; pass the training file."
        )
    table.insert(0, "clicked", table.pop("click").astype("int64"))
    table.insert(1, "timestamp", pd.to_datetime(table["hour"], format="%y%m%d%H"))
    return table.drop(columns="id").assign(hour=table["hour"].str[-2:])
