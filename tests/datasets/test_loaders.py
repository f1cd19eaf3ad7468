"""Every file written here is made up. Downloads are served from a temporary folder."""

import zipfile
from functools import partial

import pandas as pd
import pytest

from keras_ctr import datasets
from keras_ctr.datasets import public


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """A folder that stands in for every publisher's site, with an empty cache and no local data."""
    import keras

    site, cache = tmp_path / "site", tmp_path / "cache"
    site.mkdir()
    cache.mkdir()
    monkeypatch.delenv("KERAS_CTR_DATA", raising=False)
    monkeypatch.setattr(keras.utils, "get_file", partial(keras.utils.get_file, cache_dir=str(cache)))
    for origin in ("AMAZON", "FRAPPE", "MOVIELENS"):
        monkeypatch.setattr(public, origin, site.as_uri())
    return site


def test_frappe_is_downloaded_once(publisher):
    for part, label in (("train", "-1"), ("validation", "1"), ("test", "1")):
        features = " ".join(f"{n}1:1" for n in range(1, 11))
        (publisher / f"frappe.{part}.libfm").write_text(f"{label} {features}\n")
    train, valid, _ = datasets.load_frappe()
    assert train.iloc[0].tolist() == [*(f"{n}1" for n in range(1, 11)), 0]
    assert valid["clicked"].tolist() == [1]

    (publisher / "frappe.train.libfm").unlink()
    assert datasets.load_frappe()[0].equals(train)


def test_the_original_movielens_archive_is_unpacked_and_joined(publisher):
    with zipfile.ZipFile(publisher / "ml-1m.zip", "w") as archive:
        archive.writestr("ml-1m/ratings.dat", "4::9::5::1000\n")
        archive.writestr("ml-1m/users.dat", "4::F::25::3::00501\n")
        archive.writestr("ml-1m/movies.dat", "9::Café: Part (2) (1961)::Drama|War\n".encode("latin-1"))
    assert datasets.load_movielens("1m").to_numpy().tolist() == [
        [4, 9, 5, 1000, "Café: Part (2) (1961)", "Drama|War", 1961, "F", 25, 3, "00501"]
    ]


def test_a_local_copy_comes_before_a_download(publisher, tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match=r"Beauty\.txt.*'amazon'.*KERAS_CTR_DATA"):
        datasets.load_amazon_beauty()

    (tmp_path / "amazon").mkdir()
    (tmp_path / "amazon/Beauty.txt").write_text("5 20 10\n")
    (tmp_path / "amazon/Beauty_item2attributes.json").write_text('{"10": [1, 2], "20": [3]}')
    monkeypatch.setenv("KERAS_CTR_DATA", str(tmp_path))
    assert datasets.load_amazon_beauty().to_numpy().tolist() == [[5, 20, 3, 0], [5, 10, 2, 1]]


def test_criteo_hashes_stay_text(tmp_path):
    path = tmp_path / "train.txt"
    path.write_text("\t".join(["1", "", *["2"] * 12, "00001234", "1234e567", *[""] * 24]) + "\n")
    row = datasets.load_criteo(path).iloc[0]
    assert row[["clicked", "I2", "C1", "C2"]].tolist() == [1, 2, "00001234", "1234e567"]
    assert row[["I1", "C26"]].isna().all()


def test_avazu_hours_become_times(tmp_path):
    path = tmp_path / "train.csv"
    path.write_text(f"id,click,hour,C20\n{2**64},1,15020307,-1\n")
    assert datasets.load_avazu(path).to_numpy().tolist() == [
        [1, pd.Timestamp("2015-02-03 07:00"), "07", "-1"]
    ]


@pytest.mark.parametrize("load", [datasets.load_criteo, datasets.load_avazu])
def test_a_file_of_another_format_is_refused(load, tmp_path):
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match=r"other\.csv"):
        load(tmp_path / "other.csv")


def test_an_unknown_movielens_version_is_refused():
    with pytest.raises(ValueError, match="'latest-small' or '1m'"):
        datasets.load_movielens("100k")


def test_real_files_have_their_published_sizes(real_data):
    assert [len(part) for part in datasets.load_frappe()] == [202_027, 57_722, 28_860]
    beauty = datasets.load_amazon_beauty()
    assert (len(beauty), beauty["user_id"].nunique(), beauty["item_id"].nunique()) == (
        198_502,
        22_363,
        12_101,
    )
    assert len(datasets.load_movielens("latest-small")) == 100_836
    assert datasets.load_movielens("1m").dropna().shape == (1_000_209, 11)
