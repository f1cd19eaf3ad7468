"""A generated news feed whose readers change, tire, and come back sooner when they are satisfied."""

import heapq
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from keras_ctr._common.checks import whole_number
from keras_ctr.agents.metrics import DAY, HOUR
from keras_ctr.agents.traffic import Visit
from keras_ctr.features import Categorical, History, Numeric, Schema

TOPICS = np.array(
    [
        *("arts", "business", "cars", "crime", "food", "health"),
        *("music", "politics", "science", "sport", "travel", "weather"),
    ]
)
MAX_USERS, MAX_DAYS = 100_000, 365

# Interests: a reader's own taste plus a trend shared by all, each an Ornstein-Uhlenbeck process.
TASTE_SPREAD, TASTE_MEMORY = 1.0, 7 * DAY
TREND_SPREAD, TREND_MEMORY = 0.5, 2 * DAY
# Articles.
ARTICLES_A_DAY, LIFETIME = 36, 3 * DAY
QUALITY_SPREAD, BAIT_SHARE = 0.7, 0.2
FEWEST_CANDIDATES, MOST_CANDIDATES = 40, 60
# Terms of the log-odds of a click.
BASE, BAIT_APPEAL, AGE_COST_A_DAY, FATIGUE_COST, SLOT_COST = -1.8, 0.8, 0.5, 0.1, 0.05
FATIGUE_MEMORY = DAY
# Coming back.
USUAL_GAP, SATISFACTION_EFFECT, MOST_SATISFACTION, LEAVING_RATE = 32 * HOUR, 0.25, 3.0, 0.04
NEWCOMER_SHARE = 0.2

HISTORY_LENGTH = 20
LOGGED_SLATE = 10


@dataclass
class _Reader:
    rng: np.random.Generator
    last_visit: float = math.nan
    satisfaction: float = 0.0
    fatigue: np.ndarray = field(default_factory=lambda: np.zeros(len(TOPICS)))
    clicked_topics: deque[str] = field(default_factory=lambda: deque(maxlen=HISTORY_LENGTH))
    seen_topics: deque[int] = field(default_factory=lambda: deque(maxlen=HISTORY_LENGTH))
    read: set[int] = field(default_factory=set)


class NewsSimulator:
    """A seeded news feed to try a policy on. Its dynamics are set out in docs/drn.md.

    One seed gives every policy the same articles, interests and log. A simulator runs once.

    Args:
        users: How many readers there are. A fifth of them first come after the log ends.
        days: How long `visits` runs.
        log_days: How long a random policy ran before that, to make `log`.
        seed: Fixes everything but the policy.

    Attributes:
        log: A row an impression of the first `log_days`, with `timestamp` and `clicked`.
        schema: The columns of states and candidates, adapted to the log. Ids are hashed.
        candidate_columns: The columns that differ between the candidates of a visit.

    Examples:
        >>> news = NewsSimulator(users=20, days=1, log_days=1)
        >>> visit = next(news.visits())
        >>> news.respond(visit, visit.candidates.head(3)).shape
        (3,)
    """

    candidate_columns = ("item_id", "topic", "style", "age_hours", "topic_clicks", "topic_views")

    def __init__(self, *, users: int = 200, days: int = 10, log_days: int = 3, seed: int = 0) -> None:
        sizes = {"users": (users, MAX_USERS), "days": (days, MAX_DAYS), "log_days": (log_days, MAX_DAYS)}
        for name, (value, most) in sizes.items():
            whole_number(name, value, highest=most)
        self._start, self._end = log_days * DAY, (log_days + days) * DAY
        self._world, logger, *readers = np.random.default_rng(seed).spawn(users + 2)

        articles = int(ARTICLES_A_DAY * (LIFETIME + self._end) / DAY)
        self._published = np.sort(self._world.uniform(-LIFETIME, self._end, articles))
        self._topic = self._world.integers(len(TOPICS), size=articles)
        self._is_bait = self._world.random(articles) < BAIT_SHARE
        self._quality = self._world.normal(0, QUALITY_SPREAD, articles)

        self._hour = 0
        self._taste = self._world.normal(0, TASTE_SPREAD, (users, len(TOPICS)))
        self._trend = self._world.normal(0, TREND_SPREAD, len(TOPICS))

        self._readers = [_Reader(rng) for rng in readers]
        newcomers = int(NEWCOMER_SHARE * users)
        early = self._world.uniform(0, DAY, users - newcomers).tolist()
        late = self._world.uniform(self._start, self._end, newcomers).tolist()
        self._arrivals = sorted((time, user) for user, time in enumerate(early + late))
        self._waiting: Visit | None = None

        self.log = self._log_random_policy(logger)
        self.schema = Schema(
            {
                "user_id": Categorical(hash_bins=20 * users),
                "clicked_topics": History(of="topic", max_length=HISTORY_LENGTH),
                "hours_away": Numeric(),
                "item_id": Categorical(hash_bins=20 * articles),
                "topic": Categorical(),
                "style": Categorical(),
                "age_hours": Numeric(),
                "topic_clicks": Numeric(),
                "topic_views": Numeric(),
            }
        ).adapt(self.log)

    def visits(self) -> Iterator[Visit]:
        """Yield `(user, time, state, candidates)` in time order. Call `respond` after each."""
        return self._visits_until(self._end)

    def respond(self, visit: Visit, items: pd.DataFrame) -> np.ndarray:
        """Show some rows of the visit's candidates, in order, and return a 0 or 1 for each."""
        if visit is not self._waiting:
            raise ValueError("This visit is over. Call respond once, with the latest visit that visits gave.")
        articles = items["item_id"].to_numpy()
        if len(set(articles) & set(visit.candidates["item_id"].to_numpy())) != len(articles):
            raise ValueError(f"Items must be distinct candidates of the visit, but got {articles.tolist()}.")
        self._waiting = None
        reader = self._readers[visit.user]
        # Always the same number of draws, so that a reader's luck does not depend on the policy.
        luck = reader.rng.random(MOST_CANDIDATES)[: len(articles)]
        clicks = luck < self._click_probabilities(visit, articles)

        topics = self._topic[articles]
        reader.fatigue += np.bincount(topics, minlength=len(TOPICS))
        reader.seen_topics.extend(topics.tolist())
        reader.clicked_topics.extend(TOPICS[topics[clicks]].tolist())
        reader.read.update(articles[clicks].tolist())
        self._plan_return(visit, pleasure=np.where(self._is_bait[articles[clicks]], -1, 1).sum())
        return clicks.astype(np.int64)

    def _click_probabilities(self, visit: Visit, articles: np.ndarray) -> np.ndarray:
        topics = self._topic[articles]
        repeats_above = np.tril(topics[:, None] == topics, k=-1).sum(axis=1)
        log_odds = (
            BASE
            + (self._taste[visit.user] + self._trend)[topics]
            + self._quality[articles]
            + BAIT_APPEAL * self._is_bait[articles]
            - AGE_COST_A_DAY * (visit.time - self._published[articles]) / DAY
            - FATIGUE_COST * (self._readers[visit.user].fatigue[topics] + repeats_above)
            - SLOT_COST * np.arange(len(articles))
        )
        return 1 / (1 + np.exp(-log_odds))

    def _plan_return(self, visit: Visit, pleasure: float) -> None:
        reader = self._readers[visit.user]
        satisfaction = (reader.satisfaction + pleasure) / 2
        reader.satisfaction = min(max(satisfaction, -MOST_SATISFACTION), MOST_SATISFACTION)
        mean_gap = USUAL_GAP * math.exp(-SATISFACTION_EFFECT * reader.satisfaction)
        gap = reader.rng.gamma(2.0) * mean_gap / 2
        if reader.rng.random() >= LEAVING_RATE / (1 + math.exp(reader.satisfaction)):
            heapq.heappush(self._arrivals, (visit.time + gap, visit.user))

    def _visits_until(self, end: float) -> Iterator[Visit]:
        while True:
            if self._waiting is not None:
                raise ValueError("The last visit got no answer. Call respond before asking for the next.")
            if not self._arrivals or self._arrivals[0][0] >= end:
                return
            time, user = heapq.heappop(self._arrivals)
            self._drift_until(time)
            self._waiting = self._visit(user, time)
            yield self._waiting

    def _drift_until(self, time: float) -> None:
        processes = (self._taste, TASTE_SPREAD, TASTE_MEMORY), (self._trend, TREND_SPREAD, TREND_MEMORY)
        while self._hour < time // HOUR:
            self._hour += 1
            for interest, spread, memory in processes:
                kept = math.exp(-HOUR / memory)
                interest *= kept
                interest += self._world.normal(0, spread * math.sqrt(1 - kept**2), interest.shape)

    def _visit(self, user: int, time: float) -> Visit:
        reader = self._readers[user]
        away, reader.last_visit = time - reader.last_visit, time
        if not math.isnan(away):
            reader.fatigue *= math.exp(-away / FATIGUE_MEMORY)

        draw = np.random.default_rng(reader.rng.integers(2**63))
        live = np.arange(*self._published.searchsorted([time - LIFETIME, time]))
        unread = [article for article in draw.permutation(live).tolist() if article not in reader.read]
        articles = np.array(unread[: draw.integers(FEWEST_CANDIDATES, MOST_CANDIDATES + 1)] or live)
        topics = self._topic[articles]
        clicked = TOPICS.searchsorted(list(reader.clicked_topics))
        candidates = {
            "item_id": articles,
            "topic": TOPICS[topics],
            "style": np.where(self._is_bait[articles], "bait", "plain"),
            "age_hours": (time - self._published[articles]) / HOUR,
            "topic_clicks": np.bincount(clicked, minlength=len(TOPICS))[topics],
            "topic_views": np.bincount(np.array(reader.seen_topics, int), minlength=len(TOPICS))[topics],
        }
        state = {"user_id": user, "clicked_topics": list(reader.clicked_topics), "hours_away": away / HOUR}
        return Visit(user, time, state, pd.DataFrame(candidates))

    def _log_random_policy(self, rng: np.random.Generator) -> pd.DataFrame:
        slates, requests, clicks = [], [], []
        for visit in self._visits_until(self._start):
            slates.append(visit.candidates.take(rng.permutation(len(visit.candidates))[:LOGGED_SLATE]))
            clicks.append(self.respond(visit, slates[-1]))
            requests += [{"timestamp": visit.time, **visit.state}] * len(slates[-1])
        items = pd.concat(slates, ignore_index=True)
        return pd.DataFrame(requests).join(items).assign(clicked=np.concatenate(clicks))
