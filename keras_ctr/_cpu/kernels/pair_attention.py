"""AFM's attention over all pairs of fields, a row at a time."""

import tensorflow as tf

from keras_ctr._cpu.common import Tensor
from keras_ctr._cpu.kernels.buffers import empty
from keras_ctr._cpu.kernels.compiling import kernel
from keras_ctr._cpu.kernels.lanes import LANES, exp, filled, load, maximum, store, total, where_positive
from keras_ctr._cpu.kernels.matrices import Array, product, room, widened
from keras_ctr._cpu.kernels.running import in_parallel, run, shares

_ROWS_A_SHARE = 64


def attend_to_pairs(fields: Tensor, weights: Tensor, bias: Tensor, projection: Tensor) -> Tensor:
    """`AttentionPooling` of the pairs of `(batch, fields, dim)`, with at least two fields."""
    vectors = [(tf.reshape(each, (1, -1)), "1 units") for each in (bias, projection)]
    inputs = [(fields, "batch fields dim"), (weights, "dim units"), *vectors]
    (pooled,) = run(_forward, _backward, inputs, ["batch dim"])
    return tf.cast(pooled, fields.dtype)


def _forward(fields: Array, *weights: Array) -> list[Array]:
    pooled = empty(len(fields), fields.shape[2])
    in_parallel(_pool, shares(len(fields), _ROWS_A_SHARE), fields, *weights, pooled)
    return [pooled]


def _backward(upstream: Array, _: Array, fields: Array, weights: Array, bias: Array, h: Array) -> list[Array]:
    d_fields, edges = empty(*fields.shape), shares(len(fields), _ROWS_A_SHARE)
    by_pair, by_unit = in_parallel(_unpool, edges, fields, weights, bias, h, upstream, d_fields)
    # The kernel leaves out the factor h. And h * relu(W p + b) is linear in h, W and b where it is not zero.
    by_pair, by_unit = by_pair[:, : h.size], by_unit[:, : h.size]
    return [d_fields, by_pair * h, by_unit * h, (by_pair * weights).sum(0) + by_unit * bias]


@kernel
def _score(
    fields: Array, weights: Array, bias: Array, h: Array, pairs: Array, hidden: Array, a: Array
) -> None:
    """Fills in one row's `pairs`, their `hidden = W p` and their attention weights `a`."""
    for column in range(0, fields.shape[1], LANES):
        pair = 0
        for i in range(len(fields)):
            left = load(fields, i, column)
            for j in range(i + 1, len(fields)):
                store(pairs, pair, column, left * load(fields, j, column))
                pair += 1
    product(pairs[:, : fields.shape[1]], weights, hidden, False)

    a[0] = 0
    for column in range(0, hidden.shape[1], LANES):
        offset, factor = load(bias, 0, column), load(h, 0, column)
        for pair in range(len(pairs)):
            a[0, pair] += total(maximum(load(hidden, pair, column) + offset, 0) * factor)

    highest = a[0, 0]
    for logit in a[0]:
        highest = max(highest, logit)
    sums = filled(0)
    for column in range(0, len(pairs), LANES):
        store(a, 0, column, exp(load(a, 0, column) - highest))
        sums += load(a, 0, column)
    share = 1 / total(sums)
    for column in range(0, len(pairs), LANES):
        store(a, 0, column, load(a, 0, column) * share)


@kernel
def _room_for_pairs(fields: Array, weights: Array) -> tuple[Array, Array, Array]:
    count = fields.shape[1] * (fields.shape[1] - 1) // 2
    return room(count, fields.shape[2]), room(count, weights.shape[1]), room(1, count)[:, :count]


@kernel
def _pool(start: int, stop: int, fields: Array, w: Array, bias: Array, h: Array, pooled: Array) -> None:
    weights = widened(w)
    pairs, hidden, a = _room_for_pairs(fields, w)
    for row in range(start, stop):
        _score(fields[row], weights, bias, h, pairs, hidden, a)
        for column in range(0, pooled.shape[1], LANES):
            sums = filled(0)
            for pair in range(len(pairs)):
                sums += load(pairs, pair, column) * a[0, pair]
            store(pooled, row, column, sums)


@kernel
def _unpool(
    start: int, stop: int, fields: Array, w: Array, bias: Array, h: Array, upstream: Array, d_fields: Array
) -> tuple[Array, Array]:
    _, count, dim = fields.shape
    weights, back = widened(w), widened(w.T)
    for unit in range(len(back)):
        for column in range(dim):
            back[unit, column] *= h[0, unit]
    pairs, hidden, a = _room_for_pairs(fields, w)
    d_a, d_row = room(1, len(pairs)), room(count, dim)
    by_pair, by_unit = room(dim, w.shape[1]), room(1, w.shape[1])

    for row in range(start, stop):
        e = fields[row]
        _score(e, weights, bias, h, pairs, hidden, a)
        d_a[0] = 0
        for column in range(0, dim, LANES):
            d_pooled = load(upstream, row, column)
            for pair in range(len(pairs)):
                d_a[0, pair] += total(load(pairs, pair, column) * d_pooled)
        sums = filled(0)
        for column in range(0, len(pairs), LANES):
            sums += load(a, 0, column) * load(d_a, 0, column)
        mean = total(sums)

        for column in range(0, hidden.shape[1], LANES):
            offset, sums = load(bias, 0, column), filled(0)
            for pair in range(len(pairs)):
                d_hidden = where_positive(
                    load(hidden, pair, column) + offset, a[0, pair] * (d_a[0, pair] - mean)
                )
                store(hidden, pair, column, d_hidden)
                sums += d_hidden
            store(by_unit, 0, column, load(by_unit, 0, column) + sums)
        product(pairs[:, :dim].T, hidden, by_pair, True)
        product(hidden[:, : len(back)], back, pairs, False)

        for column in range(0, dim, LANES):
            d_pooled, pair = load(upstream, row, column), 0
            for i in range(count):
                store(d_row, i, column, filled(0))
            for i in range(count):
                left, d_left = load(e, i, column), load(d_row, i, column)
                for j in range(i + 1, count):
                    d_pair = load(pairs, pair, column) + d_pooled * a[0, pair]
                    d_left += d_pair * load(e, j, column)
                    store(d_row, j, column, load(d_row, j, column) + d_pair * left)
                    pair += 1
                store(d_fields[row], i, column, d_left)
    return by_pair, by_unit
