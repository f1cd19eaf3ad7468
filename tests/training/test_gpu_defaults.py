"""What a GPU gets, run on the CPU: 16-bit types, XLA and one batch shape."""

import keras
import numpy as np
import pytest
import serving_cases
import tensorflow as tf
from encoded_arrays import arguments_of, make_batch, make_schema, policy

import keras_ctr as ctr
from keras_ctr.data.pipeline import in_one_shape
from keras_ctr.model_choice import MODELS
from keras_ctr.training import hardware

LOG = ctr.datasets.generate_clicks(1500).drop(columns="timestamp")


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [
        ([], "float32"),
        ([(6, 0)], "float32"),
        ([(7, 5)], "mixed_float16"),
        ([(9, 0)], "mixed_bfloat16"),
        ([(8, 0), (7, 0)], "mixed_float16"),
    ],
)
def test_the_default_precision_suits_the_oldest_gpu(monkeypatch, capabilities, expected):
    monkeypatch.setattr(hardware, "gpu_details", lambda: [{"compute_capability": c} for c in capabilities])
    assert ctr.choose_precision(ctr.Fitting().precision) == expected


def test_a_short_batch_is_filled_with_its_own_rows_at_no_weight():
    rows = {"x": np.arange(6)}, np.ones((6, 1)), np.full(6, 3, "float32")
    dataset = in_one_shape(tf.data.Dataset.from_tensor_slices(rows).batch(4), 4)
    assert [spec.shape[0] for spec in tf.nest.flatten(dataset.element_spec)] == [4] * 3
    _, (inputs, _, weights) = dataset.as_numpy_iterator()
    assert (inputs["x"].tolist(), weights.tolist()) == ([4, 5, 4, 5], [3, 3, 0, 0])


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("name", [*MODELS.values(), "DRN"])
def test_every_model_learns_under_xla_and_outlasts_an_overflow(name, precision):
    """The loss scale doubles every other step, and so soon overflows float16."""
    schema = make_schema()
    inputs, clicks = make_batch(schema, rows=32)
    arguments = (
        {"candidate_columns": ["item"]} if name == "DRN" else arguments_of(name) | {"minibatch_l2": 0.01}
    )
    keras.utils.set_random_seed(0)
    with policy(precision):
        model = getattr(ctr.models, name)(schema, embedding_dim=4, **arguments)
    labels = dict.fromkeys(model.output, clicks) if isinstance(model.output, dict) else clicks
    loss, optimizer = "mse" if name == "DRN" else "binary_crossentropy", ctr.optimizers.LazyAdam(0.01)
    if scales_loss := precision == "mixed_float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer, dynamic_growth_steps=2)
    model.compile(optimizer, keras.tree.map_structure(lambda _: loss, labels), jit_compile=True)
    losses, scales = [], []
    for _ in range(60):
        model.reset_metrics()
        losses.append(model.train_on_batch(inputs, labels, return_dict=True)["loss"])
        scales += [float(optimizer.dynamic_scale.numpy())] if scales_loss else []
    assert model.jit_compile
    assert not scales_loss or (np.diff(scales) < 0).any()
    assert all(np.isfinite(weight.numpy()).all() for weight in model.weights)
    assert {output.dtype for output in model.outputs} == {"float32"}
    assert (
        np.median(losses[-30:]) < 0.9 * losses[0]
    )  # Once the rows are learned by heart, single steps spike.


@pytest.mark.slow
@pytest.mark.parametrize("labels", [["clicked"], ["clicked", "bought"]])
def test_train_on_a_t4_learns_as_on_a_cpu(monkeypatch, capsys, labels):
    log = LOG.assign(bought=LOG["clicked"] * (LOG["price"] < 20))[[*LOG.columns, *labels[1:]]]
    options = {"label": labels, "model": "sharedbottom" if labels[1:] else "afm"}
    plain = ctr.train(log, fitting=ctr.Fitting(epochs=3), verbose=False, **options)
    monkeypatch.setattr(hardware, "gpu_details", lambda: [{"compute_capability": (7, 5)}])
    run = ctr.train(log, fitting=ctr.Fitting(epochs=3, xla=True), **options)
    assert "Training in mixed_float16" in capsys.readouterr().err
    assert np.abs(np.asarray(run.predict(log) - plain.predict(log))).mean() < 0.03


@pytest.mark.slow
@pytest.mark.loader
@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
def test_a_custom_model_trains_under_xla_reloads_and_serves(tmp_path, precision):
    log = serving_cases.click_log()
    schema, penalty = serving_cases.every_kind(log), {"kernel_regularizer": keras.regularizers.L2(1e-3)}
    keras.utils.set_random_seed(0)
    with policy(precision):
        inputs = schema.inputs()
        embedded = ctr.layers.FeatureEmbedding(schema, 4, embeddings_regularizer="l2")(inputs)
        history, mask, user = (
            embedded["item_history"],
            schema.mask(inputs, "item_history"),
            embedded["user_id"],
        )
        attention = ctr.layers.TargetAttention(
            (4,), use_softmax=True, kernel_initializer="he_normal", **penalty
        )
        _, scores = attention(embedded["item_id"], history, value_mask=mask, return_attention_scores=True)
        steps = keras.layers.Concatenate()([history, scores[:, :, None]])
        cell = ctr.layers.AUGRUCell(4, dropout=0.1, recurrent_dropout=0.1, **penalty)
        stock = keras.layers.RNN(cell)(steps, mask=mask, initial_state=user)
        evolving = ctr.layers.AUGRU(4, return_state=True, dropout=0.1, recurrent_dropout=0.1, **penalty)
        _, own = evolving(history, scores, sequences_mask=mask, initial_state=user)
        joined = keras.layers.Concatenate()([stock, own, embedded["category"]])
        model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid", dtype="float32")(joined))
    history = ctr.fit(model, log, label="clicked", epochs=3, patience=3, xla=True, verbose=False).history
    assert model.jit_compile
    assert history["loss"][-1] < history["loss"][0]

    serving_cases.spread_embeddings(model).save(tmp_path / "model.keras")
    loaded, rows = keras.models.load_model(tmp_path / "model.keras"), log[-20:]
    scores = ctr.predict(model, rows)
    np.testing.assert_array_equal(ctr.predict(loaded, rows), scores)
    assert len(loaded.losses) == len(model.losses) == 5
    ctr.export.save(loaded, tmp_path / "serving", candidate_columns=["item_id"])
    with ctr.export.local_server(tmp_path / "serving") as url, ctr.export.Client(url, "ctr") as client:
        served = client.predict(rows)
        np.testing.assert_allclose(client.rank(rows[-1:], rows[-1:]), served[-1:], atol=1e-6)
    np.testing.assert_allclose(served, scores, atol=5e-3 if precision == "mixed_bfloat16" else 1e-3)
