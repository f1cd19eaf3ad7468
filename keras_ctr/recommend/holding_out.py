"""Which events test a recommender, which teach its ranker, and which its sources may count."""

from typing import NamedTuple

import numpy as np

from keras_ctr.events.timeline import Timeline
from keras_ctr.features.base import FIRST_VALUE_INDEX
from keras_ctr.recommend.sources.base import Interactions

MOST_BASKETS = 25_000  # for the test, and as many for the ranker
_MOST_HELD_OUT = 0.2  # of all events, and of one user's baskets
# Shares of the events that come before. A log with many users needs only the first few.
_CUTS = (0.9, 0.8, 0.7, 0.6, 0.85, 0.75, 0.65, 0.55, 0.5, 0.45, 0.4, 0.35, 0.3)


class Round(NamedTuple):
    """The ranker predicts the `targets`, from sources that have not seen the `hidden` events."""

    hidden: np.ndarray
    targets: np.ndarray


class Choices:
    """The events of a timeline in which a user chose an item. Every mask has an entry for each of its rows.

    A basket is a user's events at one time. A user's first basket is never predicted, since no history
    comes before it.

    Attributes:
        chosen: Which rows those events are.
        has_regulars: Whether users come back to items, and most of the latest events are by earlier users.
            A list is then for their next visit, so baskets are held out by time, and not each user's last.
    """

    def __init__(self, timeline: Timeline) -> None:
        parts = [
            (
                (block.first + block.user_start).astype(np.int32),
                (block.items + FIRST_VALUE_INDEX).astype(np.int32),
                block.times,
                block.logs,
                block.goals,
                block.counts & (block.items >= 0),
                np.not_equal(*block.window(np.arange(len(block)), 1)),
            )
            for block in timeline.blocks()
        ]
        users, items, times, self._logs, self.chosen, self._counted, self._has_history = map(
            np.concatenate, zip(*parts, strict=True)
        )
        self._events, self._seed = Interactions(users, items, times), timeline.recipe.seed
        latest = self.latest(self.chosen)
        is_back = np.isin(users[latest], users[self.chosen & ~latest])
        self.has_regulars = bool(timeline.recipe.repeats and 2 * is_back.sum() > len(is_back))

    def without(self, hidden: np.ndarray) -> Interactions:
        """What the sources may count. A user's other actions after a hidden goal are hidden too."""
        kept = self._counted & ~hidden
        if (others := self._counted & ~self.chosen).any():
            before, users = np.cumsum(hidden), self._events.users
            kept &= ~(others & (before > (before - hidden)[users]))
        return self._events.take(kept)

    def has_sequences(self) -> bool:
        return bool(self._baskets(self.chosen).earlier.any())

    def _baskets(self, among: np.ndarray) -> "_Baskets":
        baskets = _Baskets.of(self._events, among)
        has_history = self._has_history[among][np.cumsum(baskets.sizes) - 1]
        return baskets._replace(earlier=np.maximum(baskets.earlier, has_history))

    def of_log(self, number: int) -> np.ndarray:
        return self.chosen & (self._logs == number)

    def latest(self, among: np.ndarray, cut: float = _CUTS[0]) -> np.ndarray:
        """The events after this share of them, with whole baskets."""
        times = self._events.times
        return among & (times >= np.quantile(times[among], cut, method="higher")) if among.any() else among

    def last_baskets(self, among: np.ndarray, each: int = 1) -> np.ndarray:
        """Up to `each` of every user. If that is too many in all, only some users'."""
        baskets = self._baskets(among)
        allowed = np.clip(_MOST_HELD_OUT * (baskets.earlier + baskets.later + 1) // 1, 1, each)
        held = (baskets.earlier > 0) & (baskets.later < allowed)
        share = _MOST_HELD_OUT * among.sum() / max(baskets.sizes[held].sum(), 1)
        return self._sampled(among, baskets, held, share)

    def rounds(self, test: np.ndarray, by_time: bool) -> list[Round]:
        """By time, each user's first basket after each of a few cuts, and otherwise their last ones."""
        among = self.chosen & ~test
        if not by_time:
            users = int(np.count_nonzero(np.diff(self._events.users[among], prepend=-1)))
            targets = self.last_baskets(among, each=max(MOST_BASKETS // max(users, 1), 1))
            return [Round(test | targets, targets)]
        baskets, rounds, count = self._baskets(among), [], 0
        for cut in _CUTS:
            hidden = self.latest(among, cut)
            is_later = hidden[among][np.cumsum(baskets.sizes) - 1]
            is_first = np.diff(baskets.users, prepend=-1) != 0
            is_next = is_later & (is_first | ~np.roll(is_later, 1)) & (baskets.earlier > 0)
            rounds.append(Round(test | hidden, self._sampled(among, baskets, is_next)))
            if 2 * (count := count + is_next.sum()) > MOST_BASKETS:
                break
        return rounds

    def _sampled(
        self, among: np.ndarray, baskets: "_Baskets", held: np.ndarray, share: float = 1.0
    ) -> np.ndarray:
        """The events of the `held` baskets, for at most this share of the users."""
        share = min(share, MOST_BASKETS / max(held.sum(), 1))
        draws = np.random.default_rng([self._seed, len(held)]).random(len(among), np.float32)
        mask = np.zeros(len(among), bool)
        mask[among] = (held & (draws[baskets.users] < share)).repeat(baskets.sizes)
        return mask


class _Baskets(NamedTuple):
    """For each basket: its user, its number of events, and how many of the user's come before and after."""

    users: np.ndarray
    sizes: np.ndarray
    earlier: np.ndarray
    later: np.ndarray

    @classmethod
    def of(cls, events: Interactions, among: np.ndarray) -> "_Baskets":
        users, times = events.users[among], events.times[among]
        starts = np.flatnonzero((np.diff(users, prepend=-1) != 0) | (np.diff(times, prepend=0) != 0))
        owners, places = users[starts], np.arange(len(starts))
        earlier = places - np.searchsorted(owners, owners)
        later = np.searchsorted(owners, owners, side="right") - places - 1
        return cls(owners, np.diff(starts, append=len(users)), earlier, later)
