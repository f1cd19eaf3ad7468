"""The CPU layout for sequences: real events only, so that padding costs nothing."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_ctr._cpu import switch
from keras_ctr._cpu.common import Tensor
from keras_ctr._cpu.padded_events import PaddedEvents, Prepare, Step


def _linear(
    forward: Callable[[Tensor], Tensor], backward: Callable[[Tensor], Tensor], values: Tensor
) -> Tensor:
    """Apply a linear map whose transpose we can compute faster than TensorFlow's general gradient does."""
    return tf.custom_gradient(lambda source: (forward(source), backward))(values)


def _take(values: Tensor, indices: Tensor) -> Tensor:
    size = tf.shape(values)[0]
    return _linear(
        lambda x: tf.gather(x, indices), lambda g: tf.math.unsorted_segment_sum(g, indices, size), values
    )


def _permute(values: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
    return _linear(lambda x: tf.gather(x, order), lambda g: tf.gather(g, inverse), values)


def _same(first: Tensor, second: Tensor) -> bool:
    """Whether a graph derives two masks, or their places, from the same tensor in the same way."""
    a, b = first.op, second.op
    is_alike = a.type == b.type and a.type in ("Cast", "Const", "NotEqual", "Where")
    is_alike = is_alike and a.node_def.attr == b.node_def.attr
    return first is second or (is_alike and all(map(_same, a.inputs, b.inputs)))


class PackedEvents(PaddedEvents):
    def __init__(self, mask: Tensor) -> None:
        self.mask = mask
        self.real = None
        self._places = tf.cast(tf.where(mask), tf.int32)  # (events, 2): row and time
        self._rows = self._places[:, 0]

    def pack(self, padded: Tensor) -> Tensor:
        packed = self._before_unpacking(padded) if switch.kernels_enabled() else None
        return tf.gather_nd(padded, self._places) if packed is None else packed

    def _before_unpacking(self, padded: Tensor) -> Tensor | None:
        """Reads the graph back to the `unpack` of these same events, through joins and constant factors.

        TensorFlow then prunes the padded tensors in between, if nothing else reads them.
        """
        if not (tf.is_symbolic_tensor(padded) and tf.is_symbolic_tensor(self._places)):
            return None
        kind, inputs = padded.op.type, list(padded.op.inputs)
        if kind == "ScatterNd":
            return inputs[1] if _same(inputs[0], self._places) else None
        if kind == "Identity" or (kind == "Mul" and inputs[1].shape.rank == 0):
            packed = self._before_unpacking(inputs[0])
            return packed if packed is None or kind == "Identity" else packed * inputs[1]
        if kind != "ConcatV2" or padded.shape.rank != 3 or tf.get_static_value(inputs[-1]) not in (-1, 2):
            return None
        parts: list[Any] = [self._before_unpacking(part) for part in inputs[:-1]]
        if any(part is None for part in parts):
            return None
        source = parts[0].op  # Parallel histories come from one gather, and already lie side by side.
        if source.type == "Unpack" and source.get_attr("axis") in (-2, 1):
            is_whole = list(map(id, source.outputs)) == list(map(id, parts))
            if is_whole and padded.shape[2]:
                return tf.reshape(source.inputs[0], [-1, padded.shape[2]])
        return tf.concat(parts, axis=-1)

    def unpack(self, packed: Tensor) -> Tensor:
        shape = tf.concat([tf.shape(self.mask), tf.shape(packed)[1:]], axis=0)
        padded = tf.scatter_nd(self._places, packed, shape)
        padded.set_shape(self.mask.shape.concatenate(packed.shape[1:]))
        return padded

    def spread(self, per_row: Tensor) -> Tensor:
        return _linear(self._spread, self._sum, per_row)

    def sum(self, packed: Tensor) -> Tensor:
        return _linear(self._sum, self._spread, packed)

    def softmax(self, packed: Tensor, training: bool | None) -> Tensor:
        if not switch.kernels_apply(training):
            return super().softmax(packed, training)
        logits = tf.cast(packed, tf.float32)
        powers = tf.exp(logits - self._spread(tf.math.segment_max(tf.stop_gradient(logits), self._rows)))
        return tf.cast(powers / self.spread(self.sum(powers)), packed.dtype)

    def weighted_sum(self, packed: Tensor, weights: Tensor, training: bool | None) -> Tensor:
        if not switch.kernels_apply(training):
            return super().weighted_sum(packed, weights, training)
        from keras_ctr._cpu.kernels import pooling

        return pooling.weighted_sum(packed, weights, self.lengths())

    def dot(self, packed: Tensor, per_row: Tensor, training: bool | None) -> Tensor:
        if not switch.kernels_apply(training):
            return super().dot(packed, per_row, training)
        from keras_ctr._cpu.kernels import pooling

        return pooling.dot(packed, per_row, self.lengths())

    def _spread(self, per_row: Tensor) -> Tensor:
        return tf.gather(per_row, self._rows)

    def _sum(self, packed: Tensor) -> Tensor:
        if packed.dtype != tf.float32:
            return tf.cast(self._sum(tf.cast(packed, tf.float32)), packed.dtype)
        every_event = tf.range(tf.size(self._rows))
        return tf.sparse.segment_sum(packed, every_event, self._rows, num_segments=tf.shape(self.mask)[0])

    def rotate(self, packed: Tensor, shift: Tensor) -> Tensor:
        cut = shift % tf.maximum(tf.size(self._rows), 1)
        return tf.concat(tf.split(packed, [cut, -1])[::-1], axis=0)

    def scan(
        self, prepare: Prepare, step: Step, inputs: list[Tensor], start: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Only from a `start` of zeros."""
        # With the longest rows first, the rows that still have events at a step are a prefix of the batch.
        lengths, units = self.lengths(), start.shape[-1]
        row_rank = tf.math.invert_permutation(tf.argsort(lengths, direction="DESCENDING"))
        steps = tf.maximum(tf.reduce_max(lengths), 1)
        live = tf.reduce_sum(tf.cast(tf.range(steps)[:, None] < lengths, tf.int32), axis=1)
        ends = tf.cumsum(lengths)
        event_step = tf.range(tf.size(self._rows)) - tf.gather(ends - lengths, self._rows)
        to_row_order = tf.gather(tf.cumsum(live, exclusive=True), event_step) + tf.gather(
            row_rank, self._rows
        )
        to_step_order = tf.math.invert_permutation(to_row_order)

        def per_step(width: int) -> tf.TensorArray:
            return tf.TensorArray(inputs[0].dtype, steps, element_shape=(None, width), infer_shape=False)

        prepared = prepare(*(_permute(tensor, to_step_order, to_row_order) for tensor in inputs))
        pieces = [per_step(tensor.shape[-1]).split(tensor, live) for tensor in prepared]

        def advance(time: Tensor, state: Tensor, states: tf.TensorArray) -> tuple[Tensor, ...]:
            state = step([piece.read(time) for piece in pieces], tf.split(state, [live[time], -1])[0])
            return time + 1, state, states.write(time, state)

        _, _, states = tf.while_loop(
            lambda time, *_: time < steps,
            advance,
            (0, tf.zeros((live[0], units), inputs[0].dtype), per_step(units)),
            shape_invariants=(tf.TensorShape(()), tf.TensorShape((None, units)), tf.TensorShape(None)),
        )
        states = _permute(states.concat(), to_row_order, to_step_order)
        return states, self.last(states)

    def lengths(self) -> Tensor:
        return tf.reduce_sum(tf.cast(self.mask, tf.int32), axis=1)

    def last(self, packed: Tensor) -> Tensor:
        """Each row's last entry, or zeros for a row without events."""
        lengths = self.lengths()
        return _take(tf.pad(packed, ((1, 0), (0, 0))), tf.where(lengths > 0, tf.cumsum(lengths), 0))
