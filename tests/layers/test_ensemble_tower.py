import equations
import numpy as np
import pytest
from encoded_arrays import assert_close, randomize, to_numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_ctr import Numeric, Schema, layers


def built(seed, **options):
    layer = layers.EnsembleTower((5, 4), 3, **options)
    layer(x := np.random.default_rng(seed).normal(size=(6, 2, 3)).astype("float32"))
    return randomize(layer), x


@pytest.mark.parametrize("task", ["binary", "regression"])
@settings(max_examples=5)
@given(st.integers(0, 99))
def test_the_loss_of_the_mean_and_the_gap_are_the_members_mean_loss(task, seed):
    (layer, x), labels = built(seed, task=task), np.random.default_rng(seed).integers(2, size=(6, 1))

    def loss(z):
        return np.mean(np.logaddexp(0, z) - labels * z if task == "binary" else (z - labels) ** 2)

    members = np.array([equations.ensemble_members(layer, row.ravel(), 0) for row in x])
    mean = to_numpy(layer(x, training=True))
    assert_close(loss(mean) + to_numpy(layer.losses[-1]), loss(members))


@settings(max_examples=5)
@given(st.integers(0, 99))
def test_the_fields_shares_add_up_and_a_field_of_zeros_has_none(seed):
    layer, x = built(seed)
    x[0, 1] = 0
    shares = to_numpy(layer.field_shares(x))
    assert_close(shares.sum(axis=1), (to_numpy(layer(x)) - to_numpy(layer(0 * x)))[:, 0], 1e-4)
    assert shares[0, 1] == 0


def test_amounts_start_as_lines_through_zero_at_their_scale():
    schema = Schema({"x": Numeric(knots=5)}).adapt({"x": np.arange(100.0)})
    (embedding := layers.FeatureEmbedding(schema, 2000, amount_scale=0.5))(schema.inputs())
    missing, *knots = embedding.embeddings.numpy()
    assert not missing.any()
    assert_close(knots, np.linspace(-1, 1, len(knots))[:, None] * knots[-1])
    assert knots[-1].std() == pytest.approx(0.5, abs=0.05)
