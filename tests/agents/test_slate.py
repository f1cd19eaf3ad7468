import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_ctr.agents import Slate

FIXTURE = Path(__file__).parents[1] / "fixtures" / "slate_v1" / "slate.json"


def refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


def test_every_kind_of_column_survives_strict_json():
    items = pd.DataFrame(
        {
            "text": ["007", 'ünï "</script>'],
            "huge": np.array([2**64 - 1, 1], np.uint64),
            "huger": [10**30, 2],
            "price": [0.1 + 0.2, np.nan],
            "small": np.array([0.1, 2], np.float32),
            "count": pd.array([2**62 + 1, None], "Int64"),
            "tags": [["a", "b"], []],
            "kind": pd.Categorical(["x", "y"]),
            "fresh": [True, False],
            "at": pd.to_datetime(["2024-01-01 10:00:00.000000001", None]),
            "zoned": pd.to_datetime(["2024-07-01", None]).tz_localize("Europe/Paris"),
            "age": pd.to_timedelta(["90s", None]),
        },
        index=["q", "p"],
    )
    text = Slate("1-a", items).to_json()
    json.loads(text, parse_constant=refuse_constant)
    back = Slate.from_json(text)
    assert back == Slate("1-a", items)
    pd.testing.assert_frame_equal(back.items, items, check_exact=True)


def test_array_cells_come_back_as_lists():
    slate = Slate("1-a", pd.DataFrame({"seen": [np.array([1, 2]), np.array([3])]}))
    assert Slate.from_json(slate.to_json()).items["seen"].tolist() == [[1, 2], [3]]


@given(st.lists(st.tuples(st.integers(), st.floats(allow_infinity=False), st.text()), min_size=1, max_size=5))
def test_values_come_back_exactly(rows):
    items = pd.DataFrame(rows, columns=["a", "b", "c"])
    pd.testing.assert_frame_equal(Slate.from_json(Slate("s", items).to_json()).items, items, check_exact=True)


def test_version_1_opens_and_a_newer_one_is_refused():
    text = FIXTURE.read_text()
    slate = Slate.from_json(text)
    assert slate.id == "7-c0ffee"
    assert slate.items.to_dict("index") == {4: {"item_id": 12, "price": 2.5}, 1: {"item_id": 9, "price": 1.0}}
    assert slate.probabilities is None
    with pytest.raises(ValueError, match=r"version 3.*Upgrade"):
        Slate.from_json(json.dumps({**json.loads(text), "format_version": 3}))


def test_version_2_holds_the_probabilities():
    slate = Slate.from_json((FIXTURE.parents[1] / "slate_v2" / "slate.json").read_text())
    assert slate.probabilities == Slate.from_json(slate.to_json()).probabilities == (0.75, 0.125)


@pytest.mark.parametrize("text", ["", "[]", '{"id": "1"}', '{"format_version": 1}', None])
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="not a stored slate"):
        Slate.from_json(text)
