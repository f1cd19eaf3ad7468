"""Carries trained weights into a model with a newer schema or another architecture."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import keras

from keras_ctr.layers import AttentionPooling, DiceTower
from keras_ctr.layers.schema_table import SchemaTable
from keras_ctr.layers.stored import PairAttention


def warm_start(new_model: keras.Model, old_model: keras.Model) -> None:
    """Copy what `old_model` has learned into `new_model`.

    Embedding rows are matched by column and value, so the schemas may differ; new values keep their initial
    rows. Other layers are matched by class and order, also inside nested models and a `DiceTower`. A warning
    names each layer or column that was not copied, such as AFM's attention when starting from an FM.

    Examples:
        >>> import keras_ctr as ctr
        >>> monday = ctr.Schema({"item": ctr.Categorical()}).adapt({"item": ["a", "b"]})
        >>> tuesday = monday.extend({"item": ["b", "c"]})
        >>> warm_start(ctr.models.FM(tuesday), ctr.models.FM(monday))
    """
    pairs, skipped = _counterparts(new_model, old_model)
    if not pairs:
        raise ValueError(f"{new_model.name!r} and {old_model.name!r} have no layer with weights in common.")
    for new, old in pairs:
        if isinstance(new, SchemaTable) and new.embeddings.shape[1] != old.embeddings.shape[1]:
            raise ValueError(
                f"The old model has embedding_dim={old.embeddings.shape[1]} and the new one "
                f"{new.embeddings.shape[1]}. Build the new model with the old one's."
            )
    for new, old in pairs:
        if isinstance(new, SchemaTable):
            skipped += [f"column {column!r}, which is encoded differently" for column in new.copy_rows(old)]
            unshared = sorted(set(new.schema.fields) ^ set(old.schema.fields))
            skipped += [f"column {column!r}, which only one model has" for column in unshared]
            if hasattr(new, "bias"):
                new.bias.assign(old.bias)
        elif [w.shape for w in new.weights] == [w.shape for w in old.weights]:
            new.set_weights(old.get_weights())
        else:
            skipped.append(f"layer {new.name!r}, whose shapes differ")
    if skipped:
        warnings.warn(f"warm_start did not copy: {'; '.join(dict.fromkeys(skipped))}.", stacklevel=2)


def _layers_with_weights(model: keras.Model | DiceTower) -> Iterator[keras.Layer]:
    for layer in model.layers:
        if isinstance(layer, keras.Model | DiceTower):
            yield from _layers_with_weights(layer)
        elif layer.weights:
            yield layer


def _counterparts(new_model: keras.Model, old_model: keras.Model) -> tuple[list[tuple[Any, Any]], list[str]]:
    """The pairs of a new layer and an old one, and a description of each layer that is left over."""
    by_class: dict[type, tuple[list[Any], ...]] = defaultdict(lambda: ([], []))
    for side, model in enumerate((new_model, old_model)):
        for layer in _layers_with_weights(model):
            by_class[AttentionPooling if type(layer) is PairAttention else type(layer)][side].append(layer)
    pairs: list[tuple[Any, Any]] = []
    left_over = []
    for new, old in by_class.values():
        if sorted(layer.name for layer in new) == sorted(layer.name for layer in old):
            # Keras orders layers by depth, which mixes up parallel towers. Equal names settle it.
            new, old = (sorted(layers, key=lambda layer: layer.name) for layers in (new, old))
        pairs += zip(new, old, strict=False)
        left_over += [f"layer {layer.name!r}, which only the new model has" for layer in new[len(old) :]]
        left_over += [f"layer {layer.name!r}, which only the old model has" for layer in old[len(new) :]]
    return pairs, left_over
