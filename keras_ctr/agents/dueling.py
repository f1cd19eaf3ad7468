"""The minor update: which explorer is on trial, how each has fared, and the step toward a winner."""

import numpy as np

from keras_ctr.agents.q_function import QFunction
from keras_ctr.agents.settings import Settings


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
                self._q.step(
                    self.noise(explorer), settings.perturbation, settings.step_size, settings.step_rule
                )
        self.leads = {}
        self.explorer += 1
