import itertools

import keras
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import keras_ctr as ctr
from keras_ctr import layers
from keras_ctr.evaluation import explanation, plot_calibration, plot_fields, plot_history

ROWS = pd.DataFrame(
    {
        "user": ["ann", "bob", "$x^$"],
        "item": ["a", "b", "c"],
        "kind": ["A", "B", "C"],
        "price $_$": [1.5, np.nan, 20.0],
        "tags": ["x|y", "", "y"],
        "seen": [["a", "b", "", "c", "$\\new$"], [], ["b"]],
        "seen_kinds": [["A", "B", "dropped", "C", "N"], [], ["B"]],
    }
)
FIELDS = ["user", "item", "price $_$"]


@pytest.fixture(scope="module")
def schema():
    columns = {
        **dict.fromkeys(["user", "item", "kind"], ctr.Categorical()),
        "price $_$": ctr.Numeric(),
        "tags": ctr.MultiValued(),
        "seen": ctr.History(of="item", max_length=3),
        "seen_kinds": ctr.History(of="kind", max_length=3),
    }
    return ctr.Schema(columns).adapt(ROWS)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def randomized(model):
    random = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(random.normal(0, 0.5, weight.shape))
    return model


def logits(model, schema):
    scores = np.asarray(model(ctr.data.encode(ROWS, schema)), float)[:, 0]
    return np.log(scores / (1 - scores))


def embeddings(model, schema):
    embedding = next(layer for layer in model.layers if isinstance(layer, layers.FeatureEmbedding))
    return {name: np.asarray(value) for name, value in embedding(ctr.data.encode(ROWS, schema)).items()}


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)


def custom(schema, build):
    inputs = schema.inputs()
    hidden = build(inputs, layers.FeatureEmbedding(schema, 4)(inputs))
    return randomized(keras.Model(inputs, keras.layers.Dense(1, activation="sigmoid")(hidden)))


@pytest.fixture(scope="module")
def afm(schema):
    return randomized(ctr.models.AFM(schema, embedding_dim=4, dropout=0.5))


def test_afm_shares_add_up_to_the_logit_also_after_reloading(afm, schema, tmp_path):
    lines = ctr.explain(afm, ROWS)
    np.testing.assert_allclose(lines.groupby("row")["contribution"].sum(), logits(afm, schema), atol=1e-4)
    assert lines[lines["row"] == 0]["kind"].tolist() == ["pair"] * 21 + ["linear"] * 7 + ["bias"]
    linear = lines[(lines["row"] == 0) & (lines["kind"] == "linear")].set_index("column")["value"]
    assert linear[["user", "price $_$", "tags", "seen"]].tolist() == ["ann", 1.5, "x|y", "b|c|$\\new$"]
    afm.save(tmp_path / "afm.keras")
    pd.testing.assert_frame_equal(ctr.explain(keras.models.load_model(tmp_path / "afm.keras"), ROWS), lines)


def test_each_named_pair_has_the_weight_and_share_of_the_equations(schema):
    pooling = layers.AttentionPooling(3)
    model = custom(schema, lambda _, e: pooling(layers.PairwiseInteraction()(layers.StackFields(FIELDS)(e))))
    vectors, pairs = embeddings(model, schema), list(itertools.combinations(FIELDS, 2))
    products = np.stack([vectors[first][2] * vectors[second][2] for first, second in pairs])
    kernel, bias, projection = pooling.get_weights()
    weights = softmax((np.maximum(products @ kernel + bias, 0) @ projection)[:, 0])
    lines = ctr.explain(model, ROWS)
    found = lines[lines["row"] == 2].set_index(["column", "other_column"]).loc[pairs]
    np.testing.assert_allclose(found["weight"], weights, atol=1e-5)
    shares = weights * (products @ model.layers[-1].get_weights()[0])[:, 0]
    np.testing.assert_allclose(found["contribution"], shares, atol=1e-5)
    np.testing.assert_allclose(lines.groupby("row")["contribution"].sum(), logits(model, schema), atol=1e-4)


def test_no_share_is_claimed_behind_a_tower(schema):
    def build(_, embedded):
        fields = layers.MultiHeadSelfAttention(1, 4)(layers.StackFields(FIELDS)(embedded))
        block = keras.Sequential([layers.PairwiseInteraction(), layers.AttentionPooling(3)])
        return keras.layers.Dense(3, activation="relu")(block(fields))

    lines = ctr.explain(custom(schema, build), ROWS)
    assert "contribution" not in lines
    assert set(lines[lines["kind"] == "pair"]["other_column"]) == {"item", "price $_$"}


def test_fields_whose_order_was_changed_get_numbers_and_not_wrong_names(schema):
    model = custom(
        schema, lambda _, e: layers.AttentionPooling(3)(keras.ops.flip(layers.StackFields(FIELDS)(e), 1))
    )
    assert set(ctr.explain(model, ROWS)["column"]) == {"#0", "#1", "#2"}


class Strongest(keras.Layer):
    """An attention layer of a user's own, whose result is no weighted sum."""

    attends_over = "vectors"

    def call(self, vectors, return_attention_scores=False):
        result, scores = keras.ops.max(vectors, axis=1), keras.ops.softmax(vectors[:, :, 0])
        return (result, scores) if return_attention_scores else result


class Neighbours(keras.Layer):
    def call(self, inputs):
        return inputs[:, :-1] * inputs[:, 1:]

    def name_positions(self, fields):
        return list(itertools.pairwise(fields))


def test_new_layers_say_what_they_mean(schema):
    model = custom(schema, lambda _, e: Strongest()(Neighbours()(layers.StackFields(FIELDS)(e))))
    lines, vectors = ctr.explain(model, ROWS[:1]), embeddings(model, schema)
    pairs = list(itertools.pairwise(FIELDS))
    expected = softmax(np.array([vectors[first][0, 0] * vectors[second][0, 0] for first, second in pairs]))
    np.testing.assert_allclose(
        lines.set_index(["column", "other_column"])["weight"][pairs], expected, atol=1e-6
    )
    assert "contribution" not in lines


def test_an_afm_of_one_field_has_only_linear_shares():
    schema = ctr.Schema({"user": ctr.Categorical()}).adapt(ROWS)
    model = randomized(ctr.models.AFM(schema))
    shares = ctr.explain(model, ROWS).groupby("row")["contribution"].sum()
    np.testing.assert_allclose(shares, logits(model, schema), atol=1e-4)


def test_autoint_says_which_field_attends_to_which(schema):
    model = randomized(ctr.models.AutoInt(schema, embedding_dim=4, num_layers=2, head_dim=3))
    lines = ctr.explain(model, ROWS)
    assert len(lines) == 3 * 2 * 2 * 7 * 7
    np.testing.assert_allclose(
        lines.groupby(["row", "layer", "head", "column"])["weight"].sum(), 1, atol=1e-5
    )
    fields = keras.Model(model.input, model.get_layer("fields").output)(ctr.data.encode(ROWS, schema))
    _, scores = model.get_layer("self_attention_0")(fields, return_attention_scores=True)
    indexed = lines.set_index(["row", "layer", "head", "column", "other_column"])["weight"]
    assert indexed[2, "self_attention_0", 1, "user", "kind"] == pytest.approx(float(scores[2, 1, 0, 2]))

    ax = plot_fields(
        lines[(lines["row"] == 2) & (lines["layer"] == "self_attention_0") & (lines["head"] == 1)]
    )
    names = [label.get_text() for label in ax.get_yticklabels()]
    cell = ax.images[0].get_array()[names.index("user"), names.index("kind")]
    assert cell == pytest.approx(float(scores[2, 1, 0, 2]))


@pytest.mark.parametrize("name", ["DIN", "DIEN"])
def test_past_items_keep_their_raw_names_and_their_own_weights(schema, name):
    model = randomized(getattr(ctr.models, name)(schema, embedding_dim=2, hidden_units=(3,)))
    lines = ctr.explain(model, ROWS).sort_values(["row", "events_ago"])
    assert lines[["row", "events_ago", "value", "other_value"]].to_numpy().tolist() == [
        [0, 1, "$\\new$", "a"],
        [0, 2, "c", "a"],
        [0, 3, "b", "a"],
        [2, 1, "b", "c"],
    ]
    attention = model.get_layer("target_attention_0")
    query, value = keras.Model(model.input, attention.input[:2])(encoded := ctr.data.encode(ROWS, schema))
    _, scores = attention(query, value, value_mask=schema.mask(encoded, "seen"), return_attention_scores=True)
    np.testing.assert_allclose(lines["weight"], np.asarray(scores)[[0, 0, 0, 2], [2, 1, 0, 0]], atol=1e-6)
    assert ctr.explain(model, ROWS[1:2]).empty

    means = ctr.explain(model, ROWS, average=True).set_index("events_ago")["weight"].sort_index()
    np.testing.assert_allclose(means, lines.groupby("events_ago")["weight"].mean(), atol=1e-6)
    ax = plot_history(lines)
    ax.figure.canvas.draw()  # Read as mathematics, the first label would raise here.
    assert [label.get_text() for label in ax.get_yticklabels()] == ["$\\new$", "c", "b"]


def test_self_attention_over_a_parallel_history_leaves_padding_out(schema):
    def build(inputs, embedded):
        mask = schema.mask(inputs, "seen")
        events = layers.MultiHeadSelfAttention(1, 2)(embedded["seen_kinds"], mask=mask)
        return layers.AttentionPooling(2)(events, mask=mask)

    lines = ctr.explain(custom(schema, build), ROWS)
    assert set(lines["value"]) == {"B", "C", "N"}
    events = lines[lines["kind"] == "event"]
    np.testing.assert_allclose(events.groupby(["row", "events_ago"])["weight"].sum(), [1] * 4, atol=1e-5)


def test_averages_over_many_chunks_equal_the_means_of_the_lines(afm):
    rows = ROWS.iloc[np.arange(700) % 3 * (np.arange(700) > 400)]
    lines, means = ctr.explain(afm, rows), ctr.explain(afm, rows, average=True)
    keys = ["kind", "column", "other_column"]
    expected = lines.groupby(keys, dropna=False)
    expected = (
        expected[["weight", "contribution"]].mean().assign(importance=expected["contribution"].std(ddof=0))
    )
    figures = ["weight", "contribution", "importance"]
    np.testing.assert_allclose(
        means.groupby(keys, dropna=False)[figures].mean(), expected[figures], atol=1e-5
    )
    assert lines["row"].nunique() == 700


def test_refusals_name_the_way_out(afm, schema, monkeypatch):
    with pytest.raises(ValueError, match="no attention to explain"):
        ctr.explain(ctr.models.FM(schema), ROWS)
    lines = ctr.explain(afm, ROWS)
    with pytest.raises(ValueError, match="Use plot_fields"):
        plot_history(lines)
    with pytest.raises(ValueError, match="values='importance'"):
        plot_fields(lines, values="importance")
    monkeypatch.setattr(explanation, "MAX_LINES", 10)
    with pytest.raises(ValueError, match="average=True"):
        ctr.explain(afm, ROWS)


def test_long_names_that_differ_in_the_middle_keep_distinct_labels():
    names = [f"the number of visits from region {region} in the last thirty days" for region in "AB"]
    lines = pd.DataFrame({"kind": "pair", "column": names[:1], "other_column": names[1:], "weight": 1.0})
    labels = sorted(label.get_text() for label in plot_fields(lines).get_xticklabels())
    assert ["region A" in labels[0], "region B" in labels[1]] == [True, True]


def test_the_pair_map_is_symmetric_and_its_labels_stay_text(afm):
    ax = plot_fields(ctr.explain(afm, ROWS), values="contribution")
    ax.figure.canvas.draw()
    cells = ax.images[0].get_array().filled(0)
    np.testing.assert_array_equal(cells, cells.T)
    assert "price $_$" in [label.get_text() for label in ax.get_xticklabels()]


def test_calibration_draws_observed_over_predicted():
    ax = plot_calibration([0, 0, 0, 1], [0.1, 0.3, 0.6, 0.8], bins=2)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[0.2, 0], [0.7, 0.5]])


def fitted(build, schema, rows, rate, epochs):
    keras.utils.set_random_seed(0)
    model = build(schema, embedding_dim=8)
    model.compile(ctr.optimizers.LazyAdam(rate), "binary_crossentropy")
    data = ctr.data.make_dataset(rows, schema, label="clicked", batch_size=128, shuffle=True, seed=0)
    model.fit(data, epochs=epochs, shuffle=False, verbose=0)
    return model


def test_afm_ranks_a_planted_pair_first():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({name: random.integers(6, size=6000) for name in "abcde"})
    rows["clicked"] = random.logistic(size=6000) < np.where((rows["b"] + rows["d"]) % 2, 2.5, -2.5)
    schema = ctr.Schema(dict.fromkeys("abcde", ctr.Categorical())).adapt(rows)
    model = fitted(ctr.models.AFM, schema, rows[:5500], 0.02, 5)
    means = ctr.explain(model, rows[5500:], average=True)
    assert means.loc[0, ["column", "other_column"]].tolist() == ["b", "d"]
    assert means.loc[means["weight"].idxmax(), ["column", "other_column"]].tolist() == ["b", "d"]
    firsts = ctr.explain(model, rows[5500:]).groupby("row").head(1)
    assert (firsts["column"] + firsts["other_column"] == "bd").mean() > 0.95


def test_din_ranks_the_one_relevant_past_item_first():
    # A history has an item from each of five topics. The one in the candidate's topic decides the click.
    random, count = np.random.default_rng(0), 8000
    topics = random.permuted(np.tile(np.arange(5), (count, 1)), axis=1)
    seen = topics * 4 + random.integers(4, size=(count, 5))
    item = random.integers(20, size=count)
    relevant = seen[topics == item[:, None] // 4]
    rows = pd.DataFrame({"item": item, "seen": list(seen), "clicked": relevant % 2})
    schema = ctr.Schema({"item": ctr.Categorical(), "seen": ctr.History(of="item", max_length=5)}).adapt(rows)
    model = fitted(lambda *a, **k: ctr.models.DIN(*a, hidden_units=(16,), **k), schema, rows[:7500], 0.01, 6)
    firsts = ctr.explain(model, rows[7500:]).groupby("row").head(1)
    assert (firsts["value"].astype(int).to_numpy() == relevant[7500:]).mean() > 0.9
