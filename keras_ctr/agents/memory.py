"""What the agent remembers of its traffic. Every part has a bound."""

import math
from collections import OrderedDict, deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# A user's activeness fades with absence and rises at each return (Zheng et al., 2018).
START, DECAY_PER_SECOND, GAIN = 0.5, 1.2e-5, 0.32
# A user who has been away for this many usual absences counts as gone, until seen again.
PATIENCE = 3.0
# The usual absence is a running mean over about this many returns.
RECENT_RETURNS = 1000
MOST_WATCHED = 10_000


def after_return(activeness: float, seconds: float) -> float:
    """The activeness of a user who is back. A request stamped before the last one counts as no absence."""
    return min(1.0, activeness * math.exp(-DECAY_PER_SECOND * max(seconds, 0.0)) + GAIN)


@dataclass(slots=True, eq=False)
class Request:
    """One request with its feedback and what came next. Rows are packed by `Layout`."""

    user: str
    time: float
    state: np.ndarray
    shown: np.ndarray
    # Until the user returns these are the request's own, as the best guess of what comes next.
    next_state: np.ndarray
    next_candidates: np.ndarray
    clicks: np.ndarray | None = None
    from_explorer: np.ndarray | None = None
    explorer: int = 0
    activeness: float = START
    next_activeness: float = START
    returned: bool | None = None  # None while it is too soon to say, and for good if the user is forgotten
    absence: float = 0.0  # the seconds until the user returned
    in_replay: bool = False


class Transition(NamedTuple):
    """What a training step needs of a request. Nothing comes next for a user who never returned."""

    state: np.ndarray
    shown: np.ndarray
    rewards: np.ndarray
    successor: tuple[np.ndarray, np.ndarray] | None  # the next state and its candidates


class Memory:
    """Recent slates, each user's latest request, and the requests to replay.

    Feedback and the user's next request may come in either order. A request can be replayed as soon as its
    feedback is in, so that fresh clicks do not wait for the user's return.
    """

    def __init__(self, size: int, max_users: int) -> None:
        self.size, self.max_users = size, max_users
        self.slates: OrderedDict[str, Request] = OrderedDict()
        self.latest: OrderedDict[str, Request] = OrderedDict()
        self.replay: list[Request] = []
        self.watched: deque[Request] = deque()  # answered, and waiting for `Retention` to measure them
        self.oldest = 0
        self.now = 0.0
        self.returns = 0
        self.usual_absence = 0.0

    def add(self, request: Request, slate_id: str | None = None) -> None:
        """Note a new request, which completes its user's previous one."""
        self.now = request.time
        if previous := self.latest.pop(request.user, None):
            self._complete(previous, request)
        self.latest[request.user] = request
        if len(self.latest) > self.max_users:
            self._forget(self.latest.popitem(last=False)[1])
        if slate_id is not None:
            self.slates[slate_id] = request
            if len(self.slates) > self.size:
                self.slates.popitem(last=False)
        self.keep(request)

    def keep(self, request: Request) -> None:
        """Put an answered request up for replay, in place of the oldest if there is no room."""
        if request.clicks is None or request.in_replay:
            return
        request.in_replay = True
        if len(self.replay) < self.size:
            self.replay.append(request)
        else:
            self.replay[self.oldest].in_replay = False
            self.replay[self.oldest] = request
            self.oldest = (self.oldest + 1) % self.size

    def watch(self, request: Request) -> None:
        """In heavy traffic a new request is passed over, or none would stay until its outcome is known."""
        if len(self.watched) < MOST_WATCHED:
            self.watched.append(request)

    def adopt(self, log: "Memory") -> None:
        """Take over the latest requests and users of a finished log."""
        for request in log.replay:
            request.in_replay = False
        for request in log.replay[-self.size :]:
            self.keep(request)
        for request in log.watched:
            self.watch(request)
        for user, request in reversed(log.latest.items()):
            if user not in self.latest and len(self.latest) < self.max_users:
                self.latest[user] = request
                self.latest.move_to_end(user, last=False)
            elif not log.is_overdue(request):
                request.returned = None
        if not self.returns:
            self.returns, self.usual_absence = log.returns, log.usual_absence

    def transition(self, request: Request, activeness_weight: float) -> Transition:
        """The request as things stand now, rewarded with `click + weight * activeness at the return`."""
        assert request.clicks is not None
        is_awaited = self.latest.get(request.user) is request
        if request.returned is False or (is_awaited and self.is_overdue(request)):
            # The activeness of a user who never returns decays to nothing.
            return Transition(request.state, request.shown, request.clicks.astype(np.float32), None)
        rewards = request.clicks + np.float32(activeness_weight * request.next_activeness)
        successor = request.next_state, request.next_candidates
        return Transition(request.state, request.shown, rewards, successor)

    def is_overdue(self, request: Request) -> bool:
        """Whether a user who has not been back since `request` counts as gone."""
        if (
            not self.returns
        ):  # Once users are being forgotten, the lack of returns may be this memory's doing.
            return len(self.latest) < self.max_users
        return abs(self.now - request.time) >= PATIENCE * self.usual_absence

    def knows_outcome(self, request: Request) -> bool:
        """Whether an overdue request was followed for long enough to count as a return or a departure."""
        if len(self.latest) == self.max_users and not self.is_overdue(next(iter(self.latest.values()))):
            return False  # Users are forgotten too soon to be seen leaving, so returns alone would count.
        return request.returned is not None or self.latest.get(request.user) is request

    def _complete(self, previous: Request, request: Request) -> None:
        absence = previous.absence = max(request.time - previous.time, 0.0)
        request.activeness = request.next_activeness = after_return(previous.activeness, absence)
        previous.next_state, previous.next_candidates = request.next_state, request.next_candidates
        previous.next_activeness, previous.returned = request.activeness, True
        self.returns += 1
        self.usual_absence += (absence - self.usual_absence) / min(self.returns, RECENT_RETURNS)
        # In heavy traffic a request leaves the replay memory long before its outcome is known.
        self.keep(previous)

    def _forget(self, request: Request) -> None:
        """A return would now go unseen, so the outcome stays unknown unless the user is gone already."""
        if self.is_overdue(request):
            request.returned = False
            self.keep(request)
        else:
            request.returned = None
