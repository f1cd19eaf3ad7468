"""DRN's dueling Q-network."""

from collections.abc import Sequence

import keras

from keras_ctr import _compat
from keras_ctr.features import Schema
from keras_ctr.features.roles import split_state_and_candidates
from keras_ctr.layers.graph import task_of
from keras_ctr.models import _parts


def DRN(
    schema: Schema,
    *,
    candidate_columns: Sequence[str],
    embedding_dim: int = 16,
    hidden_units: Sequence[int] = (64, 32),
    activation: str = "relu",
    batch_norm: bool = False,
    dropout: float = 0.0,
    embedding_l2: float = 0.0,
    minibatch_l2: float = 0.0,
    click_model: keras.Model | None = None,
) -> keras.Model:
    """The value of showing a candidate (Zheng et al., WWW 2018, https://doi.org/10.1145/3178876.3185994).

        Q(s, a) = V(s) + A(s, a)
        V = MLP(s_1, ..., s_m)
        A = MLP(s_1, ..., s_m, a_1, ..., a_n, every s_i . a_j)

    `agents.DRNAgent` trains it and recommends with it. The two inputs of the layer `q_value` are V and A. The
    mean advantage is not subtracted, as it is in dueling networks for a fixed set of actions, because a
    candidate's value would then depend on the others in its batch.
    The model gives `(batch, 1)`. `keras_ctr.models` describes the arguments that the models share.

    Args:
        schema: An adapted schema. Hash the ids whose new values should be learned.
        candidate_columns: The columns that differ between the candidates of one request, user-candidate
            features among them. The other columns are the state.
        click_model: A trained click model on this schema to start from. A frozen copy's probability joins
            `A`, and both towers start at zero, so the network first ranks exactly as that model does.

    Examples:
        >>> schema = Schema.infer({"user": ["ann", "bo"], "item": ["tea", "jam"]})
        >>> DRN(schema, candidate_columns=["item"]).output_shape
        (None, 1)
    """
    state_columns, candidate_columns = split_state_and_candidates(schema, candidate_columns)
    inputs, embedded = _parts.embed(schema, embedding_dim, embedding_l2, minibatch_l2)
    state = _parts.embed_fields(schema, inputs, embedded, state_columns, "state_fields")  # (B, m, D)
    # The agent and the export read the candidate columns from the layer of this name.
    candidate = _parts.embed_fields(schema, inputs, embedded, candidate_columns, "candidate_fields")
    matches = keras.layers.Dot(axes=2, name="matches")([state, candidate])  # (B, m, n)

    flat = [_parts.flatten(fields) for fields in (state, candidate, matches)]
    terms = [
        _parts.tower(features, hidden_units, activation, batch_norm, dropout, name)
        for name, features in (("value", flat[0]), ("advantage", _parts.join(flat)))
    ]
    if click_model is not None:
        for tower in terms:
            layer = _compat.source_of(tower)[0]
            last = getattr(layer, "layers", [layer])[-1]
            last.kernel.assign(keras.ops.zeros_like(last.kernel))
        terms[1] = keras.layers.Add(dtype="float32")([terms[1], _frozen_copy(click_model, schema)(inputs)])
    return _parts.model_of(inputs, keras.layers.Add(dtype="float32", name="q_value")(terms), "drn")


def _frozen_copy(model: keras.Model, schema: Schema) -> keras.Model:
    if getattr(model, "output_shape", None) != (None, 1) or task_of(model, unclear="regression") != "binary":
        raise ValueError("click_model must be a Keras model that gives one probability a row.")
    if Schema.from_model(model) != schema:
        raise ValueError("click_model was built on another schema. Pass Schema.from_model(click_model).")
    copy = keras.models.clone_model(model)
    copy.set_weights(model.get_weights())
    copy.name, copy.trainable = "click_model", False
    return copy
