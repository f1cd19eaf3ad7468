"""The CPU layout for sequences: real events only, so that padding costs nothing."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from keras_ctr._cpu import switch
from keras_ctr._cpu.events import PaddedEvents, Prepare, Step
from keras_ctr.layers.common import Tensor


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


def hand_over(parts: Sequence[Tensor], joined: Tensor, join: Callable[[list[Tensor]], Tensor]) -> None:
    """Let `pack(joined)` use the events that `parts` were unpacked from. They ride along like a mask."""
    if tf.executing_eagerly() or not all(hasattr(part, "_ctr_unpacked_from") for part in parts):
        return
    packed = [part._ctr_unpacked_from for part in parts]
    columns, side_by_side = getattr(parts[0], "_ctr_read_with", ([], None))
    joined._ctr_packed = join([side_by_side] if list(map(id, columns)) == list(map(id, packed)) else packed)


class PackedEvents(PaddedEvents):
    def __init__(self, mask: Tensor) -> None:
        self.mask = mask
        self.real = None
        self._places = tf.cast(tf.where(mask), tf.int32)  # (events, 2): row and time
        self._rows = self._places[:, 0]

    def pack(self, padded: Tensor) -> Tensor:
        return padded._ctr_packed if hasattr(padded, "_ctr_packed") else tf.gather_nd(padded, self._places)

    def unpack(self, packed: Tensor) -> Tensor:
        shape = tf.concat([tf.shape(self.mask), tf.shape(packed)[1:]], axis=0)
        padded = tf.scatter_nd(self._places, packed, shape)
        padded.set_shape(self.mask.shape.concatenate(packed.shape[1:]))
        padded._ctr_unpacked_from = packed
        return padded

    def unpack_columns(self, packed: Tensor) -> list[Tensor]:
        parts = super().unpack_columns(packed)
        side_by_side = tf.reshape(packed, [-1, packed.shape[1] * packed.shape[2]])  # joined, with no copy
        parts[0]._ctr_read_with = [part._ctr_unpacked_from for part in parts], side_by_side
        return parts

    def spread(self, per_row: Tensor) -> Tensor:
        return _linear(self._spread, self._sum, per_row)

    def sum(self, packed: Tensor) -> Tensor:
        return _linear(self._sum, self._spread, packed)

    def weighted_sum(self, packed: Tensor, weights: Tensor, training: bool | None) -> Tensor:
        if not switch.use_kernels(training):
            return super().weighted_sum(packed, weights, training)
        from keras_ctr._cpu.kernels import pooling

        return pooling.weighted_sum(packed, weights, self.lengths())

    def dot(self, packed: Tensor, per_row: Tensor, training: bool | None) -> Tensor:
        if not switch.use_kernels(training):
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

    def scan(self, prepare: Prepare, step: Step, inputs: list[Tensor], units: int) -> tuple[Tensor, Tensor]:
        # With the longest rows first, the rows that still have events at a step are a prefix of the batch.
        lengths = self.lengths()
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
