"""AutoInt's self-attention, a row at a time.

A row's work is one matrix: for each field, every head's query, then the keys, values and attention weights.
Training keeps it for the gradient. Attention weights are held with a row for each key and a column for each
query, so that a softmax runs down the lanes and never across them.
"""

from collections.abc import Sequence
from functools import partial

import tensorflow as tf

from keras_ctr._cpu.common import Tensor
from keras_ctr._cpu.kernels import matrices
from keras_ctr._cpu.kernels.buffers import empty
from keras_ctr._cpu.kernels.compiling import kernel
from keras_ctr._cpu.kernels.lanes import LANES, exp, filled, load, maximum, store, where_positive
from keras_ctr._cpu.kernels.matrices import Array, product, product_fetching, room, whole_lanes, widened
from keras_ctr._cpu.kernels.running import in_parallel, run, shares

_ROWS_A_SHARE = 32

Sizes = tuple[int, int, int]  # the number of heads, and the widths of a key and of a value


def attend_to_fields(
    inputs: Tensor, kernels: Sequence[Tensor], kept: Tensor | None, heads: int, training: bool
) -> Tensor:
    """`MultiHeadSelfAttention` on `(batch, fields, dim)`, without a mask or normalisation.

    Args:
        inputs: The fields.
        kernels: For the query, key, value and, if there is one, the residual.
        kept: Dropout's factors, `(batch, heads, queries, keys)`.
        heads: Their number.
        training: Whether the result has a gradient.
    """
    dim, head_dim = kernels[0].shape[0], kernels[0].shape[1] // heads
    parts = [tf.reshape(tf.cast(tf.convert_to_tensor(w), tf.float32), (dim, heads, -1)) for w in kernels]
    parts += [tf.zeros((dim, heads, head_dim))] * (4 - len(parts))
    if dim < head_dim:  # (x Wq) . (y Wk) = (x Wq Wk^T) . y, which is narrower
        parts[:2] = tf.einsum("dhw,ehw->dhe", *parts[:2]), tf.stack([tf.eye(dim)] * heads, axis=1)
    parts = [tf.pad(part, [(0, 0), (0, 0), (0, -part.shape[2] % LANES)]) for part in parts]
    weights = tf.concat([tf.reshape(part, (dim, -1)) for part in parts], axis=1)
    sizes = (heads, whole_lanes(min(dim, head_dim)), whole_lanes(head_dim))

    factors = (tf.zeros((0, 0, 0, 0)), "0 0 0 0")
    if kept is not None:
        factors = (tf.cast(kept, tf.float32), f"batch {heads} fields fields")
    outputs, _ = run(
        partial(_forward, sizes, training),
        partial(_backward, sizes) if training else None,
        [(inputs, "batch fields dim"), (weights, "dim projections")],
        [f"batch fields {heads * sizes[2]}", "kept_rows fields work"],
        [factors],
    )
    if sizes[2] > head_dim:
        outputs = tf.concat([part[:, :, :head_dim] for part in tf.split(outputs, heads, axis=2)], axis=2)
    return tf.cast(outputs, inputs.dtype)


def _forward(sizes: Sizes, training: bool, inputs: Array, weights: Array, kept: Array) -> list[Array]:
    (batch, fields, _), (heads, key_width, width) = inputs.shape, sizes
    outputs = empty(batch, fields, heads * width)
    works = empty(batch if training else 0, fields, heads * (2 * key_width + width + whole_lanes(fields)))
    in_parallel(_attend, shares(batch, _ROWS_A_SHARE), sizes, inputs, weights, kept, outputs, works)
    return [outputs, works]


def _backward(
    sizes: Sizes, upstream: Array, outputs: Array, works: Array, inputs: Array, weights: Array, kept: Array
) -> list[Array]:
    d_inputs, edges = empty(*inputs.shape), shares(len(inputs), _ROWS_A_SHARE)
    arguments = (sizes, inputs, widened(weights.T), kept, outputs, works, upstream, d_inputs)
    (d_weights,) = in_parallel(_unattend, edges, *arguments)
    return [d_inputs, d_weights]


@kernel
def _head(matrix: Array, head: int, sizes: Sizes) -> tuple[Array, Array, Array, Array]:
    """One head's query, key and value, and its share of the columns after the values."""
    heads, key_width, width = sizes
    query, key = head * key_width, (heads + head) * key_width
    value, rest = 2 * heads * key_width + head * width, heads * (2 * key_width + width)
    rest_width = (matrix.shape[1] - rest) // heads
    return (
        matrix[:, query : query + key_width],
        matrix[:, key : key + key_width],
        matrix[:, value : value + width],
        matrix[:, rest + head * rest_width : rest + (head + 1) * rest_width],
    )


@kernel
def _weigh(query: Array, key: Array, turned: Array, a: Array) -> None:
    matrices.transpose(query, turned)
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
def _attend(
    start: int, stop: int, sizes: Sizes, inputs: Array, w: Array, kept: Array, outputs: Array, works: Array
) -> None:
    fields, (heads, key_width, width) = inputs.shape[1], sizes
    weights, offset = widened(w), w.shape[1] - heads * width
    scratch, turned, dropped = room(fields, works.shape[2]), room(key_width, fields), room(fields, fields)
    for row in range(start, stop):
        following, output = min(row + 1, stop - 1), outputs[row]
        work = works[row] if len(works) else scratch
        upcoming = works[following] if len(works) else scratch
        product_fetching(inputs[row], weights, work[:, :offset], False, upcoming)
        product_fetching(inputs[row], weights[:, offset:], output, False, outputs[following])
        for head in range(heads):
            query, key, value, a = _head(work, head, sizes)
            _weigh(query, key, turned, a)
            if len(kept):
                _drop(a, kept[row, head], dropped)
                a = dropped
            result = output[:, head * width : (head + 1) * width]
            product_fetching(a[:, :fields].T, value, result, True, inputs[following])
        for field in range(fields):
            for column in range(0, output.shape[1], LANES):
                store(output, field, column, maximum(load(output, field, column), 0))


@kernel
def _unattend(
    start: int,
    stop: int,
    sizes: Sizes,
    inputs: Array,
    back: Array,
    kept: Array,
    outputs: Array,
    works: Array,
    upstream: Array,
    d_inputs: Array,
) -> tuple[Array]:
    (_, fields, dim), (heads, _, width) = inputs.shape, sizes
    turned, d_a, dropped = room(width, fields), room(fields, fields), room(fields, fields)
    d_projected, d_row, d_weights = room(fields, len(back)), room(fields, dim), room(dim, len(back))
    d_results = d_projected[:, len(back) - heads * width :]

    for row in range(start, stop):
        following, output, d_output = min(row + 1, stop - 1), outputs[row], upstream[row]
        for field in range(fields):
            for column in range(0, output.shape[1], LANES):
                active = where_positive(load(output, field, column), load(d_output, field, column))
                store(d_results, field, column, active)

        for head in range(heads):
            query, key, value, a = _head(works[row], head, sizes)
            d_query, d_key, d_value, d_result = _head(d_projected, head, sizes)
            matrices.transpose(d_result, turned)
            product_fetching(value, turned, d_a, False, inputs[row])
            if len(kept):
                _drop(a, kept[row, head], dropped)
                _drop(d_a, kept[row, head], d_a)
            used = dropped if len(kept) else a
            product_fetching(used[:, :fields], d_result, d_value, False, d_inputs[row])
            for column in range(0, a.shape[1], LANES):  # back through the softmax
                mean = filled(0)
                for k in range(fields):
                    mean += load(a, k, column) * load(d_a, k, column)
                for k in range(fields):
                    store(d_a, k, column, load(a, k, column) * (load(d_a, k, column) - mean))
            product(d_a[:, :fields], query, d_key, False)
            product_fetching(d_a[:, :fields].T, key, d_query, False, outputs[following])

        product_fetching(inputs[row].T, d_projected, d_weights, True, works[following])
        product_fetching(d_projected, back, d_row, False, upstream[following])
        matrices.copy(d_row[:, :dim], d_inputs[row])
    return (d_weights,)
