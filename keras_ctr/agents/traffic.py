"""Runs a policy against a stream of visits, simulated or logged, and records how each went."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from keras_ctr.agents import metrics
from keras_ctr.agents.slate import Slate


class Visit(NamedTuple):
    user: Any
    time: float
    state: dict[str, Any]
    candidates: pd.DataFrame


class Traffic(Protocol):
    def visits(self) -> Iterator[Visit]: ...

    def respond(self, visit: Visit, items: pd.DataFrame) -> np.ndarray: ...


class Policy(Protocol):
    def recommend(
        self, state: Mapping[str, Any], candidates: pd.DataFrame, k: int, *, user: Any, time: float
    ) -> Slate: ...

    def observe(self, slate: Slate, clicks: np.ndarray) -> object: ...


def run_policy(
    policy: Policy,
    traffic: Traffic,
    *,
    k: int = 10,
    precision_at: int = 5,
    topic: str | None = None,
    on_visit: Callable[[float], object] | None = None,
) -> pd.DataFrame:
    """Let a policy answer every visit and learn from the clicks.

    Args:
        policy: A `DRNAgent`, or anything with its `recommend` and `observe`. Give an agent `major_every`,
            or it never replays.
        traffic: A `NewsSimulator` or a `LogReplay`.
        k: How many items to show.
        precision_at: How many of the first slots count towards precision.
        topic: The candidates' column of topics (one, a list, or `"a|b"`) for intra-list similarity.
        on_visit: Called with the time of each visit, for a progress bar.

    Returns:
        A row a request: `user`, `time`, `shown`, `clicks`, `precision`, `ndcg` (NaN without a click),
        `similarity` and `returned` (within a day; NaN where the run ends too soon to tell).
    """
    if precision_at < 1:
        raise ValueError(f"precision_at must be at least 1, but it is {precision_at!r}.")
    rows = []
    for visit in traffic.visits():
        slate = policy.recommend(visit.state, visit.candidates, k, user=visit.user, time=visit.time)
        clicks = traffic.respond(visit, slate.items)
        policy.observe(slate, clicks)
        similarity = metrics.intra_list_similarity(slate.items[topic].tolist()) if topic else np.nan
        quality = (metrics.precision_at_k(clicks, precision_at), metrics.ndcg(clicks), similarity)
        rows.append((visit.user, visit.time, len(clicks), int(clicks.sum()), *quality))
        if on_visit:
            on_visit(visit.time)
    columns = ["user", "time", "shown", "clicks", "precision", "ndcg", "similarity"]
    requests = pd.DataFrame(rows, columns=columns)
    return requests.assign(returned=metrics.returned(requests))
