"""Answers a request a few users at a time, since the server may have merged many requests into it."""

from collections.abc import Callable, Mapping

import tensorflow as tf

Tensors = dict[str, tf.Tensor]


def in_chunks(
    compute: Callable[[Tensors], Tensors], inputs: Tensors, size: tf.Tensor, dtypes: Mapping[str, tf.DType]
) -> Tensors:
    """Joins the matrices that `compute` gives for each `size` rows, so that memory is that of one chunk."""
    chunks = -(-tf.shape(next(iter(inputs.values())))[0] // size)

    def advance(chunk: tf.Tensor, parts: dict[str, tf.TensorArray]) -> tuple[tf.Tensor, object]:
        outputs = compute({name: each[chunk * size : (chunk + 1) * size] for name, each in inputs.items()})
        return chunk + 1, {name: part.write(chunk, outputs[name]) for name, part in parts.items()}

    empty = {
        name: tf.TensorArray(dtype, chunks, infer_shape=False, element_shape=(None, None))
        for name, dtype in dtypes.items()
    }
    _, parts = tf.while_loop(lambda chunk, _: chunk < chunks, advance, (0, empty), parallel_iterations=1)
    return {name: part.concat() for name, part in parts.items()}
