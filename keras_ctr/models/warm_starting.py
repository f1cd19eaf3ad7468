"""Carries trained weights into a model with a newer schema or another architecture."""

import warnings
from collections import defaultdict
from collections.abc import Iterator

import keras
import numpy as np

from keras_ctr.features.encodings import FIRST_VALUE_INDEX, Encoding, Vocabulary
from keras_ctr.layers.dice_tower import DiceTower
from keras_ctr.layers.schema_table import SchemaTable


def warm_start(new_model: keras.Model, old_model: keras.Model) -> None:
    """Copy what `old_model` has learned into `new_model`.

    Embedding rows are matched by column and value, so the schemas may differ; new values keep their initial
    rows. Other layers are matched by class and order. A layer without a counterpart stays as it is (AFM's
    attention, when starting from an FM), and one whose counterpart has other shapes draws a warning.

    Example:
        >>> import keras_ctr as ctr
        >>> monday = ctr.Schema({"item": ctr.Categorical()}).adapt({"item": ["a", "b"]})
        >>> tuesday = monday.extend({"item": ["b", "c"]})
        >>> warm_start(ctr.models.AFM(tuesday), ctr.models.FM(monday))
    """
    pairs = list(_counterparts(new_model, old_model))
    if not pairs:
        raise ValueError(f"{new_model.name!r} and {old_model.name!r} have no layer with weights in common.")
    for new, old in pairs:
        if isinstance(new, SchemaTable) and new.embeddings.shape[1] != old.embeddings.shape[1]:
            raise ValueError(
                f"The old model has embedding_dim={old.embeddings.shape[1]} and the new one "
                f"{new.embeddings.shape[1]}. Build the new model with the old one's."
            )
    skipped = []
    for new, old in pairs:
        if isinstance(new, SchemaTable):
            skipped += [f"column {column!r}, which is encoded differently" for column in _copy_rows(new, old)]
            if hasattr(new, "bias"):
                new.bias.assign(old.bias)
        elif [w.shape for w in new.weights] == [w.shape for w in old.weights]:
            new.set_weights(old.get_weights())
        else:
            skipped.append(f"layer {new.name!r}, whose shapes differ")
    if skipped:
        warnings.warn(f"warm_start left untouched: {'; '.join(dict.fromkeys(skipped))}.", stacklevel=2)


def _layers_with_weights(model: keras.Model | DiceTower) -> Iterator[keras.Layer]:
    for layer in model.layers:
        if isinstance(layer, keras.Model | DiceTower):
            yield from _layers_with_weights(layer)
        elif layer.weights:
            yield layer


def _counterparts(
    new_model: keras.Model, old_model: keras.Model
) -> Iterator[tuple[keras.Layer, keras.Layer]]:
    unused = defaultdict(list)
    for layer in _layers_with_weights(old_model):
        unused[type(layer)].append(layer)
    for layer in _layers_with_weights(new_model):
        if unused[type(layer)]:
            yield layer, unused[type(layer)].pop(0)


def _copy_rows(new: SchemaTable, old: SchemaTable) -> list[str]:
    """Copy the rows of the columns that both have. Returns those whose rows could not be matched."""
    table, old_table = np.array(new.embeddings.numpy()), old.embeddings.numpy()
    offsets, old_offsets = new._offsets(), old._offsets()
    unmatched = []
    for column in (field for field in new.schema.fields if field in old.schema.fields):
        rows = _matching_rows(new.schema.encoding(column), old.schema.encoding(column))
        if rows is None:
            unmatched.append(column)
        else:
            table[offsets[column] + rows[:, 0]] = old_table[old_offsets[column] + rows[:, 1]]
    new.embeddings.assign(table)
    return unmatched


def _matching_rows(new: Encoding, old: Encoding) -> np.ndarray | None:
    """Pairs of (new index, old index) that stand for the same thing."""
    if type(new) is type(old) and new.fingerprint == old.fingerprint:
        return np.arange(new.size).repeat(2).reshape(-1, 2)
    if not isinstance(new, Vocabulary) or not isinstance(old, Vocabulary) or new.hash_bins or old.hash_bins:
        return None
    old_index = {value: index for index, value in enumerate(old.values, FIRST_VALUE_INDEX)}
    known = [
        (index, old_index[value])
        for index, value in enumerate(new.values, FIRST_VALUE_INDEX)
        if value in old_index
    ]
    return np.array([(index, index) for index in range(FIRST_VALUE_INDEX)] + known)
