"""The deep interest evolution network."""

import math
from collections.abc import Sequence

import keras
import numpy as np

from keras_ctr import layers
from keras_ctr.features import Schema
from keras_ctr.models import _histories, _parts
from keras_ctr.models.regularisation import regularised_where_it_applies

_START = 0.1  # the deviation of what the GRUs first read
_EVOLVERS = {"augru": layers.AUGRU, "agru": layers.AGRU, "aigru": layers.AIGRU}


@regularised_where_it_applies
def DIEN(
    schema: Schema,
    *,
    embedding_dim: int = 16,
    task: str = "binary",
    hidden_units: Sequence[int] = (200, 80),
    activation: str = "dice",
    batch_norm: bool = True,
    cell: str = "augru",
    auxiliary_loss_weight: float = 0.1,
    use_mean_history: bool = True,
    history_scale: float = 10.0,
    use_recency: bool = True,
    use_repeats: bool = True,
    recent_events: int = 50,
    dropout: float = 0.1,
    embedding_l2: float = 0.0,
    minibatch_l2: float = 200.0,
) -> keras.Model:
    """The deep interest evolution network (Zhou et al., AAAI 2019, https://arxiv.org/abs/1809.03672).

        h_t = GRU(k_1 .. k_t)       the interests, which an auxiliary loss trains to predict the next event
        a   = softmax_t(h_t W q)    their relevance to the candidate q
        y   = MLP(concat(e_i, AUGRU(h, a)))

    The GRUs start out passing events through, and `W` as a multiple of the identity, so that attention first
    falls on the events that are like the candidate. The schema needs a history. Parallel histories are joined
    into one vector an event. The model gives `(batch, 1)`. `keras_ctr.models` describes the arguments that
    the models share.

    Args:
        cell: The second GRU: "augru", "agru" or "aigru".
        auxiliary_loss_weight: The factor on the auxiliary loss; see `layers.InterestExtractor`.
        use_mean_history: Also give the tower the mean event and its product with the candidate, and
            batch-normalise the tower's input, after the authors' code. The paper has neither.
        history_scale: Multiplies the events, and the candidate that attends to them. The penalty keeps
            embeddings so small that gates and attention would hardly vary.
        use_recency: Tell each event how far back it lies; see `layers.Recency`.

    Examples:
        >>> from keras_ctr import Categorical, History
        >>> DIEN(Schema({"item": Categorical(hash_bins=9), "seen": History(of="item")})).output_shape
        (None, 1)
    """
    if cell not in _EVOLVERS:
        raise ValueError(f"`cell` must be one of {list(_EVOLVERS)}, but got {cell!r}.")
    if not 0 < history_scale < math.inf:
        raise ValueError(f"`history_scale` must be a number above 0, but got {history_scale!r}.")
    start = keras.initializers.RandomNormal(stddev=_START / history_scale)
    read = _histories.Reader(schema, embedding_dim, embedding_l2, minibatch_l2, recent_events, start)
    features = read.fields(use_repeats)
    for index, (candidate, events, mask) in enumerate(read.sequences("DIEN")):
        if use_recency:
            events = layers.Recency(name=f"recency_{index}")(events, mask=mask)
        query, events = (x if history_scale == 1 else x * float(history_scale) for x in (candidate, events))
        extractor = layers.InterestExtractor(
            auxiliary_loss_weight=auxiliary_loss_weight, name=f"interest_extractor_{index}"
        )
        attention = layers.TargetAttention(
            score="bilinear", use_softmax=True, name=f"target_attention_{index}"
        )
        evolver = _EVOLVERS[cell](events.shape[-1], name=f"interest_evolver_{index}")
        interests = extractor(events, mask=mask)  # (B, T, D)
        _, scores = attention(query, interests, value_mask=mask, return_attention_scores=True)  # (B, T)
        features.append(evolver(interests, scores, sequences_mask=mask))
        # From random weights, two GRUs and a bilinear score take many epochs to let anything through.
        extractor.cell.start_transparent()
        evolver.cell.start_transparent()
        attention.kernel.assign(np.eye(events.shape[-1]) / _START)
        if use_mean_history:
            mean = layers.MeanPooling()(events, mask=mask)
            features += [mean, keras.layers.Multiply()([candidate, mean])]
    hidden = _parts.normalised(features, schema) if use_mean_history else _parts.join(features)
    logit = _parts.tower(hidden, hidden_units, activation, batch_norm, dropout)
    return _parts.finish(read.inputs, [logit], task, "dien")
