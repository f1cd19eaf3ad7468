"""DRN's dueling Q-network (Zheng et al., WWW 2018)."""

from collections.abc import Sequence

import keras

from keras_ctr.features import Schema
from keras_ctr.features.roles import split_state_and_candidates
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
) -> keras.Model:
    """The value of showing a candidate, now and later. `agents.DRNAgent` trains it and recommends with it.

        Q(s, a) = V(s) + A(s, a)
        V = MLP(s_1, ..., s_m)
        A = MLP(s_1, ..., s_m, a_1, ..., a_n, every s_i . a_j)

    The mean advantage is not subtracted, as it is in dueling networks for a fixed set of actions, because a
    candidate's value would then depend on the others in its batch.

    Args:
        schema: An adapted schema. Histories are mean-pooled. Hash the ids whose new values should be learned.
        candidate_columns: The columns that differ between the candidates of one request, user-candidate
            features among them. The other columns are the state.
        embedding_dim: The length of each embedding.
        hidden_units: The widths of each of the two towers.
        activation: "dice", "prelu" or the name of a Keras activation.
        batch_norm: Normalise each layer of the towers.
        dropout: The share of each tower layer's outputs dropped in training.
        embedding_l2: L2 on whole tables; see `layers.FeatureEmbedding`.
        minibatch_l2: The mini-batch-aware penalty, which keeps updates sparse; see there too.

    Returns:
        An uncompiled functional model with one float32 output, `q_value`, of shape `(batch, 1)`. Its layers
        `value` and `advantage` give the two terms.
    """
    state_columns, candidate_columns = split_state_and_candidates(schema, candidate_columns)
    inputs, embedded = _parts.embed(schema, embedding_dim, embedding_l2, minibatch_l2)
    state = _parts.embed_fields(schema, inputs, embedded, state_columns, "state_fields")  # (B, m, D)
    # The agent and the export read the candidate columns from the layer of this name.
    candidate = _parts.embed_fields(
        schema, inputs, embedded, candidate_columns, "candidate_fields"
    )  # (B, n, D)
    matches = keras.layers.Dot(axes=2, name="matches")([state, candidate])  # (B, m, n)

    flat = [_parts.flatten(fields) for fields in (state, candidate, matches)]
    terms = [
        _parts.tower(features, hidden_units, activation, batch_norm, dropout, name)
        for name, features in (("value", flat[0]), ("advantage", _parts.join(flat)))
    ]
    return keras.Model(inputs, keras.layers.Add(dtype="float32", name="q_value")(terms), name="drn")
