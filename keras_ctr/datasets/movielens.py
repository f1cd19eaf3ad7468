"""MovieLens: film ratings, as an event log."""

from pathlib import Path

import pandas as pd

from keras_ctr.datasets._locate import find_folder

ORIGIN = "https://files.grouplens.org/datasets/movielens"

_RATING_COLUMNS = ["user_id", "item_id", "rating", "timestamp"]
_FILM_COLUMNS = ["item_id", "title", "genres"]
_USER_COLUMNS = ["user_id", "gender", "age", "occupation", "zip_code"]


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
    readers = {"latest-small": _read_latest_small, "1m": _read_1m}
    if version not in readers:
        raise ValueError(f"version must be 'latest-small' or '1m', but it is {version!r}.")
    return readers[version](find_folder(f"ml-{version}", ORIGIN))


def _read_latest_small(folder: Path) -> pd.DataFrame:
    ratings = pd.read_csv(folder / "ratings.csv", header=0, names=_RATING_COLUMNS)
    films = pd.read_csv(folder / "movies.csv", header=0, names=_FILM_COLUMNS)
    return _join_films(ratings, films)


def _read_1m(folder: Path) -> pd.DataFrame:
    if (folder / "ratings.dat").exists():
        ratings = _read_dat(folder / "ratings.dat", _RATING_COLUMNS)
    else:
        path = folder / "ratings_no_timestamp.csv.gz"
        ratings = pd.read_csv(path, header=0, names=_RATING_COLUMNS)
    films = _read_dat(folder / "movies.dat", _FILM_COLUMNS)
    users = _read_dat(folder / "users.dat", _USER_COLUMNS)
    return _join_films(ratings, films).merge(users, on="user_id", how="left")


def _read_dat(path: Path, names: list[str]) -> pd.DataFrame:
    return pd.read_csv(
        path, sep="::", names=names, encoding="latin-1", engine="python", dtype={"zip_code": str}
    )


def _join_films(ratings: pd.DataFrame, films: pd.DataFrame) -> pd.DataFrame:
    year = pd.to_numeric(films["title"].str.extract(r"\((\d{4})\)\s*$", expand=False))
    return ratings.merge(films.assign(year=year), on="item_id", how="left")
