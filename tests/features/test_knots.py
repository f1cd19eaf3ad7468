import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_ctr as ctr
from keras_ctr.features.knots import quantile_knots


@pytest.mark.parametrize(
    ("cells", "knots"),
    [
        (range(101), (0, 25, 50, 75, 100)),
        ([0] * 900 + list(range(1, 101)), (0, 25, 50, 75, 100)),
        ([0] * 900 + list(range(-30, 31)), (-30, -10, 0, 10, 30)),
        ([3, 1, 1, 1, 2], (1, 2, 3)),
        ([4, 4], (4,)),
    ],
)
def test_knots_are_quantiles_and_a_common_value_takes_one(cells, knots):
    assert ctr.Schema({"x": ctr.Numeric(knots=5)}).adapt({"x": cells}).encoding("x").knots == knots


@given(st.lists(st.integers(-5, 9) | st.just(0), min_size=1, max_size=60), st.integers(2, 9))
def test_every_knot_is_used_and_none_twice(numbers, count):
    knots = quantile_knots(np.array(numbers), count)
    assert len(set(knots)) == len(knots) == min(count, len(set(numbers)))
    assert (knots[0], knots[-1]) == (min(numbers), max(numbers))


@pytest.mark.parametrize("knots", [[-3e37, 0, 0.5, 10], [7]])
def test_the_embedding_starts_straight_and_interpolates(knots):
    schema = ctr.Schema({"x": ctr.Numeric(knots=4)}).adapt({"x": knots})
    numbers = [-2e38, -1e37, 0, 0.125, 0.5, 7, 10, 2e38]
    inputs = ctr.data.encode({"x": [*numbers, None]}, schema)
    layer = ctr.layers.FeatureEmbedding(schema, 1)
    layer(inputs)
    start = layer.embeddings.numpy()[:, 0]
    assert start[0] == 0 != start[1]
    np.testing.assert_allclose(start[1:], np.linspace(start[1], start[-1], len(knots)), atol=1e-7)

    table = np.random.default_rng(0).normal(size=len(start))
    layer.embeddings.assign(table[:, None])
    expected = [*np.interp(numbers, knots, table[1:]), table[0]]
    np.testing.assert_allclose(layer(inputs)["x"][:, 0], expected, atol=1e-5)
