"""Picks a few events out of a long history, before any is embedded."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_ctr._common.checks import whole_number
from keras_ctr.features.base import FIRST_VALUE_INDEX
from keras_ctr.layers.common import Tensor, register


@register
class HistorySearch(keras.Layer):
    """Keeps the latest `k` events, or with a candidate the latest `k` that share its category.

    The second is the hard search of Pi et al., "SIM" (CIKM 2020), https://arxiv.org/abs/2006.05639. The layer
    works on encoded inputs, so a history of thousands costs one comparison an event. Give its results to
    `FeatureEmbedding` in place of the histories. An unknown or missing category matches nothing.

    Args:
        k: The most events to keep.

    Call arguments:
        histories: The encoded `(batch, time)` inputs of one sequence, in the schema's order. The result is a
            list of `(batch, min(k, time))`, with the kept events first and still oldest first.
        keys: The one of them to search in.
        candidate: `(batch,)`, the encoded input of the column that `keys` is a history of.

    Examples:
        >>> items, groups = ops.array([[4, 5, 6, 7]]), ops.array([[2, 3, 2, 3]])
        >>> HistorySearch(3)([items, groups], keys=groups, candidate=ops.array([2]))[0].numpy().tolist()
        [[4, 6, 0]]
    """

    def __init__(self, k: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.k = whole_number("k", k)

    def call(
        self, histories: Sequence[Tensor], keys: Tensor | None = None, candidate: Tensor | None = None
    ) -> list[Tensor]:
        time = histories[0].shape[1]
        places, wanted = ops.arange(min(self.k, time), dtype="int32"), ops.not_equal(histories[0], 0)
        if (keys is None) != (candidate is None):
            raise ValueError("HistorySearch takes `keys` and `candidate` together, or neither.")
        if candidate is not None:
            known = ops.where(candidate >= FIRST_VALUE_INDEX, candidate, -1)
            wanted = ops.logical_and(wanted, ops.equal(keys, ops.expand_dims(known, 1)))
        found = ops.sum(ops.cast(wanted, "int32"), axis=1, keepdims=True)
        kept = ops.minimum(found, self.k)
        if candidate is None:
            chosen = found - kept + places
        else:
            latest_first, _ = ops.top_k(
                ops.where(wanted, ops.arange(time, dtype="int32"), 0), places.shape[0]
            )
            chosen = ops.take_along_axis(latest_first, ops.maximum(kept - 1 - places, 0), axis=1)
        return [ops.where(places < kept, ops.take_along_axis(each, chosen, axis=1), 0) for each in histories]

    def compute_output_spec(
        self, histories: Sequence[Tensor], keys: Any = None, candidate: Any = None
    ) -> Any:
        shape = (histories[0].shape[0], min(self.k, histories[0].shape[1]))
        return [keras.KerasTensor(shape, dtype=each.dtype) for each in histories]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "k": self.k}
