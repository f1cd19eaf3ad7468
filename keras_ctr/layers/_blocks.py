"""The CPU path for layers whose intermediate values are far larger than their inputs.

A whole batch of them would not fit in the processor's cache. So a few rows at a time go through one
XLA-compiled function, and the backward pass computes them again rather than storing them.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any

import tensorflow as tf

from keras_ctr.layers._common import Tensor

# function(rows, *weights, *extras, **options), where each row's result depends on that row alone
RowFunction = Callable[..., Tensor]

_FLOATS_PER_BLOCK = 400_000
_MAX_BLOCK_ROWS = 256


def spare_rows(count: Tensor) -> Tensor:
    """How many rows bring `count` up to one of 16 sizes a doubling, since XLA compiles for each size."""
    powers = tf.constant([2**exponent for exponent in range(8, 27)])
    stride = tf.reduce_max(tf.where(powers <= count // 16, powers, powers[0]))
    return -count % stride


@lru_cache(maxsize=64)
def _compiled(function: RowFunction, options: tuple[tuple[str, Hashable], ...]) -> tuple[Any, Any]:
    def forward(rows: Tensor, weights: list[Tensor], extras: list[Tensor]) -> Tensor:
        return function(rows, weights, *extras, **dict(options))

    def backward(rows: Tensor, weights: list[Tensor], extras: list[Tensor], upstream: Tensor) -> list[Tensor]:
        result = forward(rows, weights, extras)
        return tf.gradients(result, [rows, *weights], upstream, unconnected_gradients="zero")

    return tuple(tf.function(f, jit_compile=True, autograph=False) for f in (forward, backward))


def in_blocks(
    function: RowFunction,
    rows: Tensor,
    weights: Sequence[Tensor],
    extras: Sequence[Tensor | None] = (),
    *,
    floats_per_row: int,
    **options: Hashable,
) -> Tensor:
    """Compute `function(rows, weights, *extras, **options)` a block of rows at a time.

    Args:
        function: Each row of its result depends on that row alone.
        rows: The batch.
        weights: Shared by all rows.
        extras: Further tensors with a row each, such as masks. They get no gradient.
        floats_per_row: The size of the largest intermediate value, which sets the size of a block.
        options: Python values that `function` is compiled for.
    """
    forward, backward = _compiled(function, tuple(options.items()))
    size = min(_MAX_BLOCK_ROWS, 2 ** max(0, (_FLOATS_PER_BLOCK // floats_per_row).bit_length() - 1))
    batch = tf.shape(rows)[0]
    count = (batch + size - 1) // size

    def split(tensor: Tensor) -> Tensor:
        # Every block has one shape, so that XLA compiles once.
        padding = [(0, count * size - batch)] + [(0, 0)] * (len(tensor.shape) - 1)
        return tf.reshape(tf.pad(tensor, padding), (count, size, *tensor.shape[1:]))

    def join(blocks: Tensor) -> Tensor:
        return tf.reshape(blocks, (-1, *blocks.shape[2:]))[:batch]

    split_extras = [None if extra is None else split(extra) for extra in extras]

    def extras_at(index: Tensor) -> list[Tensor | None]:
        return [None if extra is None else extra[index] for extra in split_extras]

    def each_block(body: Callable[[Tensor], Any], dtypes: Any) -> Any:
        return tf.map_fn(body, tf.range(count), fn_output_signature=dtypes, parallel_iterations=32)

    @tf.custom_gradient
    def run(rows: Tensor, *weights: Tensor) -> tuple[Tensor, object]:
        blocks = split(rows)

        def gradients(upstream: Tensor) -> list[Tensor]:
            upstream = split(tf.convert_to_tensor(upstream))
            of_rows, *of_weights = each_block(
                lambda i: backward(blocks[i], list(weights), extras_at(i), upstream[i]),
                [tensor.dtype for tensor in (rows, *weights)],
            )
            return [join(of_rows), *(tf.reduce_sum(parts, axis=0) for parts in of_weights)]

        return join(
            each_block(lambda i: forward(blocks[i], list(weights), extras_at(i)), rows.dtype)
        ), gradients

    return run(rows, *(tf.convert_to_tensor(weight) for weight in weights))
