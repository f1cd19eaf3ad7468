"""Splits a logit into exact shares, for models that only add up pairs and linear terms, as AFM does."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_ctr.evaluation.terms import Slot, Terms
from keras_ctr.layers import Calibration, EnsembleTower

# Each term with its `(rows, lines, width)` vectors. Summed over lines and terms, they give the tensor.
Shares = list[tuple[Terms, np.ndarray]]


def to_numpy(tensor: Any) -> np.ndarray:
    return np.asarray(keras.ops.convert_to_numpy(tensor), np.float32)


class ShareTracker:
    """Follows shares through linear operations. Any other operation ends them, and nothing is claimed."""

    def __init__(self) -> None:
        self._shares: dict[int, tuple[Any, Shares]] = {}  # Holding the tensor keeps its id from being reused.
        self._logits: dict[int, tuple[Any, Shares]] = {}

    def pool(self, terms: Terms, vectors: np.ndarray, pooled: Any) -> None:
        """Starts from `pooled`, if it is the sum of `vectors`. The tolerance allows for half precision."""
        total, actual, tolerance = vectors.sum(axis=1), to_numpy(pooled), 0.02 * abs(vectors).sum(axis=1)
        if total.shape == actual.shape and np.allclose(total, actual, atol=tolerance + 1e-7):
            self._shares[id(pooled)] = (pooled, [(terms, vectors)])

    def split(self, towers: EnsembleTower, slots: list[Slot], inputs: list[Any], logit: Any) -> None:
        """Starts from an ensemble's logit. A column's share includes its term in a linear offset."""
        fields, *offsets = (each for each in inputs if keras.ops.is_tensor(each))
        parts, spread, others = to_numpy(towers.field_shares(fields))[..., None], to_numpy(towers.spread), []
        for offset in offsets:
            for terms, vectors in self._shares_or_whole(offset, "offset"):
                if terms.slots == slots:
                    parts = parts + spread * vectors
                elif terms.kind != "bias":
                    others.append((terms, spread * vectors))
        shares = [(Terms("column", towers.name, slots), parts), *others]
        rest = to_numpy(logit)[..., None] - sum(vectors.sum(axis=1, keepdims=True) for _, vectors in shares)
        self._shares[id(logit)] = (logit, [*shares, (Terms("bias", towers.name), rest)])

    def follow(self, operation: Any, args: tuple[Any, ...], result: Any) -> None:
        if hasattr(operation, "terms") and args:
            terms = operation.terms(args[0])
            linear = Terms("linear", operation.name, [Slot(column) for column in terms])
            vectors = np.stack([to_numpy(term) for term in terms.values()], axis=1)
            self._shares[id(result)] = (result, [(linear, vectors), _bias(operation, len(vectors))])
            return
        inputs = keras.tree.flatten(args)
        if hasattr(operation, "members"):
            self._shares[id(result)] = (result, list(self._blended(operation, inputs)))
            return
        if isinstance(operation, Calibration):
            known = self._logits if operation.task == "binary" else self._shares
            if id(inputs[0]) in known:
                scaled = [(terms, operation.slope * vectors) for terms, vectors in known[id(inputs[0])][1]]
                shift = np.full((result.shape[0], 1, 1), operation.shift, np.float32)
                known[id(result)] = (result, [*scaled, (Terms("bias", operation.name), shift)])
            return
        if not inputs or any(id(tensor) not in self._shares for tensor in inputs):
            return
        shares = [share for tensor in inputs for share in self._shares[id(tensor)][1]]
        name, activation = type(operation).__name__, getattr(operation, "activation", None)
        if name == "Dense":
            shares = [(terms, vectors @ to_numpy(operation.kernel)) for terms, vectors in shares]
            shares += [_bias(operation, result.shape[0])] if operation.use_bias else []
        if name == "Sigmoid" or (name in ("Activation", "Dense") and activation is keras.activations.sigmoid):
            self._logits[id(result)] = (result, shares)
        elif name in ("Add", "Cast", "Dropout", "Identity") or (
            name in ("Activation", "Dense") and activation is keras.activations.linear
        ):
            self._shares[id(result)] = (result, shares)

    def _blended(self, layer: Any, logits: list[Any]) -> Iterator[tuple[Terms, np.ndarray]]:
        for member, factor, logit in zip(layer.members, layer.factors, logits, strict=True):
            for terms, vectors in self._shares_or_whole(logit, member):
                yield terms, factor * vectors

    def _shares_or_whole(self, logit: Any, name: str) -> Shares:
        return self._shares.get(id(logit), (None, [(Terms("model", name), to_numpy(logit)[:, None])]))[1]

    def settle(self, output: Any) -> list[Terms]:
        """Gives each term its share of the output's logit. Returns the terms that are not attention."""
        _, shares = self._logits.get(id(output)) or self._shares.get(id(output)) or (None, [])
        if not shares or output.shape[-1] != 1:
            return []
        for terms, vectors in shares:  # A term can reach the output by several paths.
            terms.contribution = vectors[:, :, 0] + (0 if terms.contribution is None else terms.contribution)
        others = {id(terms): terms for terms, _ in shares if terms.weight is None}
        return sorted(others.values(), key=lambda terms: terms.kind == "bias")


def _bias(layer: Any, rows: int) -> tuple[Terms, np.ndarray]:
    return Terms("bias", layer.name), np.tile(to_numpy(layer.bias), (rows, 1, 1))
