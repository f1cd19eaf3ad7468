"""AutoInt's self-attention, a row at a time.

Attention weights are held with a row for each key and a column for each query, so that a softmax runs down
the lanes and never across them.
"""

from collections.abc import Sequence

import tensorflow as tf

from keras_ctr.layers._common import Tensor
from keras_ctr.layers._kernels.buffers import empty
from keras_ctr.layers._kernels.compiling import kernel
from keras_ctr.layers._kernels.lanes import LANES, exp, filled, load, maximum, store, where_positive
from keras_ctr.layers._kernels.matrices import (
    Array,
    copy,
    fetch,
    product,
    room,
    transpose,
    whole_lanes,
    widened,
)
from keras_ctr.layers._kernels.running import in_parallel, run, shares

_ROWS_A_THREAD = 32


def attend_to_fields(inputs: Tensor, kernels: Sequence[Tensor], kept: Tensor | None, heads: int) -> Tensor:
    """`MultiHeadSelfAttention` on `(batch, fields, dim)`, without a mask or normalisation.

    Args:
        inputs: The fields.
        kernels: For the query, key, value and, if there is one, the residual.
        kept: Dropout's factors, `(batch, heads, queries, keys)`.
        heads: Their number.
    """
    dim, head_dim = kernels[0].shape[0], kernels[0].shape[1] // heads
    width = whole_lanes(head_dim)
    weights = tf.reshape(
        tf.stack([tf.convert_to_tensor(each) for each in kernels], 1), (dim, -1, heads, head_dim)
    )
    weights = tf.pad(weights, [(0, 0), (0, 4 - len(kernels)), (0, 0), (0, width - head_dim)])
    named = [(inputs, "batch fields dim"), (weights, "dim 4 heads width")]
    factors = (tf.zeros((0, 0, 0, 0)), "0 0 0 0")
    if kept is not None:
        factors = (tf.cast(kept, tf.float32), "batch heads fields fields")
    (outputs,) = run(_forward, _backward, named, [f"batch fields {heads * width}"], [factors])
    if width > head_dim:
        outputs = tf.concat([part[:, :, :head_dim] for part in tf.split(outputs, heads, axis=2)], axis=2)
    return tf.cast(outputs, inputs.dtype)


def _forward(inputs: Array, weights: Array, kept: Array) -> list[Array]:
    dim, _, heads, width = weights.shape
    outputs, edges = empty(*inputs.shape[:2], heads * width), shares(len(inputs), _ROWS_A_THREAD)
    in_parallel(_attend, edges, inputs, weights.reshape(dim, -1), kept, width, outputs)
    return [outputs]


def _backward(upstream: Array, outputs: Array, inputs: Array, weights: Array, kept: Array) -> list[Array]:
    dim, _, _, width = weights.shape
    d_inputs, edges = empty(*inputs.shape), shares(len(inputs), _ROWS_A_THREAD)
    arguments = (inputs, weights.reshape(dim, -1), kept, width, outputs, upstream, d_inputs)
    (d_weights,) = in_parallel(_unattend, edges, *arguments)
    return [d_inputs, d_weights.reshape(weights.shape)]


@kernel
def _head(projected: Array, head: int, width: int) -> tuple[Array, Array, Array, Array]:
    """One head's query, key, value and residual."""
    start, step = head * width, projected.shape[1] // 4
    return (
        projected[:, start : start + width],
        projected[:, start + step : start + step + width],
        projected[:, start + 2 * step : start + 2 * step + width],
        projected[:, start + 3 * step : start + 3 * step + width],
    )


@kernel
def _weigh(query: Array, key: Array, turned: Array, a: Array) -> None:
    transpose(query, turned)
    product(key, turned, a, False)
    for column in range(0, a.shape[1], LANES):
        highest, sums = load(a, 0, column), filled(0)
        for k in range(len(a)):
            highest = maximum(highest, load(a, k, column))
        for k in range(len(a)):
            power = exp(load(a, k, column) - highest)
            store(a, k, column, power)
            sums += power
        share = 1 / sums
        for k in range(len(a)):
            store(a, k, column, load(a, k, column) * share)


@kernel
def _drop(a: Array, kept: Array, dropped: Array) -> None:
    for k in range(len(a)):
        for query in range(len(a)):
            dropped[k, query] = a[k, query] * kept[query, k]


@kernel
def _attend(start: int, stop: int, inputs: Array, w: Array, kept: Array, width: int, outputs: Array) -> None:
    fields, weights = inputs.shape[1], widened(w)
    projected, turned, a = room(fields, w.shape[1]), room(width, fields), room(fields, fields)
    for row in range(start, stop):
        fetch(outputs[row])
        product(inputs[row], weights, projected, False)
        fetch(inputs[min(row + 1, stop - 1)])
        for head in range(outputs.shape[2] // width):
            query, key, value, result = _head(projected, head, width)
            _weigh(query, key, turned, a)
            if len(kept):
                _drop(a, kept[row, head], a)
            product(a[:, :fields].T, value, result, True)
        output, offset = outputs[row], 3 * outputs.shape[2]
        for field in range(fields):
            for column in range(0, output.shape[1], LANES):
                store(output, field, column, maximum(load(projected, field, offset + column), 0))


@kernel
def _unattend(
    start: int,
    stop: int,
    inputs: Array,
    w: Array,
    kept: Array,
    width: int,
    outputs: Array,
    upstream: Array,
    d_inputs: Array,
) -> tuple[Array]:
    _, fields, dim = inputs.shape
    weights, back, offset = widened(w), widened(w.T), 3 * outputs.shape[2]
    projected, turned, a = room(fields, w.shape[1]), room(width, fields), room(fields, fields)
    d_projected, d_a = room(fields, w.shape[1]), room(fields, fields)
    d_row, d_weights = room(fields, dim), room(dim, w.shape[1])
    dropped = room(fields, fields) if len(kept) else a

    for row in range(start, stop):
        following = min(row + 1, stop - 1)
        fetch(inputs[following])
        product(inputs[row], weights, projected[:, :offset], False)
        fetch(d_inputs[row])
        output, d_output = outputs[row], upstream[row]
        for field in range(fields):
            for column in range(0, output.shape[1], LANES):
                active = where_positive(load(output, field, column), load(d_output, field, column))
                store(d_projected, field, offset + column, active)

        for head in range(outputs.shape[2] // width):
            query, key, value, _ = _head(projected, head, width)
            d_query, d_key, d_value, d_result = _head(d_projected, head, width)
            _weigh(query, key, turned, a)
            transpose(d_result, turned)
            product(value, turned, d_a, False)
            if len(kept):
                _drop(a, kept[row, head], dropped)
                _drop(d_a, kept[row, head], d_a)
            product(dropped[:, :fields], d_result, d_value, False)
            for column in range(0, a.shape[1], LANES):  # back through the softmax
                mean = filled(0)
                for k in range(fields):
                    mean += load(a, k, column) * load(d_a, k, column)
                for k in range(fields):
                    store(d_a, k, column, load(a, k, column) * (load(d_a, k, column) - mean))
            product(d_a[:, :fields], query, d_key, False)
            product(d_a[:, :fields].T, key, d_query, False)

        fetch(outputs[following])
        product(inputs[row].T, d_projected, d_weights, True)
        fetch(upstream[following])
        product(d_projected, back, d_row, False)
        copy(d_row[:, :dim], d_inputs[row])
    return (d_weights,)
