"""Histories that were read side by side may be joined in any order."""

import keras
import numpy as np
import pytest

import keras_ctr as ctr
from keras_ctr.layers.join_histories import JoinHistories


@pytest.mark.parametrize(
    "columns", [["items", "shops"], ["shops", "items"], ["items"], ["shops"], ["items", "items"]]
)
def test_the_next_layer_gets_the_columns_that_were_joined(columns):
    table = {
        "item": ["a", "b", "c"],
        "shop": ["x", "y", "x"],
        "items": [["b", "c"], [], ["a"]],
        "shops": [["y", "x"], [], ["x"]],
    }
    kinds = {"item": ctr.Categorical(), "shop": ctr.Categorical()}
    schema = ctr.Schema(kinds | {f"{of}s": ctr.History(of=of, max_length=3) for of in kinds}).adapt(table)
    inputs = schema.inputs()
    embedded = ctr.layers.FeatureEmbedding(schema, 4)(inputs)
    parts = [embedded[column] for column in columns]
    mean = ctr.layers.MeanPooling()(JoinHistories()(parts), mask=schema.mask(inputs, "items"))

    encoded = ctr.data.encode(table, schema)
    padded = np.concatenate([keras.Model(inputs, part).predict_on_batch(encoded) for part in parts], axis=-1)
    expected = padded.sum(axis=1) / [[2], [1], [1]]
    np.testing.assert_allclose(keras.Model(inputs, mean).predict_on_batch(encoded), expected, atol=1e-7)
