import pandas as pd
import pytest

from benchmarks import protocols
from keras_ctr.datasets import load_amazon_beauty

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("real_data")]


def test_beauty_follows_its_protocol():
    schema, *parts = protocols.beauty()
    assert [len(part) for part in parts] == [262_826, 44_726, 44_726]
    assert "user_id" not in schema

    events = load_amazon_beauty()
    negatives = pd.concat(parts).query("clicked == 0")
    assert negatives.merge(events, on=["user_id", "item_id"]).empty
    sequences = events.groupby("user_id")["item_id"].agg(list)
    for row in parts[2].query("clicked == 1").itertuples():
        assert [*row.item_history, row.item_id] == sequences[row.user_id][-51:]


def test_movielens_follows_its_protocol():
    schema, *parts = protocols.movielens()
    assert [len(part) for part in parts] == [591_209, 73_901, 73_902]
    assert set(schema) == {"gender", "age", "occupation", "zip_code", "year", "genres"}
    assert set(schema.encoding("year").values) == {*map(str, [*range(1910, 1970, 10), *range(1970, 2001)])}
