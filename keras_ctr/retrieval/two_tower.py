"""The two-tower model, and reading each tower's vectors from it."""

from collections.abc import Mapping, Sequence

import keras
import tensorflow as tf

from keras_ctr import layers
from keras_ctr.features import Schema
from keras_ctr.features.roles import split_state_and_candidates
from keras_ctr.layers.graph import candidate_columns_of


def TwoTower(
    schema: Schema,
    *,
    candidate_columns: Sequence[str],
    embedding_dim: int = 16,
    hidden_units: Sequence[int] = (),
    dropout: float = 0.0,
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

    Returns:
        A functional model, which saves and loads like any other. Train it with `retrieval.fit`.

    Example:
        >>> from keras_ctr import Categorical
        >>> schema = Schema({"user": Categorical(hash_bins=9), "item": Categorical(hash_bins=9)})
        >>> TwoTower(schema, candidate_columns=["item"]).output.shape
        (None, 1)
    """
    user_columns, others = split_state_and_candidates(schema, candidate_columns)
    item_columns = [column for column in dict.fromkeys([*candidate_columns, *others]) if column in others]
    _check_item_columns(schema, item_columns)
    inputs = schema.inputs()
    initializer = keras.initializers.RandomNormal(stddev=0.05)
    table = layers.FeatureEmbedding(
        schema, embedding_dim, embeddings_initializer=initializer, name="embedding"
    )
    embedded = table(inputs)
    for column in user_columns:
        if schema[column].sequence:
            embedded[column] = layers.MeanPooling()(embedded[column], mask=schema.mask(inputs, column))

    def tower(columns: Sequence[str], fields_name: str, vector_name: str) -> keras.KerasTensor:
        x = keras.layers.Flatten()(layers.StackFields(columns, name=fields_name)(embedded))
        x = keras.layers.Dropout(dropout)(x)
        for units in hidden_units:
            x = keras.layers.Dense(units, activation="relu")(x)
        return keras.layers.Dense(embedding_dim, name=vector_name, dtype="float32")(x)

    user = tower(user_columns, "user_fields", "user_vector")
    item = tower(item_columns, "candidate_fields", "item_vector")
    return keras.Model(inputs, keras.layers.Dot(axes=1, dtype="float32")([user, item]), name="two_tower")


class Towers:
    """The parts of a `TwoTower` model.

    Attributes:
        model: Gives both vectors from the retriever's own weights, as `{"user": ..., "item": ...}`.
    """

    def __init__(self, retriever: keras.Model) -> None:
        by_name = {layer.name: layer for layer in getattr(retriever, "layers", ())}
        if not {"user_vector", "item_vector", "candidate_fields"} <= by_name.keys():
            raise ValueError(
                f"{getattr(retriever, 'name', retriever)!r} is not a two-tower model. Build one with "
                "ctr.retrieval.TwoTower, or name your own model's layers 'user_vector', 'item_vector' and "
                "'candidate_fields' (the StackFields of the item's columns)."
            )
        self.schema = Schema.from_model(retriever)
        self.item_columns: list[str] = list(candidate_columns_of(retriever))
        _check_derived_columns(self.schema, self.item_columns)
        self.item = self.item_columns[0]
        vectors = {side: by_name[f"{side}_vector"].output for side in ("user", "item")}
        self.model = keras.Model(retriever.input, vectors)

    def vectors(self, side: str, encoded: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """The "user" or "item" vectors, from that side's encoded inputs alone."""
        rows = tf.shape(next(iter(encoded.values())))[0]
        unread = {
            symbol.name: tf.zeros([rows, *(size or 1 for size in symbol.shape[1:])], symbol.dtype)
            for symbol in self.model.inputs
            if symbol.name not in encoded
        }
        return tf.cast(self.model({**unread, **encoded}, training=False)[side], tf.float32)


def _check_item_columns(schema: Schema, columns: Sequence[str]) -> None:
    if not schema[columns[0]].is_id:
        raise ValueError(f"candidate_columns is {columns}, but must start with the item's Categorical id.")
    if histories := [column for column in columns if schema[column].sequence]:
        raise ValueError(f"candidate_columns holds {histories}. Leave histories out: they are the user's.")
    _check_derived_columns(schema, columns)


def _check_derived_columns(schema: Schema, item_columns: Sequence[str]) -> None:
    for name, column in schema.items():
        if len({source in item_columns for source in column.sources}) > 1:
            raise ValueError(
                f"Column {name!r} is derived from {list(column.sources)}, which belong to both the user and "
                "the item, and each tower sees only one side. Leave it out of the retriever's schema."
            )
