"""A moving average of a model's weights."""

from typing import Any

import numpy as np

STEPS_BETWEEN_UPDATES = 8


class WeightAverage:
    """Averages every weight over about `horizon` steps.

    Keras's `use_ema` leaves out the statistics of Dice and batch normalisation, which then fit other weights.
    """

    def __init__(self, model: Any, horizon: float) -> None:
        self.model, self.steps = model, 0
        self.least_share = min(1.0, STEPS_BETWEEN_UPDATES / horizon)
        self.weights: list[np.ndarray] = model.get_weights()

    def after_step(self, batch: int, logs: Any) -> None:
        self.steps += 1
        if self.steps % STEPS_BETWEEN_UPDATES == 0:
            # A plain mean at first, so that the initial weights do not linger.
            share = max(self.least_share, STEPS_BETWEEN_UPDATES / self.steps)
            pairs = zip(self.weights, self.model.get_weights(), strict=True)
            self.weights = [mean + share * (latest - mean) for mean, latest in pairs]
