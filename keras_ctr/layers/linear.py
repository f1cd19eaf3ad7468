"""The first-order term of a factorisation machine."""

from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from keras_ctr.features import Schema
from keras_ctr.layers.common import Tensor, register
from keras_ctr.layers.schema_table import SchemaTable
from keras_ctr.layers.weight_options import Initializer, Regularizer


@register
class Linear(SchemaTable):
    """A weight for every value of a schema, and a bias.

        y = w0 + sum_i w_i x_i

    It takes the dict of encoded inputs and gives `(batch, 1)`. Each column adds what a `FeatureEmbedding` of
    length 1 would give it, and a history the mean over its events. Followed by a sigmoid, this layer is
    logistic regression. See Rendle, "Factorization Machines" (ICDM 2010), equation 1.

    Args:
        schema: An adapted schema.
        l2: As for `FeatureEmbedding`.
        minibatch_l2: As for `FeatureEmbedding`.
        bend_l2: As for `FeatureEmbedding`.

    Examples:
        >>> from keras_ctr import Categorical
        >>> schema = Schema({"item": Categorical(hash_bins=100)})
        >>> Linear(schema)(schema.inputs()).shape
        (None, 1)
    """

    def __init__(
        self,
        schema: Schema,
        *,
        l2: float = 0.0,
        minibatch_l2: float = 0.0,
        bend_l2: float = 0.0,
        embeddings_initializer: Initializer = "zeros",
        bias_initializer: Initializer = "zeros",
        embeddings_regularizer: Regularizer = None,
        bias_regularizer: Regularizer = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            schema, 1, embeddings_initializer, embeddings_regularizer, l2, minibatch_l2, bend_l2, **kwargs
        )
        self._keep_options(bias_initializer=bias_initializer, bias_regularizer=bias_regularizer)

    def build(self, input_shape: Any = None) -> None:
        super().build(input_shape)
        self.bias = self._new_weight("bias", (1,))

    def call(self, inputs: Mapping[str, Tensor], training: bool | None = None) -> Tensor:
        self._check_inputs(inputs)
        terms = self._look_up(inputs, training, pool_histories=True)
        return ops.sum(ops.stack(list(terms.values())), axis=0) + ops.cast(self.bias, self.compute_dtype)

    def terms(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Each column's `(batch, 1)` share of the result. With `bias` they add up to it."""
        return self._look_up(inputs, pool_histories=True)

    def compute_output_spec(self, inputs: Mapping[str, Tensor], training: Any = None) -> Tensor:
        self._check_inputs(inputs)
        return keras.KerasTensor((inputs[self._input_names[0]].shape[0], 1), dtype=self.compute_dtype)
