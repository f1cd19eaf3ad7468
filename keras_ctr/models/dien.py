"""The deep interest evolution network."""

import math
from collections.abc import Sequence

import keras

from keras_ctr import layers
from keras_ctr.features import Schema
from keras_ctr.layers.join_histories import JoinHistories
from keras_ctr.models import _parts

_EVOLVERS = {"augru": layers.AUGRU, "agru": layers.AGRU, "aigru": layers.AIGRU}


def DIEN(
    schema: Schema,
    *,
    embedding_dim: int = 16,
    task: str = "binary",
    hidden_units: Sequence[int] = (200, 80),
    activation: str = "dice",
    batch_norm: bool = False,
    cell: str = "augru",
    auxiliary_loss_weight: float = 1.0,
    use_mean_history: bool = False,
    history_scale: float = 1.0,
    dropout: float = 0.0,
    embedding_l2: float = 0.0,
    minibatch_l2: float = 0.0,
) -> keras.Model:
    """The deep interest evolution network (Zhou et al., AAAI 2019).

    A GRU turns each sequence into interests, trained by an auxiliary loss to predict the next event. A second
    GRU, steered by each interest's relevance to the candidate, evolves them into the tower's input.

    Args:
        schema: An adapted schema. It needs at least one history.
        embedding_dim: The length of each embedding.
        task: "binary" gives a click probability, "regression" any number.
        hidden_units: The widths of the tower.
        activation: "dice", "prelu" or the name of a Keras activation.
        batch_norm: Normalise each layer of the tower.
        cell: The second GRU: "augru", "agru" or "aigru".
        auxiliary_loss_weight: The factor on the auxiliary loss; see `layers.InterestExtractor`.
        use_mean_history: Also give the tower the mean event and its product with the candidate, and
            batch-normalise the tower's input, after the authors' code. The paper has neither.
        history_scale: Multiplies the events, and the candidate that attends to them. A strong penalty keeps
            embeddings so small that gates and attention hardly vary; try 10 then.
        dropout: The share of each tower layer's outputs dropped in training.
        embedding_l2: L2 on whole tables; see `layers.FeatureEmbedding`.
        minibatch_l2: The mini-batch-aware penalty, which keeps updates sparse; see there too.

    Returns:
        An uncompiled functional model with one float32 output of shape `(batch, 1)`.
    """
    inputs, embedded = _parts.embed(schema, embedding_dim, embedding_l2, minibatch_l2)
    if cell not in _EVOLVERS:
        raise ValueError(f"`cell` must be one of {list(_EVOLVERS)}, but got {cell!r}.")
    if not 0 < history_scale < math.inf:
        raise ValueError(f"`history_scale` must be a number above 0, but got {history_scale!r}.")
    features = [embedded[field] for field in schema.fields]
    sequences = _parts.sequences_of(schema, inputs, embedded, "DIEN", float(history_scale))
    for index, (candidate, events, mask) in enumerate(sequences):
        extractor = layers.InterestExtractor(
            auxiliary_loss_weight=auxiliary_loss_weight, name=f"interest_extractor_{index}"
        )
        attention = layers.TargetAttention(
            score="bilinear", use_softmax=True, name=f"target_attention_{index}"
        )
        evolver = _EVOLVERS[cell](events.shape[-1], name=f"interest_evolver_{index}")
        interests = JoinHistories()([extractor(events, mask=mask)])  # (B, T, D)
        query = candidate if history_scale == 1 else candidate * history_scale
        _, scores = attention(query, interests, value_mask=mask, return_attention_scores=True)  # (B, T)
        features.append(evolver(interests, scores, sequences_mask=mask))
        if use_mean_history:
            mean = layers.MeanPooling()(events, mask=mask)
            features += [mean, keras.layers.Multiply()([candidate, mean])]
    hidden = _parts.join(features)
    if use_mean_history:  # Products of small embeddings are tiny, so the usual epsilon would drown them.
        hidden = keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-8, name="input_norm")(hidden)
    logit = _parts.tower(hidden, hidden_units, activation, batch_norm, dropout)
    return _parts.finish(inputs, [logit], task, "dien")
