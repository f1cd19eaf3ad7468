import keras
import numpy as np
import pytest
import serving_cases
import tensorflow as tf
from serving_cases import CANDIDATE_COLUMNS, awkward_rows

import keras_ctr as ctr
from keras_ctr.export import shared_history
from keras_ctr.export.ranking import score_candidates


def traced_scores(model, *inputs):
    specs = keras.tree.map_structure(lambda x: tf.TensorSpec((None, *x.shape[1:]), x.dtype), inputs)
    return tf.function(lambda *x: score_candidates(model, *x), input_signature=specs, autograph=False)(
        *inputs
    ).numpy()


def rank_two_users(model, schema):
    """The scores of two users with three candidates each, and the same from six whole rows."""
    encoded = ctr.data.encode(awkward_rows(), schema)
    of_candidates = {schema.input_name(column) for column in CANDIDATE_COLUMNS}
    owners, offered = np.repeat([0, 1], 3), np.array([0, 1, 2, 2, 3, 4])
    users = {name: values[:2] for name, values in encoded.items() if name not in of_candidates}
    candidates = {name: encoded[name][offered] for name in of_candidates}
    rows = {name: values[owners] for name, values in users.items()} | candidates
    return traced_scores(model, users, candidates, owners), rows


def test_diens_first_gru_runs_once_for_each_user(schema, monkeypatch):
    model = ctr.models.DIEN(schema, embedding_dim=2, hidden_units=(4,))
    batch_sizes = []
    extract = shared_history.extract

    def recording_extract(layer, events, mask):
        tf.numpy_function(batch_sizes.append, [tf.shape(events)[0]], [])
        return extract(layer, events, mask)

    monkeypatch.setattr(shared_history, "extract", recording_extract)
    rank_two_users(model, schema)
    assert batch_sizes == [2]


@pytest.mark.parametrize(
    ("options", "evolver"),
    [
        ({"units": (5, 3)}, ctr.layers.AUGRU),
        ({"units": (5,), "activation": "prelu", "use_softmax": True}, ctr.layers.AGRU),
        ({"units": ()}, ctr.layers.AIGRU),
        ({"score": "bilinear", "use_softmax": True}, ctr.layers.AUGRU),
    ],
    ids=["dice", "prelu", "linear", "bilinear"],
)
@pytest.mark.parametrize("offered", [1, 3])
def test_sequence_layers_give_their_own_outputs_on_a_shared_history(options, evolver, offered):
    query, history = keras.Input((3,), name="query"), keras.Input((12, 3), name="history")
    mask = keras.Input((12,), dtype="bool", name="mask")
    attention = ctr.layers.TargetAttention(**options)
    pooled, scores = attention(query, history, value_mask=mask, return_attention_scores=True)
    interests = ctr.layers.InterestExtractor()(history, mask=mask)
    evolved = evolver(2)(interests, keras.ops.sigmoid(scores), sequences_mask=mask)
    inputs = {"query": query, "history": history, "mask": mask}
    model = keras.Model(
        inputs, keras.layers.Concatenate()([pooled, scores, evolved, keras.ops.sum(interests, axis=1)])
    )
    rng = np.random.default_rng(0)
    for weight in model.weights:
        values = rng.normal(0, 0.7, weight.shape)
        if weight.name == "alpha":
            values[0] = 1  # where Dice is the identity, and its folded form would divide by zero
        weight.assign(np.exp(values) if weight.name == "moving_variance" else values)

    masks = np.array([[1, 1, 1, 1], [0, 0, 0, 0], [0, 1, 0, 1], [1, 0, 0, 0]], bool).repeat(3, axis=1)
    users = {"history": rng.normal(size=(4, 12, 3)).astype("float32"), "mask": masks}
    owners = np.repeat(np.arange(4), offered)
    candidates = {"query": rng.normal(size=(len(owners), 3)).astype("float32")}
    expected = model({name: values[owners] for name, values in users.items()} | candidates)
    np.testing.assert_allclose(
        traced_scores(model, users, candidates, owners), expected, atol=1e-5, rtol=1e-5
    )


def joined_after_a_transpose(user, item):
    return keras.ops.transpose(keras.ops.transpose(user) * keras.ops.transpose(item))


def user_alone(user, item):
    return user + 0 * keras.ops.sum(item, axis=1, keepdims=True)


@pytest.mark.parametrize("join", [joined_after_a_transpose, user_alone])
def test_plain_ops_are_repeated_only_along_the_batch(schema, join):
    inputs = schema.inputs()
    embedded = ctr.layers.FeatureEmbedding(schema, 3)(inputs)
    model = keras.Model(inputs, keras.layers.Dense(1)(join(embedded["user_id"], embedded["item_id"])))
    scores, rows = rank_two_users(serving_cases.spread_embeddings(model), schema)
    np.testing.assert_allclose(scores, model(rows), atol=1e-6)
