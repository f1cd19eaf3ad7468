"""Runs kernels from a TensorFlow graph, on several threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numba
import numpy as np
import tensorflow as tf

from keras_ctr.layers._common import Shape, Tensor
from keras_ctr.layers._kernels.matrices import Array

Named = tuple[Any, str]

_THREADS = tf.config.threading.get_intra_op_parallelism_threads() or numba.config.NUMBA_NUM_THREADS
_helpers = ThreadPoolExecutor(_THREADS, "keras_ctr")


def shares(count: int, at_least: int) -> Array:
    """The edges that cut `range(count)` into a share a thread, unless shares would be too small to pay."""
    parts = max(1, min(_THREADS, count // at_least))
    return np.arange(parts + 1) * count // parts


def in_parallel(kernel: Callable[..., Any], edges: Array, *arguments: Any) -> list[Array]:
    """Calls `kernel(start, stop, *arguments)` for each share, and adds up the tuples that they return."""
    first, *others = pairwise(edges.tolist())
    pending = [(share, _helpers.submit(kernel, *share, *arguments)) for share in others]
    results = [kernel(*first, *arguments)]
    for share, job in pending:  # on a busy machine a helper may not have started yet
        results.append(kernel(*share, *arguments) if job.cancel() else job.result())
    return [sum(parts[1:], parts[0]) for parts in zip(*(result or () for result in results), strict=True)]


def run(
    forward: Callable[..., Sequence[Array]],
    backward: Callable[..., Sequence[Array]],
    inputs: Sequence[Named],
    outputs: Sequence[str],
    constants: Sequence[Named] = (),
) -> list[Tensor]:
    """Makes a differentiable operation of two NumPy functions. It computes in float32.

    Args:
        forward: `(*inputs, *constants) -> outputs`. Only the first output carries a gradient.
        backward: `(its gradient, *outputs, *inputs, *constants) -> a gradient for each input`.
        inputs: Tensors and variables, each with the names of its axes, such as "batch dim". Axes of one name
            must be equally long, and a number stands for itself.
        outputs: The axes of each.
        constants: Further arguments, which get no gradient.
    """
    tensors = [tf.cast(tf.convert_to_tensor(value), tf.float32) for value, _ in inputs]
    others = [tf.convert_to_tensor(value) for value, _ in constants]
    axes = [names for _, names in (*inputs, *constants)]
    known = _sizes(axes, [tensor.shape for tensor in (*tensors, *others)])
    shapes = [
        [known.get(name, int(name) if name.isdigit() else None) for name in each.split()] for each in outputs
    ]

    def checked_forward(*arrays: Array) -> Sequence[Array]:
        _sizes(axes, [array.shape for array in arrays])
        return forward(*arrays)

    @tf.custom_gradient
    def operation(*tensors: Tensor) -> tuple[list[Tensor], Any]:
        results = _call(checked_forward, [*tensors, *others], shapes)

        def gradients(upstream: Tensor, *_: Tensor) -> list[Tensor]:
            upstream = tf.broadcast_to(upstream, tf.shape(results[0]))  # a tape's caller may supply any shape
            return _call(backward, [upstream, *results, *tensors, *others], [each.shape for each in tensors])

        return results, gradients

    return operation(*tensors)


def _call(function: Callable[..., Any], arguments: list[Tensor], shapes: Sequence[Any]) -> list[Tensor]:
    results = tf.numpy_function(function, arguments, [tf.float32] * len(shapes), stateful=False)
    return [tf.ensure_shape(*pair) for pair in zip(tf.nest.flatten(results), shapes, strict=True)]


def _sizes(axes: Sequence[str], shapes: Sequence[Shape]) -> dict[str, int]:
    """The length of each axis that has a known one."""
    sizes: dict[str, int] = {}
    for names, shape in zip(axes, shapes, strict=True):
        for name, size in zip(names.split(), shape, strict=True):
            if size is not None and sizes.setdefault(name, int(name) if name.isdigit() else size) != size:
                raise ValueError(
                    f"A tensor with the axes ({names}) has the shape {tuple(shape)}, but `{name}` is "
                    f"{sizes[name]} in the layer's other inputs or weights."
                )
    return sizes
