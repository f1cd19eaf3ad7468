"""Joins trained models into one, with weights that are fitted on the validation rows."""

from collections.abc import Mapping

import keras
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from keras_ctr.evaluation.outcomes import Outcomes
from keras_ctr.features import Schema
from keras_ctr.layers import Blend

# The weights are drawn to shares that add up to 1, with this many nats. That decides only where rows are few,
# and there a linear model steadies the others. It gets a share of its own, and they split the rest.
_PRIOR, LINEAR = 10.0, "linear"
_LEAST_WEIGHT, _LINEAR_SHARE = 0.05, 0.3


def blend_weights(outcomes: Mapping[str, Outcomes], task: str, kept: str) -> dict[str, float]:
    """The positive weights on the models' logits with the least loss. Only `kept` stays if it adds little."""
    first = next(iter(outcomes.values()))
    labels, rows = first.labels.astype(np.float64), np.ones(len(first.labels))
    rows = rows if first.weights is None else first.weights / first.weights.mean()
    logits = np.array([each.scores for each in outcomes.values()], np.float64)
    logits = logit(logits.clip(1e-7, 1 - 1e-7)) if task == "binary" else logits
    variance = np.mean((logits - labels) ** 2, axis=1).min() + 1e-12
    of_others = (1 - _LINEAR_SHARE) / max(len(outcomes) - 1, 1)
    shares = np.array([_LINEAR_SHARE if name == LINEAR else of_others for name in outcomes])
    shares /= shares.sum()

    def loss_and_slope(log_weights: np.ndarray) -> tuple[float, np.ndarray]:
        weights = np.exp(log_weights)
        z = weights @ logits
        if task == "binary":
            losses, slopes = np.logaddexp(0, z) - labels * z, expit(z) - labels
        else:
            losses, slopes = (z - labels) ** 2 / 2 / variance, (z - labels) / variance
        prior = _PRIOR * np.sum(weights - shares * log_weights)
        return rows @ losses + prior, weights * (logits @ (rows * slopes) + _PRIOR) - _PRIOR * shares

    start = np.log(shares)
    weights = dict(zip(outcomes, np.exp(minimize(loss_and_slope, start, jac=True).x).tolist(), strict=True))
    if slight := [name for name in weights if name != kept and weights[name] < _LEAST_WEIGHT]:
        return blend_weights({name: outcomes[name] for name in outcomes if name not in slight}, task, kept)
    return weights


def blend(
    models: Mapping[str, keras.Model], weights: Mapping[str, float], name: str, main: str = ""
) -> keras.Model:
    """One flat functional model, so that `rank` and `explain` see every layer as they do in a single one.

    Each layer is named after its member, but those of `main` keep the names that programs know them by.
    """
    inputs = max((Schema.from_model(models[member]) for member in weights), key=len).inputs()
    logits = []
    for member in weights:
        model = models[member]

        def renamed(layer: keras.Layer, member: str = member) -> keras.Layer:
            prefix = "" if member == main and layer.name != "logit" else f"{member}_"
            return type(layer).from_config({**layer.get_config(), "name": prefix + layer.name})

        copy = keras.models.clone_model(model, {key: inputs[key] for key in model.input}, renamed)
        copy.set_weights(model.get_weights())
        logits.append((last := copy.layers[-1]).input)
    total = Blend(list(weights), list(weights.values()), dtype="float32", name="logit")(logits)
    output = keras.layers.Activation(last.activation, dtype="float32", name=model.layers[-1].name)(total)
    return keras.Model(inputs, output, name=name)
