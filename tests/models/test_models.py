import equations
import keras
import numpy as np
import pandas as pd
import pytest
from encoded_arrays import (
    assert_close,
    make_batch,
    make_schema,
    needs_tensorflow,
    randomize,
    to_numpy,
)
from sklearn.metrics import roc_auc_score

import keras_ctr as ctr
from benchmarks.papers import paper_form
from keras_ctr import layers, models
from keras_ctr._cpu import switch

SCHEMA = make_schema()
INPUTS, LABELS = make_batch(SCHEMA)
TOWER = {"hidden_units": (6, 3)}
SMALL = {
    "FM": {},
    "AFM": {"attention_units": 3},
    "NFM": TOWER,
    "DeepFM": TOWER,
    "WideDeep": TOWER,
    "DNN": TOWER,
    "AutoInt": {"num_layers": 2, "head_dim": 3, **TOWER},
    "DIN": {"attention_units": (5, 3), **TOWER},
    "DIEN": TOWER,
    "DCN": {"num_layers": 2, **TOWER},
    "FinalMLP": {
        "first_context": ["item"],
        "num_heads": 3,
        "gate_units": 5,
        "second_hidden_units": (4, 6),
        **TOWER,
    },
    "TabM": {"members": 3, **TOWER},
    "MaskNet": {"block_units": (5, 4), **TOWER},
}
every_model = pytest.mark.parametrize("name", SMALL)


def build(name, schema=SCHEMA, **options):
    keras.utils.set_random_seed(0)
    return randomize(paper_form(name, schema, embedding_dim=4, **{**SMALL[name], **options}), scale=0.3)


def logit_by_hand(name, model, row, scale=1, structure=None):
    named = {layer.name: layer for layer in model._flatten_layers()}

    def weights(layer):
        return named[layer].get_weights()

    def dense(x, layer):
        return x @ weights(layer)[0] + weights(layer)[1]

    def activate(x, layer):
        return (
            equations.dice(x, *layer.get_weights()[:3])
            if isinstance(layer, layers.Dice)
            else np.maximum(x, 0)
        )

    def mlp(x, prefix):
        for depth in range(2):
            x = activate(dense(x, f"{prefix}_dense_{depth}"), named[f"{prefix}_activation_{depth}"])
        return x

    def tower(x):
        return dense(mlp(x, "tower"), "tower_logit")

    embedded = {column: to_numpy(x)[row] for column, x in model.get_layer("embedding")(INPUTS).items()}
    length = np.count_nonzero(INPUTS[SCHEMA.input_name("items")][row])
    fields = np.array([x.sum(0) / max(length, 1) if x.ndim == 2 else x for x in embedded.values()])
    keys = np.concatenate([embedded["items"], embedded["categories"]], axis=1)[:length]
    query = np.concatenate([embedded["item"], embedded["category"]])
    pairs = equations.pairs(fields)

    if name == "DNN":
        return tower(fields.ravel())
    x = fields.ravel()
    if name == "TabM":
        linear = to_numpy(model.get_layer("linear")(INPUTS))[row, 0]
        return equations.ensemble_members(named["towers"], x, linear).mean(keepdims=True)
    if name == "DCN":
        crossed = equations.cross(x, equations.cross(x, x, *weights("cross_0")), *weights("cross_1"))
        return tower(crossed) if structure == "stacked" else dense(crossed, "cross_logit") + tower(x)
    if name == "FinalMLP":
        first = mlp(equations.gate(x, embedded["item"], *weights("first_gate")), "first")
        second = mlp(equations.gate(x, *weights("second_gate"))[0], "second")
        return equations.fusion(first, second, *weights("fusion"))
    if name == "MaskNet":
        normed = equations.layer_norm(
            fields, *(w.reshape(fields.shape) for w in weights("field_norm"))
        ).ravel()
        first = equations.mask_block(x, normed, *weights("mask_block_0"))
        second = equations.mask_block(x, normed if structure else first, *weights("mask_block_1"))
        return tower(np.concatenate([first, second]) if structure else second)
    if name == "AutoInt":
        attended = fields
        for depth in range(2):
            attended, _ = equations.self_attention(attended, weights(f"self_attention_{depth}"), 2, 1)
        return dense(attended.ravel(), "attention_logit") + tower(fields.ravel())
    if name == "DIN":
        attention = model.get_layer("target_attention_0")
        dense_weights = [layer.get_weights() for layer in attention.mlp()[::2]]
        dices = [lambda x, layer=layer: activate(x, layer) for layer in attention.mlp()[1::2]]
        interest, _ = equations.target_attention(
            query, keys, lambda q, k: equations.attention_mlp(q, k, dense_weights, dices), use_softmax=False
        )
        return tower(np.concatenate([fields[:6].ravel(), interest]))
    if name == "DIEN":
        keys = scale * keys
        interests = equations.gru_states(keys, np.ones(length), weights("interest_extractor_0"), "gru")[1:]
        scores = equations.softmax(interests @ (scale * query @ weights("target_attention_0")[0]))
        evolved = equations.gru_states(interests, scores, weights("interest_evolver_0"), "augru")[-1]
        joined = np.concatenate([fields[:6].ravel(), evolved])
        if any(layer.name == "input_norm" for layer in model.layers):
            mean = keys.sum(0) / max(length, 1)
            gain, shift, average, variance = weights("input_norm")
            joined = (np.concatenate([joined, mean, query * mean]) - average) / np.sqrt(variance + 1e-8)
            joined = gain * joined + shift
        return tower(joined)
    second = {
        "FM": pairs.sum,
        "AFM": lambda: (
            equations.attention_pooling(pairs, *weights("pair_attention"))[0] @ weights("projection")[0]
        ),
        "NFM": lambda: tower(pairs.sum(0)),
        "DeepFM": lambda: pairs.sum() + tower(fields.ravel()),
        "WideDeep": lambda: tower(fields.ravel()),
    }
    return to_numpy(model.get_layer("linear")(INPUTS))[row] + second[name]()


@every_model
def test_matches_the_equations(name):
    model = build(name)
    expected = np.array([logit_by_hand(name, model, row) for row in range(6)])
    assert_close(model.predict_on_batch(INPUTS)[:6], equations.sigmoid(expected))
    assert_close(build(name, task="regression")(INPUTS)[:6], expected)


@pytest.mark.parametrize(("name", "structure"), [("DCN", "stacked"), ("MaskNet", "parallel")])
def test_the_other_structure_matches_the_equations(name, structure):
    model = build(name, structure=structure, task="regression")
    assert_close(model(INPUTS)[:6], [logit_by_hand(name, model, row, 1, structure) for row in range(6)])


@pytest.mark.parametrize("scale", [1, 3])
def test_dien_with_the_mean_history_matches_the_equations(scale, tmp_path):
    model = build("DIEN", use_mean_history=True, history_scale=scale, task="regression")
    expected = np.array([logit_by_hand("DIEN", model, row, scale) for row in range(6)])
    assert_close(model(INPUTS)[:6], expected)
    model.save(tmp_path / "model.keras")
    assert_close(keras.models.load_model(tmp_path / "model.keras").predict_on_batch(INPUTS)[:6], expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["AFM", "AutoInt", "DIN", "DIEN"])
def test_training_resumes_exactly_after_saving(name, tmp_path):
    model = build(name, minibatch_l2=0.1, **({"auxiliary_loss_weight": 0} if name == "DIEN" else {}))
    model.compile(ctr.optimizers.LazyAdam(0.01, weight_decay=0.1), "binary_crossentropy")
    model.train_on_batch(INPUTS, LABELS)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    for each in (model, loaded):
        each.train_on_batch(INPUTS, LABELS)
    assert_close(loaded(INPUTS), model(INPUTS), 1e-4)
    assert ctr.Schema.from_model(loaded).encoding("item").values == SCHEMA.encoding("item").values


def one_step(name, schema=SCHEMA, longest=5, **options):
    model = build(name, schema, minibatch_l2=0.1, **options)
    model.compile(keras.optimizers.SGD(0.1), "binary_crossentropy")
    loss = model.train_on_batch(*make_batch(schema, longest=longest), return_dict=True)["loss"]
    return [loss, *model.get_weights()]


def assert_same_step(first, second):
    for actual, expected in zip(first, second, strict=True):
        assert_close(actual, expected, 1e-4)


@needs_tensorflow
@pytest.mark.parametrize(
    ("name", "options"),
    [("AFM", {}), ("AutoInt", {}), ("DIN", {"use_softmax": True}), ("DIEN", {"cell": "agru"})],
)
def test_the_cpu_path_takes_the_same_step_as_the_plain_one(name, options):
    tuned = one_step(name, **options)
    with switch.plain():
        assert_same_step(tuned, one_step(name, **options))


@pytest.mark.parametrize("name", ["DNN", "DIN", "DIEN"])
def test_more_padding_changes_no_loss_gradient_or_statistic(name):
    assert_same_step(one_step(name, make_schema(max_length=9)), one_step(name))


@pytest.mark.parametrize("name", ["AFM", "DIN", "DIEN"])
def test_a_batch_of_empty_or_single_event_histories_trains(name):
    model = build(name)
    model.compile(ctr.optimizers.LazyAdam(), "binary_crossentropy")
    for rows, longest in [(4, 0), (4, 1), (1, 0)]:
        assert np.isfinite(model.train_on_batch(*make_batch(SCHEMA, rows, longest=longest))).all()
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


@needs_tensorflow
def test_one_seed_gives_one_result():
    first, second = (one_step("DIEN", dropout=0.2, batch_norm=True) for _ in range(2))
    for actual, expected in zip(first, second, strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("name", ["FM", "AFM", "NFM", "AutoInt"])
def test_one_column_is_enough(name):
    schema = ctr.Schema({"class": ctr.Categorical(hash_bins=5)})
    model = build(name, schema)
    model.compile(ctr.optimizers.LazyAdam(), "binary_crossentropy")
    assert np.isfinite(model.train_on_batch(*make_batch(schema)))


@pytest.mark.parametrize("name", ["DIN", "DIEN"])
def test_every_sequence_counts(name):
    histories = {kind: ctr.History("item", 5, sequence=kind) for kind in ("clicks", "purchases")}
    schema = ctr.Schema({"item": ctr.Categorical(hash_bins=9), **histories})
    model, (inputs, _) = build(name, schema), make_batch(schema)
    for column in map(schema.input_name, histories):
        assert np.abs(model({**inputs, column: 0 * inputs[column]}) - model(inputs)).max() > 1e-5


@every_model
def test_dropout_acts_in_training_only(name):
    model, without = build(name, dropout=0.5), build(name)
    ctr.warm_start(without, model)
    assert_close(model(INPUTS), without(INPUTS))
    assert np.abs(model(INPUTS, training=True) - without(INPUTS, training=True)).max() > 1e-4


def test_afm_penalises_only_the_attention_matrix():
    model = build("AFM", attention_l2=2.0)
    assert_close(sum(model.losses), 2 * (model.get_layer("pair_attention").kernel.numpy() ** 2).sum())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: models.DIN(ctr.Schema({"a": ctr.Categorical(hash_bins=3)})), "DIN.*no History column"),
        (lambda: models.DIEN(SCHEMA, cell="lstm"), "'lstm'"),
        (lambda: models.FM(SCHEMA, task="ranking"), "'ranking'"),
        (lambda: models.DNN(SCHEMA, hidden_units=64), r"`hidden_units` lists"),
        (lambda: models.AutoInt(SCHEMA, num_layers=0), "num_layers"),
        (lambda: models.AFM(SCHEMA, dropout=1.5), "dropout"),
    ],
)
def test_the_error_names_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.slow
def test_dien_finds_the_candidates_group_in_the_history_within_two_epochs():
    random = np.random.default_rng(0)
    items, seen = (
        random.integers(400, size=24_000),
        [random.integers(400, size=n) for n in random.integers(1, 21, 24_000)],
    )
    found = np.array([item % 20 in events % 20 for item, events in zip(items, seen, strict=True)])
    clicked = random.random(len(items)) < np.where(found, 0.85, 0.12)
    log = pd.DataFrame(
        {"item": items, "group": items % 20, "items": seen, "groups": [s % 20 for s in seen], "y": clicked}
    )
    kinds = {name: ctr.Categorical() for name in ("item", "group")}
    schema = ctr.Schema(kinds | {f"{name}s": ctr.History(name, 20) for name in kinds}).adapt(log)
    keras.utils.set_random_seed(0)
    history = ctr.fit(
        models.DIEN(schema), log[:20_000], label="y", valid=log[20_000:], epochs=2, verbose=False
    )
    assert max(history.history["val_auc"]) > roc_auc_score(clicked[20_000:], found[20_000:]) - 0.02
