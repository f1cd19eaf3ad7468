"""Scores many candidates for each user, doing the user's part of any functional model only once."""

import inspect
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from keras_ctr import _compat
from keras_ctr._cpu.known_gradients import run_forward
from keras_ctr.export import shared_history
from keras_ctr.layers import AGRU, AUGRU, FeatureEmbedding, InterestExtractor, TargetAttention
from keras_ctr.layers.graph import replay

Encoded = Mapping[str, tf.Tensor]


def score_candidates(model: keras.Model, users: Encoded, candidates: Encoded, owners: tf.Tensor) -> tf.Tensor:
    """Runs the model on encoded inputs that have a row a user and a row a candidate.

    A node of the model's graph that sees only the user's tensors runs on one row a user. Such a tensor is
    repeated only where it meets a candidate's.

    Args:
        model: A functional model.
        users: The user's inputs, by input name.
        candidates: The other inputs.
        owners: For each candidate row, the number of its user's row. Each user has equally many
            candidates, in consecutive rows.

    Returns:
        The model's output, with a row a candidate.
    """

    def forward() -> tf.Tensor:
        sides = _Sides(owners)
        sides.mark_as_user(users)
        return sides.repeat(replay(model, {**users, **candidates}, sides.call))

    return run_forward(model, forward)


class _Sides:
    """Remembers which tensors have one row a user."""

    def __init__(self, owners: tf.Tensor) -> None:
        self._owners = owners
        self._of_user: set[Any] = set()
        self._repeated: dict[Any, tf.Tensor] = {}

    def mark_as_user(self, structure: Any) -> None:
        self._of_user.update(tensor.ref() for tensor in _tensors(structure))

    def call(self, operation: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(operation, FeatureEmbedding):
            return self._embed(operation, *args)
        # A recommender's source reads a history once for all its candidates.
        if hasattr(operation, "for_candidates") and self._is_of_user(args[0]):
            return operation.for_candidates(args[0], self.repeat(args[1]))
        inputs = _tensors((args, kwargs))
        if inputs and all(map(self._is_of_user, inputs)):
            outputs = _for_few_rows(operation, args, kwargs)
            # An output without a batch axis in front, such as a shape, could not be repeated later.
            if all(tensor.shape.rank and tensor.shape[0] is None for tensor in _tensors(outputs)):
                self.mark_as_user(outputs)
                return outputs
        elif (outputs := self._with_shared_history(operation, args, kwargs)) is not None:
            return outputs
        return operation(*self.repeat(args), **self.repeat(kwargs))

    def repeat(self, structure: Any) -> Any:
        return keras.tree.map_structure(
            lambda value: self._repeat_tensor(value) if self._is_of_user(value) else value, structure
        )

    def _repeat_tensor(self, tensor: tf.Tensor) -> tf.Tensor:
        if tensor.ref() not in self._repeated:
            repeated = self._repeated[tensor.ref()] = tf.gather(tensor, self._owners)
            if (mask := _compat.mask_of(tensor)) is not None:
                _compat.set_mask(repeated, tf.gather(mask, self._owners))
        return self._repeated[tensor.ref()]

    def _embed(self, layer: FeatureEmbedding, inputs: Encoded) -> dict[str, tf.Tensor]:
        """The one layer that takes both sides and keeps them apart."""
        of_user = {name: tensor for name, tensor in inputs.items() if self._is_of_user(tensor)}
        of_candidates = {name: tensor for name, tensor in inputs.items() if name not in of_user}
        embedded = layer.embed(of_user) if of_user else {}
        self.mark_as_user(embedded)
        return {**embedded, **(layer.embed(of_candidates) if of_candidates else {})}

    def _with_shared_history(self, layer: Any, args: Any, kwargs: Any) -> Any:
        """The outputs of a sequence layer that reads the user's history, or None for any other node."""
        attends = type(layer) is TargetAttention  # a subclass may compute something else
        if not attends and (type(layer) not in (AUGRU, AGRU) or layer.return_sequences or layer.return_state):
            return None
        given = inspect.signature(layer.call).bind(*args, **kwargs).arguments
        name = "value" if attends else "sequences"
        history, mask = given[name], given.get(f"{name}_mask")
        if (
            not (self._is_of_user(history) and self._is_of_user(mask))
            or given.get("initial_state") is not None
        ):
            return None
        history, mask = tf.cast(history, tf.float32), tf.cast(mask, tf.bool)
        of_candidates = tf.cast(self.repeat(given["query" if attends else "scores"]), tf.float32)
        if not attends:
            return shared_history.evolve(layer, history, of_candidates, mask)
        pooled, scores = shared_history.attend(layer, of_candidates, history, mask)
        return (pooled, scores) if given.get("return_attention_scores") else pooled

    def _is_of_user(self, value: Any) -> bool:
        return isinstance(value, tf.Tensor) and value.ref() in self._of_user


def _for_few_rows(operation: Any, args: Any, kwargs: Any) -> Any:
    if type(operation) is InterestExtractor:
        given = inspect.signature(operation.call).bind(*args, **kwargs).arguments
        if given.get("mask") is not None:
            mask = tf.cast(given["mask"], tf.bool)
            interests = shared_history.extract(operation, tf.cast(given["inputs"], tf.float32), mask)
            _compat.set_mask(interests, mask)
            return interests
    return operation(*args, **kwargs)


def _tensors(structure: Any) -> list[tf.Tensor]:
    return [value for value in keras.tree.flatten(structure) if isinstance(value, tf.Tensor)]
