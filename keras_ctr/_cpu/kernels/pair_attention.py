"""AFM's attention over all pairs of fields, a block of one row's pairs at a time."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from keras_ctr._cpu.common import Tensor
from keras_ctr._cpu.kernels.buffers import empty
from keras_ctr._cpu.kernels.compiling import kernel
from keras_ctr._cpu.kernels.lanes import (
    LANES,
    exp,
    filled,
    load,
    maximum,
    positive_bits,
    store,
    total,
    where_set,
)
from keras_ctr._cpu.kernels.matrices import Array, copy, product, room, widened
from keras_ctr._cpu.kernels.running import in_parallel, run, shares

_ROWS_A_SHARE = 64
_BLOCK = 96  # pairs that stay in the fastest cache


def attend_to_pairs(
    fields: Tensor, weights: Tensor, bias: Tensor, projection: Tensor, training: bool = True
) -> Tensor:
    """`AttentionPooling` of the pairs of `(batch, fields, dim)`, with at least two fields."""
    vectors = [(tf.reshape(each, (1, -1)), "1 units") for each in (bias, projection)]
    inputs = [(fields, "batch fields dim"), (weights, "dim units"), *vectors]
    outputs = ["batch dim", "kept pairs", "kept words"]
    pooled, *_ = run(partial(_forward, training), _backward if training else None, inputs, outputs)
    return tf.cast(pooled, fields.dtype)


def _forward(training: bool, fields: Array, weights: Array, *vectors: Array) -> list[Array]:
    """For the backward pass it keeps the attention weights, and a bit for each hidden unit that is on."""
    (batch, count, dim), kept = fields.shape, len(fields) * training
    pairs, blocks = count * (count - 1) // 2, -(-weights.shape[1] // LANES)
    pooled, a, on = empty(batch, dim), empty(kept, pairs), empty(kept, -(-pairs * blocks // 2))
    in_parallel(
        _pool, shares(batch, _ROWS_A_SHARE), fields, weights, *vectors, (pooled, a, on.view(np.uint16))
    )
    return [pooled, a, on]


def _backward(
    upstream: Array, pooled: Array, a: Array, on: Array, fields: Array, weights: Array, bias: Array, h: Array
) -> list[Array]:
    results = upstream, pooled, a, on.view(np.uint16)
    d_fields, edges = empty(*fields.shape), shares(len(fields), _ROWS_A_SHARE)
    by_pair, by_unit = in_parallel(_unpool, edges, fields, weights, h, results, d_fields)
    # The kernel leaves out the factor h. And h * relu(W p + b) is linear in h, W and b where it is not zero.
    by_pair, by_unit = by_pair[:, : h.size], by_unit[:, : h.size]
    return [d_fields, by_pair * h, by_unit * h, (by_pair * weights).sum(0) + by_unit * bias]


@kernel
def _block_from(first: int, count: int) -> tuple[int, int]:
    """The field before which a block of pairs ends, and its size. It has all the pairs of each left field."""
    last, size = first + 1, count - 1 - first
    while last < count - 1 and size + count - 1 - last <= _BLOCK:
        size += count - 1 - last
        last += 1
    return last, size


@kernel
def _fill_pairs(e: Array, first: int, last: int, pairs: Array) -> None:
    for column in range(0, e.shape[1], LANES):
        pair = 0
        for i in range(first, last):
            left = load(e, i, column)
            for j in range(i + 1, len(e)):
                store(pairs, pair, column, left * load(e, j, column))
                pair += 1


@kernel
def _pool(start: int, stop: int, fields: Array, w: Array, bias: Array, h: Array, results: Any) -> None:
    (_, count, dim), (pooled, a, on) = fields.shape, results
    logits, bits = np.zeros(a.shape[1], np.float32), np.zeros(on.shape[1], np.uint16)
    weights, pairs, hidden = widened(w), room(_BLOCK + count, dim), room(_BLOCK + count, w.shape[1])
    for row in range(start, stop):
        e, first, top = fields[row], 0, 0
        logits[:] = 0
        while first < count - 1:
            last, size = _block_from(first, count)
            _fill_pairs(e, first, last, pairs)
            product(pairs[:size, :dim], weights, hidden, False)
            for column in range(0, hidden.shape[1], LANES):
                offset, factor = load(bias, 0, column), load(h, 0, column)
                own, own_bits = logits[top:], bits[column // LANES * len(logits) + top :]
                for pair in range(size):
                    sums = load(hidden, pair, column) + offset
                    own[pair] += total(maximum(sums, 0) * factor)
                    own_bits[pair] = positive_bits(sums)
            first, top = last, top + size
        _softmax(logits.reshape(1, -1))
        if len(a):
            copy(logits.reshape(1, -1), a[row:])
            for place in range(len(bits)):
                on[row, place] = bits[place]
        for column in range(0, dim, LANES):
            sums, pair = filled(0), 0
            for i in range(count - 1):
                partners = filled(0)
                for j in range(i + 1, count):
                    partners += load(e, j, column) * logits[np.uintp(pair)]
                    pair += 1
                sums += partners * load(e, i, column)
            store(pooled, row, column, sums)


@kernel
def _softmax(a: Array) -> None:
    """Of one row, in place."""
    highest, sums = a[0, 0], filled(0)
    for logit in a[0]:
        highest = max(highest, logit)
    for column in range(0, a.shape[1], LANES):
        store(a, 0, column, exp(load(a, 0, column) - highest))
        sums += load(a, 0, column)
    share = 1 / total(sums)
    for column in range(0, a.shape[1], LANES):
        store(a, 0, column, load(a, 0, column) * share)


@kernel
def _unpool(
    start: int, stop: int, fields: Array, w: Array, h: Array, results: Any, d_fields: Array
) -> tuple[Array, Array]:
    (_, count, dim), (upstream, pooled, a, on) = fields.shape, results
    back = widened(w.T)
    for unit in range(len(back)):
        for column in range(dim):
            back[unit, column] *= h[0, unit]
    pairs, hidden = room(_BLOCK + count, dim), room(_BLOCK + count, w.shape[1])
    d_a, d_row = np.zeros(len(pairs), np.float32), room(count, dim)
    by_pair, by_unit = room(dim, w.shape[1]), room(1, w.shape[1])

    for row in range(start, stop):
        e, first, top, mean = fields[row], 0, 0, np.float32(0)
        for column in range(0, dim, LANES):
            mean += total(load(pooled, row, column) * load(upstream, row, column))
            for i in range(count):
                store(d_row, i, column, filled(0))
        while first < count - 1:
            last, size = _block_from(first, count)
            own = a[row, top : top + size]
            _fill_pairs(e, first, last, pairs)
            d_a[:] = -mean
            for column in range(0, dim, LANES):
                d_pooled = load(upstream, row, column)
                for pair in range(size):
                    d_a[pair] += total(load(pairs, pair, column) * d_pooled)
            for column in range(0, hidden.shape[1], LANES):
                bits, sums = on[row, column // LANES * a.shape[1] + top :], filled(0)
                for pair in range(size):
                    d_hidden = where_set(bits[pair], own[pair] * d_a[pair])
                    store(hidden, pair, column, d_hidden)
                    sums += d_hidden
                store(by_unit, 0, column, load(by_unit, 0, column) + sums)
            product(pairs[:size, :dim].T, hidden, by_pair, True)
            product(hidden[:size, : len(back)], back, pairs, False)
            for column in range(0, dim, LANES):
                d_pooled, pair = load(upstream, row, column), 0
                for i in range(first, last):
                    left, d_left = load(e, i, column), load(d_row, i, column)
                    for j in range(i + 1, count):
                        d_pair = load(pairs, pair, column) + d_pooled * own[np.uintp(pair)]
                        d_left += d_pair * load(e, j, column)
                        store(d_row, j, column, load(d_row, j, column) + d_pair * left)
                        pair += 1
                    store(d_row, i, column, d_left)
            first, top = last, top + size
        copy(d_row[:, :dim], d_fields[row])
    return by_pair, by_unit
