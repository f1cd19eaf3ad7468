"""Every layer with weights takes initializers and regularizers, as Keras's layers do."""

import inspect

import keras
import numpy as np
import pytest
from encoded_arrays import make_batch, make_schema, to_numpy

from keras_ctr import layers

SCHEMA = make_schema()
ROW, ROWS, SCORES = (np.ones(shape, "float32") for shape in [(2, 4), (2, 3, 4), (2, 3)])
# The layer's arguments, and its inputs.
CASES = {
    "AGRU": ((4,), (ROWS, SCORES)),
    "AGRUCell": ((4,), (ROW, [ROW])),
    "AIGRU": ((4,), (ROWS, SCORES)),
    "AUGRU": ((4,), (ROWS, SCORES)),
    "AUGRUCell": ((4,), (ROW, [ROW])),
    "AttentionPooling": ((), (ROWS,)),
    "BilinearFusion": ((), (ROW, ROW)),
    "CrossLayer": ((2,), (ROW, ROW)),
    "Dice": ((), (ROW,)),
    "DiceTower": (((3,),), (ROW,)),
    "EnsembleTower": (((3, 3), 2), (ROWS,)),
    "ExpertGate": ((), (ROW, ROWS)),
    "Experts": ((2, (3, 3)), (ROW,)),
    "FeatureEmbedding": ((SCHEMA,), (make_batch(SCHEMA)[0],)),
    "FeatureGate": ((), (ROW,)),
    "InterestExtractor": ((), (ROWS,)),
    "Linear": ((SCHEMA,), (make_batch(SCHEMA)[0],)),
    "MaskBlock": ((), (ROW, ROW)),
    "MultiHeadSelfAttention": ((), (ROWS,)),
    "Recency": ((), (ROWS,)),
    "TargetAttention": (((3,),), (ROW, ROWS)),
}
WITHOUT_WEIGHTS = {
    *("BiInteraction", "Blend", "Calibration", "Funnel", "HistorySearch", "MeanPooling"),
    *("PairwiseInteraction", "Repeats", "StackFields"),
}
# Of the activations and normalisations inside another layer.
INNER = ("alpha", "gamma", "beta")


def test_no_layer_is_left_out():
    assert {*CASES, *WITHOUT_WEIGHTS} == set(layers.__all__)


@pytest.mark.parametrize("name", CASES)
def test_the_options_reach_every_weight_and_survive_the_config(name):
    cls, (arguments, inputs) = getattr(layers, name), CASES[name]
    values = {"initializer": keras.initializers.Constant(0.25), "regularizer": keras.regularizers.L1(2.0)}
    names = inspect.signature(cls).parameters
    first = cls(*arguments, **{n: value for n in names for kind, value in values.items() if n.endswith(kind)})
    layer = cls.from_config(first.get_config())
    layer(*inputs)

    own = [weight for weight in layer.trainable_weights if name == "Dice" or weight.name not in INNER]
    for weight in own:
        expected = {"mask_bias": {1.0}, "embeddings": {0.0, 0.25}}.get(weight.name, {0.25})
        assert set(weight.numpy().ravel()) == expected, weight.name
    penalty = 2 * sum(np.abs(weight.numpy()).sum() for weight in own)
    assert sum(map(to_numpy, layer.losses)) == pytest.approx(penalty)


def test_one_initializer_gives_each_weight_its_own_draws():
    start = keras.initializers.HeNormal()
    attention, experts = (
        layers.MultiHeadSelfAttention(kernel_initializer=start),
        layers.Experts(2, kernel_initializer=start),
    )
    attention(ROWS), experts(ROW)
    assert not np.allclose(attention.query_kernel.numpy(), attention.key_kernel.numpy())
    assert not np.allclose(*experts.kernels[0].numpy())


def test_two_penalties_on_one_weight_are_refused():
    with pytest.raises(ValueError, match="only one"):
        layers.AttentionPooling(l2=0.1, kernel_regularizer="l1")(ROWS)
