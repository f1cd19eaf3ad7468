"""Which events test a recommender, which teach its ranker, and which its sources may count."""

import numpy as np

from keras_ctr.events.timeline import Timeline
from keras_ctr.features.base import FIRST_VALUE_INDEX
from keras_ctr.recommend.sources.base import Interactions

_TRAINING_LISTS = 25_000
_MOST_HELD_OUT = 0.2  # of all events, and of one user's baskets


class Choices:
    """The events of a timeline in which a user chose an item. Every mask has an entry for each of its rows.

    A basket is a user's events at one time. A user's first basket is never held out, since no history
    comes before it.
    """

    TEST_USERS = 25_000

    def __init__(self, timeline: Timeline) -> None:
        parts = [
            (
                (block.first + block.user_start).astype(np.int32),
                (block.items + FIRST_VALUE_INDEX).astype(np.int32),
                block.times,
                block.logs,
                block.counts & (block.items >= 0),
            )
            for block in timeline.blocks()
        ]
        users, items, times, self._logs, self.chosen = map(np.concatenate, zip(*parts, strict=True))
        self._events, self._seed = Interactions(users, items, times), timeline.recipe.seed

    def without(self, held_out: np.ndarray) -> Interactions:
        """What the sources may count."""
        return self._events.take(self.chosen & ~held_out)

    def for_testing(self) -> np.ndarray:
        """Each user's last basket."""
        return self._last_baskets(self.chosen, self.TEST_USERS, each=1)

    def of_log(self, number: int) -> np.ndarray:
        return self.chosen & (self._logs == number)

    def latest_of_log(self, number: int) -> np.ndarray:
        """The latest tenth of one log's events, with whole baskets."""
        own = self.of_log(number)
        return (
            own & (self._events.times >= np.quantile(self._events.times[own], 0.9, method="higher"))
            if own.any()
            else own
        )

    def for_ranker(self, test: np.ndarray) -> np.ndarray:
        """The last baskets before the test. Where users are few, each gives several."""
        among = self.chosen & ~test
        users = np.count_nonzero(np.diff(self._events.users[among], prepend=-1))
        return self._last_baskets(among, _TRAINING_LISTS, each=max(_TRAINING_LISTS // max(users, 1), 1))

    def _last_baskets(self, among: np.ndarray, most: int, each: int) -> np.ndarray:
        """Up to `each` baskets of a user. If that is too many in all, only some users'."""
        users, times = self._events.users[among], self._events.times[among]
        starts = np.flatnonzero((np.diff(users, prepend=-1) != 0) | (np.diff(times, prepend=0) != 0))
        sizes, owners = np.diff(starts, append=len(users)), users[starts]
        earlier = np.arange(len(starts)) - np.searchsorted(owners, owners)
        later = np.searchsorted(owners, owners, side="right") - np.arange(len(starts)) - 1
        allowed = np.clip(_MOST_HELD_OUT * (earlier + later + 1) // 1, 1, each)
        held = (earlier > 0) & (later < allowed)
        if held.any():
            share = min(most / held.sum(), _MOST_HELD_OUT * len(users) / sizes[held].sum())
            held &= (
                np.random.default_rng([self._seed, len(users)]).random(len(among), np.float32)[owners] < share
            )
        mask = np.zeros(len(among), bool)
        mask[among] = held.repeat(sizes)
        return mask
