"""The CPU layout for sequences: real events only, so that padding costs nothing."""

import keras
import tensorflow as tf

from keras_ctr.layers._common import Tensor
from keras_ctr.layers._events import PaddedEvents, Step


def _take(values: Tensor, indices: Tensor) -> Tensor:
    """`tf.gather` with a dense gradient, which TensorFlow would otherwise make late and with a warning."""

    @tf.custom_gradient
    def take(source: Tensor) -> tuple[Tensor, object]:
        size = tf.shape(source)[0]

        def backward(upstream: Tensor) -> Tensor:
            return tf.math.unsorted_segment_sum(upstream, indices, size)

        return tf.gather(source, indices), backward

    return take(values)


class PackedEvents(PaddedEvents):
    def __init__(self, mask: Tensor) -> None:
        self.mask = mask
        self.real = None
        self._places = tf.cast(tf.where(mask), tf.int32)  # (events, 2): row and time
        self._rows = self._places[:, 0]

    def pack(self, padded: Tensor) -> Tensor:
        return tf.gather_nd(padded, self._places)

    def unpack(self, packed: Tensor) -> Tensor:
        shape = tf.concat([tf.shape(self.mask), tf.shape(packed)[1:]], axis=0)
        padded = tf.scatter_nd(self._places, packed, shape)
        padded.set_shape(self.mask.shape.concatenate(packed.shape[1:]))
        return padded

    def spread(self, per_row: Tensor) -> Tensor:
        return _take(per_row, self._rows)

    def sum(self, packed: Tensor) -> Tensor:
        return tf.math.unsorted_segment_sum(packed, self._rows, tf.shape(self.mask)[0])

    def draw(self, packed: Tensor, seed: keras.random.SeedGenerator) -> Tensor:
        count = tf.size(self._rows)
        return _take(packed, keras.random.randint((count,), 0, tf.maximum(count, 1), seed=seed))

    def scan(self, step: Step, inputs: list[Tensor], units: int) -> tuple[Tensor, Tensor]:
        # With the longest rows first, the rows that still have events at a step are a prefix of the batch.
        lengths = tf.reduce_sum(tf.cast(self.mask, tf.int32), axis=1)
        row_rank = tf.math.invert_permutation(tf.argsort(lengths, direction="DESCENDING"))
        steps = tf.maximum(tf.reduce_max(lengths), 1)
        live = tf.reduce_sum(tf.cast(tf.range(steps)[:, None] < lengths, tf.int32), axis=1)
        ends = tf.cumsum(lengths)
        event_step = tf.range(tf.size(self._rows)) - tf.gather(ends - lengths, self._rows)
        to_step_order = tf.gather(tf.cumsum(live, exclusive=True), event_step) + tf.gather(
            row_rank, self._rows
        )
        from_step_order = tf.math.invert_permutation(to_step_order)

        def per_step(width: int) -> tf.TensorArray:
            return tf.TensorArray(inputs[0].dtype, steps, element_shape=(None, width), infer_shape=False)

        pieces = [per_step(x.shape[-1]).split(_take(x, from_step_order), live) for x in inputs]

        def advance(time: Tensor, state: Tensor, states: tf.TensorArray) -> tuple[Tensor, ...]:
            state = step([piece.read(time) for piece in pieces], state[: live[time]])
            return time + 1, state, states.write(time, state)

        _, _, states = tf.while_loop(
            lambda time, *_: time < steps,
            advance,
            (0, tf.zeros((live[0], units), inputs[0].dtype), per_step(units)),
            shape_invariants=(tf.TensorShape(()), tf.TensorShape((None, units)), tf.TensorShape(None)),
        )
        states = _take(states.concat(), to_step_order)
        after_start = tf.pad(states, ((1, 0), (0, 0)))  # row 0 is the state of a row without events
        return states, _take(after_start, tf.where(lengths > 0, ends, 0))
