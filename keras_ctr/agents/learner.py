"""The two ways in which the network learns: double DQN (the major update) and duels (the minor one)."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_ctr.agents.layout import Layout
from keras_ctr.agents.memory import Transition
from keras_ctr.agents.q_function import NUMBERS, OWNERS, ROWS, QFunction, join
from keras_ctr.agents.settings import Settings
from keras_ctr.features.tracing import traced
from keras_ctr.layers.graph import task_of
from keras_ctr.optimizers import LazyAdam

# Gradient steps between copies of the network into the target network.
TARGET_EVERY = 25


class Learner:
    """Trains a network toward `reward + discount * Q_target(next state, its own best next candidate)`."""

    def __init__(self, network: keras.Model, layout: Layout, discount: float, learning_rate: float) -> None:
        self.online = QFunction(network, layout)
        self.steps = 0
        self._discount = discount
        is_click_model = task_of(network, unclear="q_value") == "binary"
        self._error = keras.losses.get("binary_crossentropy" if is_click_model else "mean_squared_error")
        self._optimizer = LazyAdam(learning_rate)
        self._optimizer.build(network.trainable_weights)
        self.target = QFunction(keras.models.clone_model(network), layout) if discount else None
        self.sync()

    @property
    def variables(self) -> dict[str, keras.Variable]:
        """What training depends on and a `.keras` file leaves out."""
        network = self.online.network
        weights = set(map(id, network.weights))
        groups = {
            "random": [variable for variable in network.variables if id(variable) not in weights],
            "target": self.target.network.weights if self.target else [],
            "optimizer": self._optimizer.variables,
        }
        return {f"{name}_{i}": variable for name, group in groups.items() for i, variable in enumerate(group)}

    def sync(self) -> None:
        if self.target:
            for copy, weight in zip(self.target.network.weights, self.online.network.weights, strict=True):
                copy.assign(weight.value)

    def predictions(self, batch: Sequence[Transition]) -> np.ndarray:
        """The Q value of every shown item of the batch."""
        return self.online.score([t.state for t in batch], [t.shown for t in batch])

    def targets(self, batch: Sequence[Transition]) -> np.ndarray:
        """What `predictions` should be."""
        future = np.zeros(len(batch), np.float32)
        successors = {row: t.successor for row, t in enumerate(batch) if t.successor}
        if self.target and successors:
            states, candidates = zip(*successors.values(), strict=True)
            ends = np.cumsum([len(rows) for rows in candidates])
            scores = np.split(self.online.score(states, candidates), ends[:-1])
            best = [rows[None, q.argmax()] for rows, q in zip(candidates, scores, strict=True)]
            future[list(successors)] = self.target.score(states, best)
        rewards = np.concatenate([t.rewards for t in batch])
        return rewards + self._discount * np.repeat(future, [len(t.rewards) for t in batch])

    def train(self, batch: Sequence[Transition]) -> float:
        """Take one gradient step, and return the loss before it."""
        rows = join([t.state for t in batch], [t.shown for t in batch])
        loss = self._train(*rows, self.targets(batch))
        self.steps += 1
        if self.steps % TARGET_EVERY == 0:
            self.sync()
        return float(loss)

    @cached_property
    def _train(self) -> Callable[..., Any]:
        network = self.online.network

        def train(states: tf.Tensor, shown: tf.Tensor, owners: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
            with tf.GradientTape() as tape:
                error = self._error(targets, self.online.forward(states, shown, owners, training=True))
                loss = error + sum(tf.cast(penalty, tf.float32) for penalty in network.losses)
            self._optimizer.apply(tape.gradient(loss, network.trainable_weights), network.trainable_weights)
            return error

        return traced(train, ROWS, ROWS, OWNERS, NUMBERS)


class Duels:
    """Dueling bandit gradient descent. One explorer is on trial from each minor update to the next.

    An explorer is only a number, from which its noise is drawn again on demand. So a slate can wait for its
    feedback without holding any weights.
    """

    def __init__(self, q: QFunction, settings: Settings, seed: int) -> None:
        self._q, self._settings, self._seed = q, settings, seed
        self.explorer = 0
        self.leads: dict[int, int] = {}

    def noise(self, explorer: int) -> np.ndarray:
        """U(-1, 1) for each explored weight."""
        rng = np.random.default_rng([self._seed, 1, explorer])
        return 2 * rng.random(self._q.explored_size, dtype=np.float32) - 1

    def scores(self, state: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """The Q values of the network, and those of the explorer on trial."""
        return self._q.duel(state, candidates, self.noise(self.explorer), self._settings.perturbation)

    def credit(self, explorer: int, lead: int) -> None:
        self.leads[explorer] = self.leads.get(explorer, 0) + lead

    def settle(self) -> None:
        """Step toward each explorer that is ahead, and put a new one on trial."""
        settings = self._settings
        for explorer, lead in self.leads.items():
            if lead > 0:
                noise = self.noise(explorer)
                self._q.step(noise, settings.perturbation, settings.step_size, settings.step_rule)
        self.leads = {}
        self.explorer += 1
