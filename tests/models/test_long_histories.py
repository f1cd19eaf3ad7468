"""BST and SIM against their equations."""

import equations
import keras
import numpy as np
import pytest
from encoded_arrays import assert_close, make_batch, make_schema, randomize, to_numpy

from benchmarks.papers import paper_form

SCHEMA = make_schema(max_length=7)
INPUTS, _ = make_batch(SCHEMA, longest=7)
SETTINGS = {"embedding_dim": 2, "hidden_units": (), "task": "regression", "recent_events": 4}


def read(model, row):
    """The fields, the candidate, and every event of the whole history."""
    embedded = {name: to_numpy(x)[row] for name, x in model.get_layer("embedding").embed(INPUTS).items()}
    events = np.concatenate([embedded["items"], embedded["categories"]], axis=1)[:row]  # Row n has n events.
    query = np.concatenate([embedded["item"], embedded["category"]])
    return [embedded[field] for field in SCHEMA.fields], query, events


def with_recency(events, scales, shifts):
    steps = np.ceil(np.log2(1 + np.arange(len(events))[::-1])).astype(int)
    return events * scales[steps] + shifts[steps]


def dense(x, layer):
    return x @ layer.get_weights()[0] + layer.get_weights()[1]


def normed(x, layer):
    gain, shift = layer.get_weights()
    return gain * (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + layer.epsilon) + shift


def test_bst_matches_the_equations():
    model = randomize(paper_form("BST", SCHEMA, **SETTINGS))
    block = {layer.name.removeprefix("transformer_0_0_"): layer for layer in model.layers}
    wq, bq, wk, bk, wv, bv, wo, bo = block["attention"].get_weights()
    for row, score in enumerate(model(INPUTS)):
        fields, query, events = read(model, row)
        events = with_recency(events[-4:], *block["recency_0"].get_weights())
        tokens, attended = normed(np.vstack([query, events]), block["input_norm_0"]), bo
        for head in range(2):
            q, k, v = (tokens @ w[:, head] + b[head] for w, b in ((wq, bq), (wk, bk), (wv, bv)))
            attended = attended + np.array([equations.softmax(s) for s in q @ k.T / 2**0.5]) @ v @ wo[head]
        tokens = normed(tokens + attended, block["norm_0"])
        hidden = dense(tokens, block["dense_0"])
        tokens = normed(tokens + dense(np.maximum(hidden, 0.2 * hidden), block["dense_1"]), block["norm_1"])
        assert_close(score, dense(np.concatenate([*fields, tokens[0], tokens.mean(0)]), block["tower_logit"]))


@pytest.mark.parametrize(("by", "history"), [("", "categories"), ("item", "items")])
def test_sim_matches_the_equations(by, history):
    keras.utils.set_random_seed(0)
    model = randomize(
        paper_form("SIM", SCHEMA, search_by=by, searched_events=2, attention_units=(), **SETTINGS)
    )
    wanted, seen = (INPUTS[SCHEMA.input_name(name)] for name in (by or "category", history))
    matches = (seen == wanted[:, None]) & (seen > 1)
    assert matches.any()
    for row, score in enumerate(model(INPUTS)):
        features, query, events = read(model, row)
        for branch, kept in (("recent", events[-4:]), ("searched", events[matches[row, :row]][-2:])):
            keys = with_recency(kept, *model.get_layer(f"{branch}_recency_0").get_weights())
            weights = [model.get_layer(f"{branch}_attention_0").mlp()[0].get_weights()]
            features.append(np.array([equations.attention_mlp(query, k, weights, []) for k in keys]) @ keys)
        assert_close(score, dense(np.concatenate(features), model.get_layer("tower_logit")))
