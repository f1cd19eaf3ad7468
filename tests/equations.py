"""The papers' equations in NumPy, one row and one step at a time, as the reference for the layers."""

from itertools import combinations

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    exponentials = np.exp(x - np.max(x, initial=-np.inf))
    return exponentials / exponentials.sum()


def pairs(fields):
    return np.array([a * b for a, b in combinations(fields, 2)]).reshape(-1, fields.shape[-1])


def attention_pooling(items, kernel, bias, projection):
    scores = softmax(np.array([projection[:, 0] @ np.maximum(item @ kernel + bias, 0) for item in items]))
    return scores @ items, scores


def dice(signal, alpha, mean, variance):
    gate = sigmoid((signal - mean) / np.sqrt(variance + 1e-8))
    return gate * signal + (1 - gate) * alpha * signal


def target_attention(query, keys, score, use_softmax):
    scores = np.array([score(query, key) for key in keys])
    scores = softmax(scores) if use_softmax else scores
    return scores @ keys, scores


def attention_mlp(query, key, dense, activations):
    hidden = np.concatenate([query, key, query - key, query * key])
    for (kernel, bias), activation in zip(dense, [*activations, lambda x: x], strict=True):
        hidden = activation(hidden @ kernel + bias)
    return hidden[0]


def gru_states(inputs, scores, weights, cell):
    """`cell` is "gru", "aigru", "agru" or "augru". Row 0 of the result is the zero state."""
    gates = "rc" if cell == "agru" else "urc"
    w, u, b = (dict(zip(gates, np.split(weight, len(gates), axis=-1), strict=True)) for weight in weights)
    states = [np.zeros(len(u["r"]))]
    for x, a in zip(inputs, scores, strict=True):
        x, s = a * x if cell == "aigru" else x, states[-1]
        reset = sigmoid(x @ w["r"] + s @ u["r"] + b["r"])
        candidate = np.tanh(x @ w["c"] + reset * (s @ u["c"]) + b["c"])
        if cell == "agru":
            replaced = a
        else:
            replaced = sigmoid(x @ w["u"] + s @ u["u"] + b["u"]) * (a if cell == "augru" else 1)
        states.append((1 - replaced) * s + replaced * candidate)
    return np.array(states)


def auxiliary_loss(histories, negatives, weights):
    terms = []
    for keys, drawn in zip(histories, negatives, strict=True):
        states = gru_states(keys, np.ones(len(keys)), weights, "gru")[1:]
        for state, following, negative in zip(states[:-1], keys[1:], drawn[1:], strict=True):
            against = 0 if np.array_equal(following, negative) else np.log(1 - sigmoid(state @ negative))
            terms.append(-np.log(sigmoid(state @ following)) - against)
    return np.mean(terms)


def self_attention(fields, kernels, heads, scale):
    """`kernels` are Wq, Wk, Wv and optionally Wres."""
    outputs, scores = [], []
    for wq, wk, wv in zip(*(np.split(kernel, heads, axis=1) for kernel in kernels[:3]), strict=True):
        scores.append([softmax(np.array([scale * (m @ wq) @ (k @ wk) for k in fields])) for m in fields])
        outputs.append(np.array(scores[-1]).reshape(len(fields), len(fields)) @ (fields @ wv))
    residual = fields @ kernels[3] if len(kernels) > 3 else 0
    return np.maximum(np.concatenate(outputs, axis=1) + residual, 0), np.array(scores)


def cross(first, latest, kernel, bias):
    return first * (latest @ kernel + bias) + latest


def gate(x, context, hidden_kernel, hidden_bias, kernel, bias):
    return x * 2 * sigmoid(np.maximum(context @ hidden_kernel + hidden_bias, 0) @ kernel + bias)


def fusion(first, second, linear_kernel, bias, kernels):
    heads = zip(np.split(first, len(kernels)), kernels, np.split(second, len(kernels)), strict=True)
    return bias + np.concatenate([first, second]) @ linear_kernel + sum(a @ w @ b for a, w, b in heads)


def layer_norm(x, gain, shift):
    return gain * (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) + shift


def mask_block(x, v, wide_kernel, wide_bias, mask_kernel, mask_bias, kernel, gain, shift):
    mask = np.maximum(x @ wide_kernel + wide_bias, 0) @ mask_kernel + mask_bias
    return np.maximum(layer_norm((mask * v) @ kernel, gain, shift), 0)


def ensemble_members(layer, x, offset):
    """The logit of each of TabM's members."""
    logits = []
    for m in range(layer.members):
        hidden = x
        for weights in zip(layer.input_scales, layer.kernels, layer.output_scales, layer.biases, strict=True):
            before, kernel, after, bias = (each.numpy() for each in weights)
            hidden = np.maximum((hidden * before[:, m]) @ kernel * after[m] + bias[m], 0)
        logits.append(hidden @ layer.heads.numpy()[m, :, 0] + layer.bias.numpy()[0] + offset)
    return layer.center.numpy() + layer.spread.numpy() * np.array(logits)
