"""The raw inputs of a signature, and the checks on their shapes that the graph itself makes.

The server never compares a request with the declared shapes, and TensorFlow would broadcast a wrong one
into a wrong answer. `tf.rank` and `tf.shape` are answered from the declaration while tracing, so the
checks use the raw ops.
"""

from collections.abc import Iterable, Mapping, Sequence

import tensorflow as tf

from keras_ctr.export.description import MAX_REQUEST_ROWS, ServedColumn, parallel_histories

# For each column, the names of the axes that come before a list's own.
Layout = Mapping[ServedColumn, tuple[str, ...]]


def row_layout(columns: Iterable[ServedColumn]) -> Layout:
    return dict.fromkeys(columns, ("rows",))


def rank_layout(columns: Iterable[ServedColumn]) -> Layout:
    return {
        column: ("users", "candidates") if column.candidate else ("users",)
        for column in columns
        if not column.is_shown
    }


def input_specs(layout: Layout) -> list[tf.TensorSpec]:
    return [
        tf.TensorSpec([None] * (len(axes) + column.is_list), column.dtype, column.input)
        for column, axes in layout.items()
    ]


def guard(
    layout: Layout, tensors: Sequence[tf.Tensor], limit: int = MAX_REQUEST_ROWS
) -> tuple[dict[str, tf.Tensor], dict[str, tf.Tensor]]:
    """Returns the tensors by column name, usable only once they have passed, and the size of each axis."""
    ranked = {
        column: _require_rank(tensor, column.input, (*axes, "length") if column.is_list else axes)
        for (column, axes), tensor in zip(layout.items(), tensors, strict=True)
    }
    shapes = {column: tf.unstack(tf.raw_ops.Shape(input=tensor)) for column, tensor in ranked.items()}
    sizes, checks = {}, []
    all_axes = max(layout.values(), key=len)
    for position, axis in enumerate(all_axes):
        along = {column: shapes[column][position] for column, axes in layout.items() if axis in axes}
        sizes[axis] = next(iter(along.values()))
        checks += _require_equal(along, f"must have the same number of {axis}")
    for histories in parallel_histories(layout):
        lengths = {column: shapes[column][-1] for column in histories}
        what = "describe one list" if histories[0].is_shown else "are parallel histories"
        checks += _require_equal(lengths, f"{what} and must be padded to one length")
    checks += [_require_size(size, axis, limit) for axis, size in sizes.items()]
    with tf.control_dependencies(checks):
        passed = {column.name: tf.identity(tensor) for column, tensor in ranked.items()}
        return passed, {axis: tf.identity(size) for axis, size in sizes.items()}


def guard_strings(tensor: tf.Tensor, name: str, limit: int = MAX_REQUEST_ROWS) -> tf.Tensor:
    """Guards a signature's only input, which has one string a row."""
    tensor = _require_rank(tensor, name, ["rows"])
    with tf.control_dependencies([_require_size(tf.size(tensor), "rows", limit)]):
        return tf.identity(tensor)


def _require_rank(tensor: tf.Tensor, name: str, axes: Sequence[str]) -> tf.Tensor:
    check = tf.debugging.Assert(
        tf.equal(tf.raw_ops.Rank(input=tensor), len(axes)),
        [f"Input {name} must have the shape ({', '.join(axes)}), but it has", tf.raw_ops.Shape(input=tensor)],
        summarize=8,
    )
    with tf.control_dependencies([check]):
        return tf.identity(tensor)


def _require_size(size: tf.Tensor, axis: str, limit: int) -> tf.Operation:
    return tf.debugging.Assert(
        tf.logical_and(size >= 1, size <= limit),
        [f"A request must hold 1 to {limit:,} {axis}, but this one holds", size],
    )


def _require_equal(sizes: Mapping[ServedColumn, tf.Tensor], rule: str) -> list[tf.Operation]:
    (first, expected), *others = sizes.items()
    return [
        tf.debugging.Assert(
            tf.equal(size, expected),
            [f"Inputs {first.input} and {column.input} {rule}, but they have", expected, size],
        )
        for column, size in others
    ]
