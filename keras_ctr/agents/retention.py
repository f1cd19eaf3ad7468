"""What showing an item does to the chance that its user comes back, priced in that user's later clicks.

    P(return) = base(state) + sensitivity(state) * sum over the slate of pull(item)

One return is far noisier than one click, and a network that is rewarded with it learns the noise. So each
part is a ridge regression on the columns that stand out from chance. Only the fitted effect joins the reward.
"""

from collections import deque
from typing import Any

import numpy as np
from numpy import ndarray as Array
from scipy import sparse
from scipy.sparse.linalg import lsqr

from keras_ctr.agents.layout import Layout
from keras_ctr.agents.memory import PATIENCE, Memory, Request

MOST_OUTCOMES, FEWEST_OUTCOMES, FEWEST_DEPARTURES, REFIT_SHARE = 10_000, 100, 30, 0.1
# A column is kept if it explains this many deviations more of the returns than of shuffled ones.
SHUFFLES, EVIDENCE, FEW_DEPARTURES = 64, 5.0, 1.0
REQUESTS_A_VALUE, ROUNDS = 50, 3
# Each value's prior deviation is refitted this often, and stays above this share of its column's.
REWEIGHTINGS, FLOOR = 5, 0.4
# An outcome is a matrix with a row a shown item. These columns come first, then `Layout.codes`.
_RETURNED, _CLICKED, _CODES = 0, 1, 2
# For some columns of an outcome, their sorted values and what each adds.
Terms = list[tuple[int, Array, Array]]


class Retention:
    """Follows answered requests until their user is back or overdue, and learns from the outcomes."""

    def __init__(self, layout: Layout, discount: float) -> None:
        self._layout, self._discount = layout, discount
        self.outcomes: deque[Array] = deque(maxlen=MOST_OUTCOMES)
        self.unfitted, self.worth = 0, 0.0  # the outcomes since the last fit, and a return in clicks
        self.pull: Terms = []
        self.sensitivity: Terms = []

    def update(self, memory: Memory) -> None:
        """Take the requests that are old enough to measure, and refit once enough of them are new."""
        # Waiting for the quick returns too keeps them from being counted ahead of the departures.
        patience = PATIENCE * memory.usual_absence
        while patience and memory.watched and abs(memory.now - memory.watched[0].time) >= patience:
            request = memory.watched.popleft()
            if memory.knows_outcome(request):
                self.outcomes.append(self._outcome(request, request.returned and request.absence <= patience))
                self.unfitted += 1
        if self.unfitted >= max(FEWEST_OUTCOMES, REFIT_SHARE * len(self.outcomes)):
            self._fit()

    def rewards(self, request: Request) -> Array | float:
        """The later clicks that each shown item wins or loses."""
        if not self.pull:
            return 0.0
        pull, sensitivity = (_total(terms, self._outcome(request)) for terms in (self.pull, self.sensitivity))
        return (self.worth * (1 + sensitivity) * pull).astype(np.float32)

    def store(self) -> tuple[dict[str, Any], dict[str, Array]]:
        terms = [[[c, v.tolist(), e.tolist()] for c, v, e in part] for part in (self.pull, self.sensitivity)]
        record = {"unfitted": self.unfitted, "worth": self.worth, "terms": terms}
        rows = np.concatenate(self.outcomes) if self.outcomes else np.empty(0, np.int32)
        return record, {"outcomes": rows, "outcome_ends": np.cumsum(list(map(len, self.outcomes)), dtype=int)}

    def restore(self, record: dict[str, Any], arrays: dict[str, Array]) -> None:
        self.unfitted, self.worth = record["unfitted"], record["worth"]
        terms = [[(c, np.array(v), np.array(e)) for c, v, e in part] for part in record["terms"]]
        self.pull, self.sensitivity = terms
        self.outcomes.extend(np.split(arrays["outcomes"], arrays["outcome_ends"])[:-1])

    def _outcome(self, request: Request, returned: bool | None = None) -> Array:
        assert request.clicks is not None
        codes = self._layout.codes(request.state, request.shown)
        return np.column_stack([[bool(returned)] * len(codes), request.clicks, codes]).astype(np.int32)

    def _fit(self) -> None:
        self.unfitted, self.pull, self.sensitivity = 0, [], []
        rows, ends = np.concatenate(self.outcomes), np.cumsum([0, *map(len, self.outcomes)])
        returned = rows[ends[:-1], _RETURNED]
        stay = float(returned.mean())
        if min(stay, 1 - stay) * len(returned) < FEWEST_DEPARTURES:
            return
        # All of a returning user's later clicks, less those that the discounted future already counts.
        clicks, discount = rows[:, _CLICKED].sum(), self._discount
        counted = discount * clicks / len(rows) / (1 - discount * stay)
        self.worth = float(clicks / len(returned) / (1 - stay) - counted)

        distinct = {column: len(np.unique(rows[:, column])) for column in range(_CODES, rows.shape[1])}
        ordered = sorted(distinct, key=distinct.__getitem__)  # so that a topic is blamed before its items
        item = [column for column in ordered if column >= _CODES + len(self._layout.state_columns)]
        # A column as fine as a user's id would take the blame for departures that an item caused.
        state = [c for c in ordered if c not in item and distinct[c] <= len(returned) / REQUESTS_A_VALUE]

        # The base goes first, so that an item is not blamed for the kind of user who is shown it.
        target, each = returned - stay, 1 / np.diff(ends).repeat(np.diff(ends))
        pull, sensitivity = np.zeros(len(rows)), np.ones(len(rows))
        for _ in range(ROUNDS):
            base = _regress(rows, ends, state, each, target - np.add.reduceat(sensitivity * pull, ends[:-1]))
            rest = target - _total(base, rows[ends[:-1]])
            self.pull = _regress(rows, ends, item, sensitivity, rest)
            if not self.pull:
                return
            pull = _total(self.pull, rows)
            self.sensitivity = _regress(rows, ends, state, pull, rest - np.add.reduceat(pull, ends[:-1]))
            sensitivity = 1 + _total(self.sensitivity, rows)


def _total(terms: Terms, rows: Array) -> Array:
    total = np.zeros(len(rows))
    for column, values, effects in terms:
        found = values.searchsorted(rows[:, column]) % len(values)
        total += effects[found] * (values[found] == rows[:, column])
    return total


def _regress(rows: Array, ends: Array, columns: list[int], weights: Array, target: Array) -> Terms:
    """Explain each request's target by the weighted sum of its rows' terms, adding a column at a time."""
    kept: list[tuple[int, Array]] = []
    # The first column is an offset that all values share, so that the usual value needs no effect of its own.
    joint, spreads = sparse.csr_array(np.add.reduceat(weights, ends[:-1])[:, None]), np.ones(1)
    residuals = target = target - target.mean()
    shuffles = np.random.default_rng(0).permuted(np.indices((len(target), SHUFFLES))[0], axis=0)
    for column in columns:
        values, indices = np.unique(rows[:, column], return_inverse=True)
        design = sparse.csr_array((weights, indices, ends), copy=True)  # (requests, values)
        design.sum_duplicates()
        if spread := _spread(design, residuals, shuffles):
            kept.append((column, values))
            joint = sparse.hstack([joint, design], format="csr")
            scales = spreads = np.r_[spreads, [spread] * len(values)]
            for _ in range(REWEIGHTINGS):  # A few values may matter much and the others not at all.
                effects = scales * lsqr(joint * scales, target, damp=residuals.std())[0]
                scales = np.r_[1, np.hypot(effects, FLOOR * spreads)[1:]]
            residuals = target - joint @ effects
    if not kept:
        return []
    offset, *parts = np.split(effects, np.cumsum([1, *(len(values) for _, values in kept[:-1])]))
    return [(*term, part + offset / len(kept)) for term, part in zip(kept, parts, strict=True)]


def _spread(counts: sparse.csr_array, residuals: Array, shuffles: Array) -> float:
    """The deviation of a term's true effects, by the method of moments. 0 if chance explains them."""
    sizes = counts.power(2).sum(axis=0) - counts.sum(axis=0) ** 2 / len(residuals) + 1e-6
    trials = np.column_stack([residuals, residuals[shuffles]])
    # One departure under a rare value would look like strong evidence, so such values count for less.
    damped = sizes + np.mean(counts.data**2) * FEW_DEPARTURES / (residuals.var() + 1e-9) + 1e-12
    explained = (1 / damped) @ (counts.T @ (trials - residuals.mean())) ** 2
    excess = explained[0] - explained[1:].mean()
    stands_out = excess > EVIDENCE * explained[1:].std() + 1e-9
    return float(np.sqrt(excess / np.sum(sizes**2 / damped))) if stands_out else 0.0
