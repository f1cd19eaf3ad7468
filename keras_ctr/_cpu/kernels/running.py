"""Runs kernels from a TensorFlow graph, on several threads."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import tensorflow as tf

from keras_ctr._cpu.common import Shape, Tensor
from keras_ctr._cpu.kernels import threads
from keras_ctr._cpu.kernels.matrices import Array

Named = tuple[Any, str]


def shares(count: int, at_least: int) -> Array:
    """Edges that cut `range(count)` into rounds of equal shares, one for each thread.

    A round takes half of what is left, so that threads of any speed end together.
    """
    edges, team = [0], threads.COUNT
    while team > 1 and (left := count - edges[-1]) >= 2 * team * at_least:
        edges += [edges[-1] + left // (2 * team) * i for i in range(1, team + 1)]
    left = count - edges[-1]
    last_round = min(team, left // at_least) or 1
    return np.array(edges + [edges[-1] + left * i // last_round for i in range(1, last_round + 1)])


def shares_of_rows(lengths: Array, events_at_least: int) -> Array:
    """`shares` of rows whose work is their number of events."""
    ends = np.cumsum(lengths)
    inner = np.searchsorted(ends, shares(int(lengths.sum()), events_at_least)[1:-1])
    return np.array([0, *inner, len(lengths)])


def in_parallel(kernel: Callable[..., Any], edges: Array, *arguments: Any) -> list[Array]:
    """Calls `kernel(start, stop, *arguments)` for each share, and adds up the tuples that they return."""
    waiting = iter(list(enumerate(pairwise(edges.tolist()))))
    results: list[Any] = [()] * (len(edges) - 1)  # in a fixed order, so that sums repeat exactly

    def work() -> None:
        for number, share in waiting:
            results[number] = kernel(*share, *arguments) or ()

    jobs = threads.start_helpers(work, len(results))
    work()
    for job in jobs:
        if not job.cancel():  # on a busy machine a helper may not have started yet
            job.result()
    return [sum(parts[1:], parts[0]) for parts in zip(*results, strict=True)]


def run(
    forward: Callable[..., Sequence[Array]],
    backward: Callable[..., Sequence[Array]] | None,
    inputs: Sequence[Named],
    outputs: Sequence[str],
    constants: Sequence[Named] = (),
    with_gradient: int = 1,
) -> list[Tensor]:
    """Makes a differentiable operation of two NumPy functions. It computes in float32.

    Args:
        forward: `(*inputs, *constants) -> outputs`.
        backward: `(*their gradients, *outputs, *inputs, *constants) -> a gradient for each input`, or None in
            inference.
        inputs: Tensors and variables, each with the names of its axes, such as "batch dim". Axes of one name
            must be equally long, and a number stands for itself.
        outputs: The axes of each.
        constants: Further arguments, which get no gradient.
        with_gradient: How many of the outputs, from the first on, carry a gradient.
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

    if backward is None:
        return _call(checked_forward, [*tensors, *others], shapes)

    @tf.custom_gradient
    def operation(*tensors: Tensor) -> tuple[list[Tensor], Any]:
        results = _call(checked_forward, [*tensors, *others], shapes)

        def gradients(*upstream: Tensor) -> list[Tensor]:
            # A tape's caller may supply any shape.
            given = [tf.broadcast_to(upstream[i], tf.shape(results[i])) for i in range(with_gradient)]
            return _call(backward, [*given, *results, *tensors, *others], [each.shape for each in tensors])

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
