"""The plain layout for sequences, `(batch, time, ...)`, and the interface of both layouts."""

from collections.abc import Callable

from keras import ops

from keras_ctr._cpu import switch
from keras_ctr._cpu.common import Tensor

# inputs -> the work on them that does not depend on the state, done for all events at once
Prepare = Callable[..., list[Tensor]]
# (one time step of each prepared input, state) -> new state
Step = Callable[[list[Tensor], Tensor], Tensor]


def masked_softmax(scores: Tensor, mask: Tensor | None = None) -> Tensor:
    """Softmax over the last axis, in float32. Masked positions get 0, even if that is all of them."""
    scores = ops.cast(scores, "float32")
    if mask is not None:
        scores = ops.where(ops.cast(mask, "bool"), scores, -1e30)
    # Keras warns of a softmax over one position, which is right here (two fields make one pair).
    weights = ops.exp(scores - scores) if scores.shape[-1] in (0, 1) else ops.softmax(scores)
    return weights if mask is None else weights * ops.cast(mask, "float32")


class PaddedEvents:
    def __init__(self, mask: Tensor) -> None:
        self.mask = mask  # (batch, time), true at real events
        self.real: Tensor | None = mask  # which packed entries are real events, or None if all are

    def pack(self, padded: Tensor) -> Tensor:
        """From `(batch, time, ...)` to this layout. Whatever the padding held is gone."""
        mask = self.mask if len(padded.shape) == 2 else ops.expand_dims(self.mask, -1)
        return ops.where(mask, padded, ops.zeros((), dtype=padded.dtype))

    def unpack(self, packed: Tensor) -> Tensor:
        """From this layout to `(batch, time, ...)`, with zeros as padding."""
        return self.pack(packed)

    def unpack_columns(self, packed: Tensor) -> list[Tensor]:
        """`unpack` for each of the columns in `(..., columns, dim)`."""
        return [self.unpack(column) for column in ops.unstack(packed, axis=-2)]

    def spread(self, per_row: Tensor) -> Tensor:
        """Give each event the vector of its row."""
        return ops.expand_dims(per_row, 1)

    def sum(self, packed: Tensor) -> Tensor:
        """Add up each row's events."""
        return ops.sum(self.pack(packed), axis=1)

    def softmax(self, packed: Tensor, training: bool | None) -> Tensor:
        """Over each row's events."""
        return self.pack(ops.cast(masked_softmax(self.unpack(packed), self.mask), packed.dtype))

    def weighted_sum(self, packed: Tensor, weights: Tensor, training: bool | None) -> Tensor:
        """Add up each row's events, each times its own number."""
        return self.sum(ops.expand_dims(weights, -1) * packed)

    def dot(self, packed: Tensor, per_row: Tensor, training: bool | None) -> Tensor:
        """Each event's dot product with the vector of its row."""
        return ops.sum(packed * self.spread(per_row), axis=-1)

    def mean(self, packed: Tensor) -> Tensor:
        """Average each row's events. A row with none gives zeros."""
        counts = ops.sum(ops.cast(self.mask, "float32"), axis=1, keepdims=True)
        return ops.cast(self.sum(ops.cast(packed, "float32")) / ops.maximum(counts, 1.0), packed.dtype)

    def rotate(self, packed: Tensor, shift: Tensor) -> Tensor:
        """Give each event the entry of the event `shift` places on, counting the whole batch's as a ring."""
        real = ops.cast(ops.reshape(self.mask, (-1,)), "int32")
        ranks, size = ops.cumsum(real) - 1, ops.size(real)
        # The place of each rank. XLA would turn a search for it into a comparison of all with all.
        places = ops.segment_sum(ops.arange(size) * real, ops.maximum(ranks, 0), size)
        shifted = ops.take(places, (ranks + shift) % ops.maximum(ops.sum(real), 1))
        flat = ops.reshape(packed, (-1, packed.shape[-1]))
        return ops.reshape(ops.take(flat, shifted, axis=0), ops.shape(packed))

    def scan(
        self, prepare: Prepare, step: Step, inputs: list[Tensor], start: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run a recurrence. Returns the state after each event, and each row's last."""

        def advance(state: Tensor, now: list[Tensor]) -> Tensor:
            return ops.where(now[0], step(now[1:], state), state)

        by_time = [
            ops.transpose(tensor, (1, 0, 2)) for tensor in (ops.expand_dims(self.mask, -1), *prepare(*inputs))
        ]
        if switch.on_tensorflow():
            import tensorflow as tf

            # In a copy of the scope: a `tf.scan` that fails leaves it unfit for any later strategy.
            with tf.compat.v1.variable_scope(tf.compat.v1.get_variable_scope(), auxiliary_name_scope=False):
                states = tf.scan(advance, by_time, start)  # XLA cannot compile the gradient of `ops.scan`
        else:
            _, states = ops.scan(lambda state, now: (advance(state, now),) * 2, start, by_time)
        return ops.transpose(states, (1, 0, 2)), states[-1]
