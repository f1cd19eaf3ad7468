"""The deep interest network."""

from collections.abc import Sequence

import keras

from keras_ctr import layers
from keras_ctr.features import Schema
from keras_ctr.models import _histories, _parts
from keras_ctr.models.regularisation import regularised_where_it_applies


@regularised_where_it_applies
def DIN(
    schema: Schema,
    *,
    embedding_dim: int = 16,
    task: str = "binary",
    hidden_units: Sequence[int] = (200, 80),
    activation: str = "dice",
    batch_norm: bool = True,
    attention_units: Sequence[int] = (80, 40),
    use_softmax: bool = True,
    use_product: bool = True,
    use_recency: bool = True,
    use_repeats: bool = True,
    recent_events: int = 50,
    dropout: float = 0.1,
    embedding_l2: float = 0.0,
    minibatch_l2: float = 200.0,
) -> keras.Model:
    """The deep interest network (Zhou et al., KDD 2018, https://arxiv.org/abs/1706.06978).

        y = MLP(concat(e_i, sum_t a(q, k_t) k_t))        for the candidate q and the past events k_t

    The schema needs a history. Parallel histories are joined into one vector an event.
    The model gives `(batch, 1)`. `keras_ctr.models` describes the arguments that the models share.

    Args:
        activation: For the tower and the attention: "dice", "prelu" or a Keras activation's name.
        attention_units: The hidden widths of the attention MLP.
        use_softmax: Normalise the attention weights, as the authors' code does and their paper does not.
        use_product: Also give the tower the pooled events' product with the candidate, and batch-normalise
            the tower's input.
        use_recency: Tell each event how far back it lies; see `layers.Recency`.

    Examples:
        >>> from keras_ctr import Categorical, History
        >>> DIN(Schema({"item": Categorical(hash_bins=9), "seen": History(of="item")})).output_shape
        (None, 1)
    """
    read = _histories.Reader(schema, embedding_dim, embedding_l2, minibatch_l2, recent_events)
    features = read.fields(use_repeats)
    for index, (candidate, events, mask) in enumerate(read.sequences("DIN")):
        if use_recency:
            events = layers.Recency(name=f"recency_{index}")(events, mask=mask)
        attention = layers.TargetAttention(
            attention_units, activation=activation, use_softmax=use_softmax, name=f"target_attention_{index}"
        )
        features.append(interest := attention(candidate, events, value_mask=mask))
        if use_product:
            features.append(keras.layers.Multiply()([candidate, interest]))
    hidden = _parts.normalised(features, schema) if use_product else _parts.join(features)
    logit = _parts.tower(hidden, hidden_units, activation, batch_norm, dropout)
    return _parts.finish(read.inputs, [logit], task, "din")
