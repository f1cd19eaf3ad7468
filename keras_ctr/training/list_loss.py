"""The loss of rows that were shown together."""

from typing import Any

import keras
from keras import ops

from keras_ctr.layers.common import Tensor, register


@register
class ListLoss(keras.losses.Loss):
    """The log loss plus a softmax over each list's log probabilities (Bai et al., CIKM 2023).

        loss_i = log_loss(y_i, p_i) - y_i log(p_i / sum_j p_j)        over the rows j of row i's list

    True probabilities minimise both terms, so the scores stay calibrated. A softmax over the logits would
    pull against that. `y_true` holds each row's label and then a number that its list's rows share. A list's
    rows are consecutive, and the part of it that a batch holds counts as a list.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        labels, lists = y_true[:, 0], y_true[:, 1]
        y_pred = y_pred if len(y_pred.shape) == 2 else ops.expand_dims(y_pred, 1)
        begins = ops.not_equal(lists, ops.concatenate([lists[:1], lists[:-1]]))
        numbers, scores = ops.cumsum(ops.cast(begins, "int32")), y_pred[:, 0] + keras.config.epsilon()
        totals = ops.take(ops.segment_sum(scores, numbers, ops.shape(scores)[0]), numbers)
        log_loss = keras.losses.binary_crossentropy(y_true[:, :1], y_pred)
        return log_loss - labels * ops.log(scores / totals)
