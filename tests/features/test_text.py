import unicodedata
from collections import Counter
from itertools import groupby
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_ctr as ctr
from keras_ctr.export.description import Description
from keras_ctr.export.payload import raw_tensors
from keras_ctr.features.encoder import shared_encoder
from keras_ctr.tables import open_table

FIXTURES = Path(__file__).parents[1] / "fixtures"
HASHED = ctr.Schema({"title": ctr.Text(hash_bins=10**6, max_words=5)})
rng = np.random.default_rng(0)
WORDS = ["".join(rng.choice(list("abcdefgh"), 6)) for _ in range(400)]


def encoded(cells, schema):
    return ctr.data.encode({"title": cells}, schema)[schema.input_name("title")]


def words_of(text, **options):
    schema = ctr.Schema({"title": ctr.Text(**options)}).adapt({"title": [text]})
    return [schema.encoding("title").values[index - 2] for index in encoded([text], schema)[0] if index]


def phrases(length, separator=" ", words=WORDS, rows=300):
    return [separator.join(rng.choice(words, rng.integers(length, length + 3))) for _ in range(rows)]


TITLES = phrases(3)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (" L'Oréal BB-Cream,  2.5 fl_oz ", ["l", "oréal", "bb", "cream", "2", "5", "fl", "oz"]),
        ("ЧАЙ\N{NO-BREAK SPACE}Größe\tΦΩΣ", ["чай", "größe", "φως"]),
        ("हिन्दी फ़िल्म", ["हिन्दी", "फ़िल्म"]),
        ("iPhone15手机壳、ケース", ["iphone15", "手", "机", "壳", "ケ", "ー", "ス"]),
        ("น้ำดี", ["น้", "ำ", "ดี"]),
        ("red\0hat ❤️shoes", ["red", "hat", "shoes"]),
        (7.0, ["7"]),
        ("?!", []),
        (None, []),
    ],
)
def test_text_is_lower_cased_and_split(text, words):
    assert words_of(text) == words


def test_only_the_first_words_count():
    assert words_of("a b c d", max_words=2) == ["a", "b"]
    with pytest.raises(ValueError, match="max_words"):
        ctr.Text(max_words=0)


@settings(max_examples=20, deadline=None)
@given(st.lists(st.text("aAbéÉßЖж٣1 ,-_\n€", max_size=12), min_size=1, max_size=6))
def test_the_vocabulary_counts_the_rows_that_hold_each_word(cells):
    def split(text):
        runs = groupby(text.lower(), lambda character: unicodedata.category(character)[0] in "LN")
        return {"".join(run) for is_word, run in runs if is_word}

    vocabulary = ctr.Schema({"title": ctr.Text()}).adapt({"title": cells}).encoding("title")
    counts = dict(zip(vocabulary.values, vocabulary.counts[2:], strict=True))
    assert counts == Counter(word for cell in cells for word in split(cell))
    assert vocabulary.counts[0] == sum(not split(cell) for cell in cells)


@settings(deadline=None)
@given(st.lists(st.text() | st.text("İΣς7.0 茶ก้\u0301\xa0\0") | st.just("TRUE"), min_size=1, max_size=5))
def test_a_request_is_encoded_as_a_table_is(cells):
    columns = Description.of(HASHED, ["probability"], []).columns
    of_client = raw_tensors(next(open_table({"title": cells}).batches()), HASHED, columns)["title"]
    for request in (cells, of_client):
        served = shared_encoder(HASHED)({"title": tf.constant(request)})
        np.testing.assert_array_equal(served[HASHED.input_name("title")], encoded(cells, HASHED))


def test_nothing_is_derived_from_text():
    with pytest.raises(ValueError, match="'title', which is Text"):
        ctr.Schema({"title": ctr.Text(), "rate": ctr.Rate("title")})


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("title", TITLES, ctr.Text),
        ("title", TITLES * 20, ctr.Text),
        ("title", phrases(3, rows=3_000), ctr.Text),
        ("title", phrases(4) + [f"{title} | sale" for title in phrases(4, rows=20)], ctr.Text),
        ("title", phrases(12, "", [chr(0x4E00 + n) for n in range(300)]), ctr.Text),
        ("few", phrases(3, rows=30) * 10, ctr.Categorical),
        ("path", [f"{a} > {b} {c} > {d}" for a, b, c, d in rng.choice(WORDS, (300, 4))], ctr.Categorical),
        ("city", [f"{a} {b}, {c}" for a, b, c in rng.choice(WORDS, (300, 3))], ctr.Categorical),
        ("tags", phrases(3, "|"), ctr.MultiValued),
        ("ids", phrases(3, words=[f"i{n}" for n in range(120)]), ctr.MultiValued),
        ("seen", phrases(3, rows=3_000), ctr.MultiValued),
    ],
)
def test_infer_tells_prose_from_categories_and_lists(name, cells, kind):
    table = {name: cells + cells[:1]}
    assert type(ctr.Schema.infer(table)[name]) is kind


def test_a_table_with_titles_trains_and_is_evaluated():
    titles = TITLES * 7
    good = set(WORDS[:60])
    table = pd.DataFrame({"title": titles, "clicked": [int(bool(good & {*t.split()})) for t in titles]})
    schema = ctr.Schema({"title": ctr.Text()}).adapt(table)
    keras.utils.set_random_seed(0)
    model = ctr.models.FM(schema)
    model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy")
    data = ctr.data.make_dataset(table, schema, label="clicked", batch_size=64)
    model.fit(data, epochs=2, shuffle=False, verbose=0)
    assert ctr.evaluate(model, table.assign(title=table["title"].str.upper()), label="clicked")["auc"] > 0.95


@pytest.mark.loader
def test_version_3_files_still_score_as_they_did():
    """The model averages the first four words' weights: 1 for "thé", 2 for "茶" and 4 for "vert"."""
    rows, expected = {"title": ["Thé VERT!", "绿茶", None, "thé thé thé thé vert"]}, [2.5, 1, 0, 1]
    model = keras.models.load_model(FIXTURES / "model_v3" / "linear.keras")
    schema = ctr.Schema.load(FIXTURES / "schema_v3" / "schema.json")
    assert (
        ctr.Schema.from_model(model)
        == schema
        == ctr.Schema(schema).adapt({"title": ["Thé vert", "THÉ, 茶", "thé 茶"]})
    )
    np.testing.assert_allclose(np.ravel(model(ctr.data.encode(rows, schema))), expected)
    with ctr.export.local_server(FIXTURES / "export_v3") as url, ctr.export.Client(url, "ctr") as client:
        np.testing.assert_allclose(client.predict(rows), expected)
