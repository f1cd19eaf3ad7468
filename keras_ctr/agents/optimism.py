"""A bonus for candidates that are often offered and seldom shown, after MOSS (Audibert and Bubeck, 2009)."""

import numpy as np

from keras_ctr.agents.layout import Layout


class Optimism:
    """Counts, for each value of the candidates' categories, its showings and its fair share of them.

    An item that is offered only a few times earns no bonus, because nothing learned of it could be used.
    """

    def __init__(self, layout: Layout) -> None:
        self._places = list(layout.categories)
        self._starts = np.cumsum([0, *layout.categories.values()])
        self.counts = np.zeros((2, self._starts[-1]))  # the showings, then the fair shares
        self.feedback = np.zeros(2)  # the clicks, then the answered slots

    def count(self, shown: np.ndarray, offered: np.ndarray) -> None:
        np.add.at(self.counts[0], self._values(shown), 1)
        np.add.at(self.counts[1], self._values(offered), len(shown) / len(offered))

    def note(self, clicks: np.ndarray) -> None:
        self.feedback += clicks.sum(), len(clicks)

    def bonus(self, candidates: np.ndarray) -> np.ndarray:
        """`sqrt(click rate * log(fair share / n) / n)` with `n = 1 + showings`, for the least tried value."""
        shown, share = self.counts[:, self._values(candidates)]
        neglect = np.log(np.maximum(share / (1 + shown), 1)) / (1 + shown)
        return np.sqrt(self.feedback[0] / max(self.feedback[1], 1) * neglect.max(axis=1, initial=0))

    def _values(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, self._places] + self._starts[:-1]
