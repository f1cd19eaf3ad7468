"""The network as traced functions of packed rows, for itself and for an explorer beside it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_ctr import _compat
from keras_ctr.agents import exploration
from keras_ctr.agents.layout import Layout
from keras_ctr.features.encoder import stack
from keras_ctr.features.tracing import traced

ROWS = tf.TensorSpec((None, None), tf.int32)
OWNERS = tf.TensorSpec((None,), tf.int32)
NUMBERS = tf.TensorSpec((None,), tf.float32)
NUMBER = tf.TensorSpec((), tf.float32)


def join(states: Sequence[np.ndarray], candidates: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Several requests as one batch: the states, all candidates, and the state that each belongs to."""
    owners = np.repeat(np.arange(len(states), dtype=np.int32), [len(rows) for rows in candidates])
    return stack(states), stack(candidates), owners


class QFunction:
    """Scores candidates with a network, or with an explorer that shares its embedding tables."""

    def __init__(self, network: keras.Model, layout: Layout) -> None:
        self.network, self._layout = network, layout
        tables = {
            id(weight)
            for layer in _compat.all_layers(network)
            if isinstance(layer, keras.layers.Embedding) or hasattr(layer, "schema")
            for weight in layer.weights
        }
        self.explored = [weight for weight in network.trainable_weights if id(weight) not in tables]
        self._sizes = [int(np.prod(weight.shape)) for weight in self.explored]
        self.explored_size = sum(self._sizes)

    def forward(self, states: Any, candidates: Any, owners: Any, training: bool = False) -> tf.Tensor:
        inputs = self._layout.unpack(states, candidates, owners)
        return tf.cast(tf.reshape(self.network(inputs, training=training), [-1]), tf.float32)

    def score(self, states: Sequence[np.ndarray], candidates: Sequence[np.ndarray]) -> np.ndarray:
        """The Q value of every candidate of several requests, in order."""
        all_states, rows, owners = join(states, candidates)
        # oneDNN prepares and keeps a kernel for each shape that it meets, so few sizes are used.
        grain = 1 << max(len(rows).bit_length() - 3, 0)
        padded = np.arange(-(-len(rows) // grain) * grain) % len(rows)
        return self._score(all_states, rows[padded], owners[padded]).numpy()[: len(rows)]

    def duel(self, state: np.ndarray, candidates: np.ndarray, noise: np.ndarray, size: float) -> np.ndarray:
        """Shape `(2, candidates)`: the network's Q values, then the explorer's."""
        return self._duel(state, candidates, noise, size).numpy()

    def step(self, noise: np.ndarray, perturbation: float, size: float, rule: str) -> None:
        """Move toward the explorer that `noise` makes of the present weights."""
        self._step(noise, perturbation, size, rule == "printed")

    def _explorer(self, noise: tf.Tensor, size: tf.Tensor) -> list[tuple[keras.Variable, tf.Tensor]]:
        parts = tf.split(noise, self._sizes) if self._sizes else []
        return [
            (weight, exploration.perturb(weight.value, tf.reshape(part, weight.shape), size))
            for weight, part in zip(self.explored, parts, strict=True)
        ]

    @cached_property
    def _score(self) -> Callable[..., Any]:
        return traced(self.forward, ROWS, ROWS, OWNERS)

    @cached_property
    def _duel(self) -> Callable[..., Any]:
        def duel(state: tf.Tensor, candidates: tf.Tensor, noise: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
            owners = tf.zeros(tf.shape(candidates)[:1], tf.int32)
            current = self.forward(state, candidates, owners)
            # Only the listed weights are swapped, so the tables are neither copied nor written.
            with keras.StatelessScope(self._explorer(noise, size)):
                return tf.stack([current, self.forward(state, candidates, owners)])

        return traced(duel, ROWS, ROWS, NUMBERS, NUMBER)

    @cached_property
    def _step(self) -> Callable[..., Any]:
        def step(noise: tf.Tensor, perturbation: tf.Tensor, size: tf.Tensor, printed: tf.Tensor) -> None:
            for weight, explorer in self._explorer(noise, perturbation):
                steps = [exploration.step(weight.value, explorer, size, r) for r in ("printed", "toward")]
                weight.assign(tf.where(printed, *steps))

        return traced(step, NUMBERS, NUMBER, NUMBER, tf.TensorSpec((), tf.bool))
