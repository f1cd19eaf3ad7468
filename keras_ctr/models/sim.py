"""The search-based interest model."""

from collections.abc import Sequence

import keras

from keras_ctr import layers
from keras_ctr.features import Schema
from keras_ctr.models import _histories, _parts
from keras_ctr.models.regularisation import regularised_where_it_applies


@regularised_where_it_applies
def SIM(
    schema: Schema,
    *,
    embedding_dim: int = 16,
    task: str = "binary",
    hidden_units: Sequence[int] = (200, 80),
    activation: str = "dice",
    batch_norm: bool = True,
    attention_units: Sequence[int] = (80, 40),
    search_by: str = "",
    searched_events: int = 50,
    recent_events: int = 20,
    use_repeats: bool = True,
    dropout: float = 0.1,
    embedding_l2: float = 0.0,
    minibatch_l2: float = 200.0,
) -> keras.Model:
    """The search-based interest model (Pi et al., CIKM 2020, https://arxiv.org/abs/2006.05639).

        y = MLP(concat(e_i, attend(q, the latest events), attend(q, the latest in q's category)))

    It suits histories of thousands, since only those two short lists are embedded. This is the paper's hard
    search. Both lists go through DIN's attention, where the paper has DIEN and several heads.
    The model gives `(batch, 1)`. `keras_ctr.models` describes the arguments that the models share.

    Args:
        attention_units: The hidden widths of each attention MLP.
        search_by: The column that an event must share with the candidate. By default, the sequence's
            categorical column with the fewest values.
        searched_events: The most events that the search keeps.

    Examples:
        >>> from keras_ctr import Categorical, History
        >>> SIM(Schema({"item": Categorical(hash_bins=9), "seen": History("item", 2000)})).output_shape
        (None, 1)
    """
    read = _histories.Reader(schema, embedding_dim, embedding_l2, minibatch_l2, recent_events)
    features = read.fields(use_repeats)
    branches = {"recent": read.sequences("SIM"), "searched": read.search(searched_events, search_by)}
    for branch, sequences in branches.items():
        for index, (candidate, events, mask) in enumerate(sequences):
            name = f"{branch}_attention_{index}"
            attention = layers.TargetAttention(attention_units, activation=activation, name=name)
            events = layers.Recency(name=f"{branch}_recency_{index}")(events, mask=mask)
            features.append(attention(candidate, events, value_mask=mask))
    logit = _parts.tower(_parts.join(features), hidden_units, activation, batch_norm, dropout)
    return _parts.finish(read.inputs, [logit], task, "sim")
