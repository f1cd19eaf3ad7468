"""Two small generated worlds whose best policy is known. The constants are invented.

Each has a `log` that a random policy left, a `schema` and `candidate_columns`, and is traffic for
`run_policy`. One seed gives every policy the same items, the same log and the same luck.
"""

import heapq
from itertools import combinations

import numpy as np
import pandas as pd

import keras_ctr as ctr
from keras_ctr.agents.metrics import DAY
from keras_ctr.agents.traffic import Visit

SLATE = 3
GROUPS = TOPICS = 3


class World:
    candidate_columns = ("item_id", "topic")

    def visit(self, user, time, items):
        candidates = pd.DataFrame({"item_id": items, "topic": items % TOPICS})
        return Visit(user, time, {"user_id": user, "group": user % GROUPS}, candidates)

    def log_random_policy(self, visits, rng):
        rows = []
        for visit in visits:
            shown = visit.candidates.take(rng.permutation(len(visit.candidates))[:SLATE])
            for (item, topic), clicked in zip(shown.to_numpy(), self.respond(visit, shown), strict=True):
                rows.append((visit.time, visit.user, visit.state["group"], item, topic, clicked))
        self.log = pd.DataFrame(
            rows, columns=["timestamp", "user_id", "group", "item_id", "topic", "clicked"]
        )
        kinds = {name: ctr.Categorical(hash_bins=10_000) for name in ("user_id", "item_id")}
        self.schema = ctr.Schema({**kinds, "group": ctr.Categorical(), "topic": ctr.Categorical()})
        self.schema = self.schema.adapt(self.log)


class BaitWorld(World):
    """The six most clicked of 24 items drive readers away, and no column says which they are.

    A reader comes about once a day, and stays with probability 0.88 after each visit. Each click on bait
    then ends that with probability 0.4, except in one group of the three, which does not mind bait.
    The measure is a reader's clicks until they leave.
    """

    ITEMS, BAIT, STAY = 24, 6, 0.88
    HARM = np.array([0.0, 0.4, 0.4])  # by group

    def __init__(self, seed, readers=240, logged_readers=600):
        self._seed, self.readers = seed, readers
        rng = np.random.default_rng([seed, 0])
        self.is_bait = rng.permutation(self.ITEMS) < self.BAIT
        appeal = np.where(self.is_bait, rng.uniform(0.4, 0.5, self.ITEMS), rng.uniform(0.05, 0.3, self.ITEMS))
        liked = np.arange(GROUPS)[:, None] == np.arange(self.ITEMS) % TOPICS
        self.chances = appeal + 0.1 * liked  # (groups, items)
        self.log_random_policy(self._cohort(range(logged_readers), start=0.0), rng)
        self._live = range(logged_readers, logged_readers + readers)

    def visits(self):
        return self._cohort(self._live, start=self.log["timestamp"].max())

    def respond(self, visit, items):
        items, group, rng = items["item_id"].to_numpy(), visit.state["group"], self._luck[visit.user]
        clicks = rng.random(SLATE) < self.chances[group, items]
        stay = self.STAY * (1 - self.HARM[group]) ** (clicks & self.is_bait[items]).sum()
        gap = rng.gamma(2.0) * DAY / 2
        if rng.random() < stay:
            heapq.heappush(self._arrivals, (visit.time + gap, visit.user))
        return clicks.astype(np.int64)

    def lifetime_clicks(self, group, slates):
        """The exact mean for a reader who is always shown one slate, for each row of `slates`."""
        chances = self.chances[group, slates]
        stay = self.STAY * np.prod(1 - self.HARM[group] * chances * self.is_bait[slates], axis=-1)
        return chances.sum(axis=-1) / (1 - stay)

    def optimum(self):
        """A reader's group is all their state, so the best of all fixed slates is the best policy."""
        slates = np.array(list(combinations(range(self.ITEMS), SLATE)))
        return np.mean([self.lifetime_clicks(group, slates).max() for group in range(GROUPS)])

    def measure(self, requests):
        return requests["clicks"].sum() / self.readers

    def _cohort(self, users, start):
        """These readers first come within 20 days, and are followed until the last has left."""
        self._luck = {user: np.random.default_rng([self._seed, 1, user]) for user in users}
        self._arrivals = sorted((start + rng.uniform(0, 20 * DAY), user) for user, rng in self._luck.items())
        while self._arrivals:
            time, user = heapq.heappop(self._arrivals)
            yield self.visit(user, time, np.arange(self.ITEMS))


class NewItemsWorld(World):
    """Twelve items join 24 logged ones during the first half of the run. Three of them are hits.

    A logged item is clicked 5 to 30% of the time, a hit 55% and any other new item 5%. So an untried item
    is on average worse than the best known ones. Nothing changes who comes. The measure is clicks a request.
    """

    OLD, NEW, HITS, USERS = 24, 12, 3, 150

    def __init__(self, seed, requests=2000, logged_requests=1000):
        self._rng = rng = np.random.default_rng([seed, 2])
        new = np.where(rng.permutation(self.NEW) < self.HITS, 0.55, 0.05)
        self.chances = np.concatenate([rng.uniform(0.05, 0.3, self.OLD), new])
        self._live = range(logged_requests, logged_requests + requests)
        self._releases = logged_requests + np.linspace(0, requests / 2, self.NEW, endpoint=False)
        self.log_random_policy(self._requests(range(logged_requests)), rng)

    def visits(self):
        return self._requests(self._live)

    def respond(self, visit, items):
        return (self._rng.random(SLATE) < self.chances[items["item_id"].to_numpy()]).astype(np.int64)

    def optimum(self):
        """For a policy that is told each item's chance, which no learner can match."""
        return np.mean([np.sort(self.chances[self._items(n)])[-SLATE:].sum() for n in self._live])

    def measure(self, requests):
        return requests["clicks"].mean()

    def _items(self, request):
        return np.arange(self.OLD + self._releases.searchsorted(request, side="right"))

    def _requests(self, numbers):
        for n in numbers:
            yield self.visit(int(self._rng.integers(self.USERS)), 600.0 * n, self._items(n))
