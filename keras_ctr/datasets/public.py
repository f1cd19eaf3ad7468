"""Loaders of public data sets, and where they find their files."""

import json
import os
from pathlib import Path

import pandas as pd

AMAZON = "https://raw.githubusercontent.com/RUCAIBox/CIKM2020-S3Rec/master/data"
FRAPPE = "https://raw.githubusercontent.com/hexiangnan/neural_factorization_machine/master/data/frappe"
MOVIELENS = "https://files.grouplens.org/datasets/movielens"

_FRAPPE_CONTEXT = ["daytime", "weekday", "isweekend", "homework", "cost", "weather", "country", "city"]


def load_amazon_beauty() -> pd.DataFrame:
    """Loads the Beauty 5-core reviews: 198,502 events of 22,363 users on 12,101 items.

    The data is by McAuley et al. (2015), as prepared by Zhou et al. (2020). The files are
    `amazon/Beauty.txt` and `amazon/Beauty_item2attributes.json`.

    Returns:
        A log of positives only: `user_id`, `item_id`, `category` and `timestamp`. The files keep
        only the order of each user's events, so `timestamp` counts 0, 1, 2, ... within a user.
        Split it with `split_last`, not `split_by_time`.
    """
    lines = _find("amazon", "Beauty.txt", AMAZON).read_text().splitlines()
    attributes = json.loads(_find("amazon", "Beauty_item2attributes.json", AMAZON).read_text())
    events = [
        (int(user), int(item), attributes[item][-1], position)
        for user, *items in map(str.split, lines)
        for position, item in enumerate(items)
    ]
    return pd.DataFrame(events, columns=["user_id", "item_id", "category", "timestamp"])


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
    fields, tables = ["user_id", "item_id", *_FRAPPE_CONTEXT], []
    for part in ("train", "validation", "test"):
        path = _find("frappe", f"frappe.{part}.libfm", FRAPPE)
        cells = pd.read_csv(path, sep=" ", names=["label", *fields], index_col=False, dtype="category")
        table = pd.DataFrame({name: cells[name].str.removesuffix(":1").astype(str) for name in fields})
        tables.append(table.assign(clicked=(cells["label"].astype(float) > 0).astype("int64")))
    return tuple(tables)


def load_movielens(version: str = "latest-small") -> pd.DataFrame:
    """Loads MovieLens ratings, each joined with its film and, in `"1m"`, its user.

    The data is by GroupLens (Harper and Konstan, 2015); its terms are in the README beside it.
    The folder is `ml-latest-small` or `ml-1m`. Where `ml-1m` holds
    `ratings_no_timestamp.csv.gz` in place of `ratings.dat`, `timestamp` is only the rating's
    rank in time within its user.

    Args:
        version: `"latest-small"` (100,836 ratings) or `"1m"` (1,000,209).

    Returns:
        A row a rating: `user_id`, `item_id`, `rating`, `timestamp` (epoch seconds), `title`,
        `genres` (`"a|b"`) and `year`. `"1m"` adds `gender`, `age`, `occupation` and `zip_code`.
        There is no label: make one, such as `rating >= 4`, and keep `rating` out of the schema.
    """
    if version not in ("latest-small", "1m"):
        raise ValueError(f"version must be 'latest-small' or '1m', but it is {version!r}.")
    folder = _find(f"ml-{version}", None, MOVIELENS)

    def read(name: str, columns: list[str]) -> pd.DataFrame:
        if not name.endswith(".dat"):
            return pd.read_csv(folder / name, header=0, names=columns)
        options = {"sep": "::", "encoding": "latin-1", "engine": "python", "dtype": {"zip_code": str}}
        return pd.read_csv(folder / name, names=columns, **options)

    if version == "1m":
        ratings_file = "ratings.dat" if (folder / "ratings.dat").exists() else "ratings_no_timestamp.csv.gz"
        films_file = "movies.dat"
    else:
        ratings_file, films_file = "ratings.csv", "movies.csv"
    ratings = read(ratings_file, ["user_id", "item_id", "rating", "timestamp"])
    films = read(films_file, ["item_id", "title", "genres"])
    films["year"] = pd.to_numeric(films["title"].str.extract(r"\((\d{4})\)\s*$", expand=False))
    ratings = ratings.merge(films, on="item_id", how="left")
    if version == "1m":
        users = read("users.dat", ["user_id", "gender", "age", "occupation", "zip_code"])
        ratings = ratings.merge(users, on="user_id", how="left")
    return ratings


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
    counts, categories = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]
    types = {"clicked": "int64", **dict.fromkeys(counts, "float64"), **dict.fromkeys(categories, str)}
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


def _find(folder: str, name: str | None, origin: str) -> Path:
    """A folder's file, or the whole folder, under `KERAS_CTR_DATA` or else fetched into Keras's cache."""
    root = os.environ.get("KERAS_CTR_DATA")
    if root and (path := Path(root, folder, name or "").expanduser()).exists():
        return path
    import keras  # Takes seconds, and local files do not need it.

    url = f"{origin}/{name or f'{folder}.zip'}"
    try:
        path = Path(keras.utils.get_file(origin=url, cache_subdir=f"datasets/{folder}", extract=not name))
    except Exception as error:  # get_file raises a bare Exception.
        raise FileNotFoundError(
            f"Could not download {url} ({error}). Fetch the data set yourself into a folder named "
            f"{folder!r}, and set KERAS_CTR_DATA to the folder above that one."
        ) from error
    return path if name else path / folder
