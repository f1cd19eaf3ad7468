"""Embeds every column of a schema."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_ctr._common.checks import whole_number
from keras_ctr.features import Schema
from keras_ctr.layers.common import Tensor, non_negative, register
from keras_ctr.layers.schema_table import SchemaTable
from keras_ctr.layers.weight_options import Initializer, Regularizer


@register
class FeatureEmbedding(SchemaTable):
    """Turns a schema's encoded inputs into a dict of embeddings, keyed by column.

    With `E` the column's rows of the table:

        categorical, cross    e = E[index], as for a binned number
        numeric               e = x * E[0], or E[1] if x is missing
        numeric with knots    e = (1 - s) * E[k] + s * E[k + 1], a share s of the way from knot k
        rate                  the sum of two such terms, for the rate and for the log count
        time                  e = E[hour, as between knots] + E[weekday]
        vector                e = sum_j x_j E[j], or the last row if x is missing
        multi-valued          e = mean_j E[index_j]
        history               e_t = E[index_t], from its target's rows, with zeros as padding

    Each embedding is `(batch, embedding_dim)`, and a history's `(batch, max_length, embedding_dim)`. This is
    the embedding layer of Song et al., "AutoInt" (CIKM 2019), https://arxiv.org/abs/1810.11921.

    With `training=True`, a rate leaves out the row's own fold.

    The layer holds the schema, and saves it in the model's `.keras` file.

    Args:
        schema: An adapted schema.
        embedding_dim: The length of each vector.
        l2: Adds `l2 * sum(w^2)` over the whole table to the loss. Every step then updates every row.
        minibatch_l2: The mini-batch-aware penalty of Zhou et al. (KDD 2018). Training adds
            `minibatch_l2 * sum_j |w_j|^2 / n_j / batch size` over the batch's distinct values j, where `n_j`
            training rows hold j. Updates stay sparse.
        bend_l2: Keeps numbers and rates smooth. For each with `K` knots, training adds
            `bend_l2 * (K - 1)^3 * sum_k |E[k - 1] - 2 E[k] + E[k + 1]|^2 / batch size`.
        amount_scale: Start each number and rate as a line from `-v` to `v`, where `v` is normal with this
            deviation. A tower then sees amounts from its first step, and their knots stay smooth for longer.
            With 0, the line's ends come from the initializer.
        embeddings_initializer: By default normal with deviation 0.01. Missing and unknown start at zero.
        embeddings_regularizer: Any other penalty on the whole table, in place of `l2`.

    Examples:
        >>> from keras_ctr import Categorical, History
        >>> schema = Schema({"item": Categorical(hash_bins=100), "seen": History(of="item", max_length=5)})
        >>> embedded = FeatureEmbedding(schema, embedding_dim=8)(schema.inputs())
        >>> embedded["item"].shape, embedded["seen"].shape
        ((None, 8), (None, 5, 8))
    """

    def __init__(
        self,
        schema: Schema,
        embedding_dim: int = 16,
        *,
        l2: float = 0.0,
        minibatch_l2: float = 0.0,
        bend_l2: float = 0.0,
        amount_scale: float = 0.0,
        embeddings_initializer: Initializer = None,
        embeddings_regularizer: Regularizer = None,
        **kwargs: Any,
    ) -> None:
        width = whole_number("embedding_dim", embedding_dim)
        initializer = embeddings_initializer or keras.initializers.RandomNormal(stddev=0.01)
        super().__init__(
            schema, width, initializer, embeddings_regularizer, l2, minibatch_l2, bend_l2, **kwargs
        )
        self.embedding_dim, self.amount_scale = width, non_negative("amount_scale", amount_scale)

    def _ends(self, table: Tensor, ramps: list[np.ndarray]) -> tuple[Tensor, Tensor]:
        if not self.amount_scale:
            return super()._ends(table, ramps)
        ends = keras.initializers.RandomNormal(stddev=self.amount_scale)(
            (len(ramps), self.embedding_dim), table.dtype
        )
        return -ends, ends

    def call(self, inputs: Mapping[str, Tensor], training: bool | None = None) -> dict[str, Tensor]:
        self._check_inputs(inputs)
        return self._look_up(inputs, training)

    def embed(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Embed only those columns whose encoded tensors are in `inputs`."""
        return self._look_up(inputs)

    def compute_output_spec(self, inputs: Mapping[str, Tensor], training: Any = None) -> dict[str, Tensor]:
        self._check_inputs(inputs)
        specs = {}
        for (column, kind), name in zip(self.schema.items(), self._input_names, strict=True):
            leading = inputs[name].shape[: 2 if kind.sequence else 1]
            specs[column] = keras.KerasTensor((*leading, self.embedding_dim), dtype=self.compute_dtype)
        return specs

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "embedding_dim": self.embedding_dim,
            "amount_scale": self.amount_scale,
        }
