import json
import keyword
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_ctr as ctr
from keras_ctr.export.description import Description, input_names

names = st.text("aAé _-./1年", min_size=1, max_size=3) | st.sampled_from(["class", "class_1", "column"])


@given(st.lists(names, min_size=1, max_size=12, unique=True))
def test_input_names_are_valid_and_distinct_to_tensorflow(columns):
    inputs = input_names(columns)
    assert list(inputs) == columns
    assert len({re.sub(r"\W", "_", name.lower()) for name in inputs.values()}) == len(columns)
    for name in inputs.values():
        assert re.fullmatch(r"[A-Za-z0-9][\w./-]*", name, re.ASCII)
        assert not keyword.iskeyword(name)


def test_a_valid_name_is_kept_even_if_a_stand_in_would_take_it():
    assert input_names(["user id", "user_id", "café", "年"]) == {
        "user id": "user_id_1",
        "user_id": "user_id",
        "café": "cafe",
        "年": "column",
    }


def test_a_description_round_trips_and_a_newer_one_is_refused():
    schema = ctr.Schema({"item": ctr.Categorical(), "seen": ctr.History("item", separator=",")})
    description = Description.of(schema, ["probability"], ["item"], 0.5)
    assert Description.from_json(description.to_json()) == description
    with pytest.raises(ValueError, match=r"format version 4.*Upgrade keras_ctr"):
        Description.from_json(json.dumps({"format_version": 4}))
