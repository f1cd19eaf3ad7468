"""The two-tower model."""

from collections.abc import Sequence

import keras

from keras_ctr import layers
from keras_ctr.features import Schema
from keras_ctr.features.roles import check_two_sided, split_state_and_candidates
from keras_ctr.layers.common import non_negative
from keras_ctr.models import _histories


def TwoTower(
    schema: Schema,
    *,
    candidate_columns: Sequence[str],
    embedding_dim: int = 16,
    hidden_units: Sequence[int] = (),
    dropout: float = 0.0,
    temperature: float = 0.0,
    use_recency: bool = False,
    recent_events: int = 0,
) -> keras.Model:
    """A retriever that scores a row as the dot product of a user vector and an item vector.

    Each tower joins its columns' embeddings, with histories mean-pooled, and projects them to
    `embedding_dim`. No item vector depends on a user, so all of them can be indexed ahead of time.

    Args:
        schema: An adapted schema, the same as the ranker's.
        candidate_columns: The item's id, then the columns that describe the item. The rest are the user's.
        embedding_dim: The length of the embeddings and of both vectors.
        hidden_units: The widths of ReLU layers in each tower, before the projection.
        dropout: The share of each tower's joined embeddings to drop in training.
        temperature: If above 0, the score is the vectors' cosine divided by this.
        use_recency: Weigh each event by how far back it lies; see `layers.Recency`.
        recent_events: Pool this many of the latest events, or with 0 all.

    Returns:
        A functional model, which saves and loads like any other. Train it with `retrieval.fit`.

    Examples:
        >>> from keras_ctr import Categorical
        >>> schema = Schema({"user": Categorical(hash_bins=9), "item": Categorical(hash_bins=9)})
        >>> TwoTower(schema, candidate_columns=["item"]).output.shape
        (None, 1)
    """
    user_columns, others = split_state_and_candidates(schema, candidate_columns)
    item_columns = [column for column in dict.fromkeys([*candidate_columns, *others]) if column in others]
    _check_item_columns(schema, item_columns)
    initializer = keras.initializers.RandomNormal(stddev=0.05)
    read = _histories.Reader(schema, embedding_dim, 0, 0, recent_events, initializer)
    embedded = dict(read.embedded)
    for column in user_columns:
        if schema[column].sequence:
            events, mask = embedded[column], read.mask(column)
            events = layers.Recency(decay=0.5)(events, mask=mask) if use_recency else events
            embedded[column] = layers.MeanPooling()(events, mask=mask)

    def tower(columns: Sequence[str], fields_name: str, vector_name: str) -> keras.KerasTensor:
        x = keras.layers.Flatten()(layers.StackFields(columns, name=fields_name)(embedded))
        x = keras.layers.Dropout(dropout)(x)
        for units in hidden_units:
            x = keras.layers.Dense(units, activation="relu")(x)
        if not non_negative("temperature", temperature):
            return keras.layers.Dense(embedding_dim, name=vector_name, dtype="float32")(x)
        x = keras.layers.UnitNormalization(dtype="float32")(keras.layers.Dense(embedding_dim)(x))
        return keras.layers.Rescaling(temperature**-0.5, name=vector_name, dtype="float32")(x)

    user = tower(user_columns, "user_fields", "user_vector")
    item = tower(item_columns, "candidate_fields", "item_vector")
    return keras.Model(read.inputs, keras.layers.Dot(axes=1, dtype="float32")([user, item]), name="two_tower")


def _check_item_columns(schema: Schema, columns: Sequence[str]) -> None:
    if not schema[columns[0]].is_id:
        raise ValueError(f"candidate_columns is {columns}, but must start with the item's Categorical id.")
    if histories := [column for column in columns if schema[column].sequence]:
        raise ValueError(f"candidate_columns holds {histories}. Leave histories out: they are the user's.")
    check_two_sided(schema, columns)
