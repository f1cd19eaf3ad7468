"""How often a top k holds what the user took next, beside the lists that need no model."""

import warnings
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import keras
import numpy as np
import pandas as pd

from keras_ctr._common.messages import progress
from keras_ctr.evaluation.intervals import Z
from keras_ctr.evaluation.metrics import summarize
from keras_ctr.evaluation.results import TOP_METRICS, outcomes_of
from keras_ctr.events.event_rows import EventRows, uniform_negatives
from keras_ctr.events.timeline import Timeline, UserBlock
from keras_ctr.features.kinds.history import MAX_HISTORY_LENGTH
from keras_ctr.recommend.lister import Lister, Lists
from keras_ctr.tables.memory import BatchSource

_RECENT_SHARE = 0.1
_EVENTS_FOR_AUC, _EVENTS_KEPT = 2_000, 8
BASELINES = ("popular", "popular lately", "buy again")


def top_metrics(lists: np.ndarray, baskets: list[np.ndarray], k: int) -> np.ndarray:
    """For each user, `TOP_METRICS` of a list of item codes against the distinct items of a basket."""
    sizes = np.array(list(map(len, baskets)))
    stride = max(lists.max(), *map(np.max, baskets)) + 2  # A code of -1 then matches nothing.
    users = np.arange(len(baskets))
    hits = np.isin(users[:, None] * stride + lists, users.repeat(sizes) * stride + np.concatenate(baskets))
    gains, found = 1 / np.log2(np.arange(k) + 2), hits.sum(axis=1)
    ndcg = hits @ gains[: hits.shape[1]] / np.cumsum(gains)[np.minimum(sizes, k) - 1]
    return np.stack([found > 0, found / k, found / sizes, ndcg], axis=1)


class _Cases(NamedTuple):
    block: UserBlock
    rows: np.ndarray  # the first of each user's next basket
    window: tuple[np.ndarray, np.ndarray]  # of all that came before
    baskets: list[np.ndarray]


class NextBaskets:
    """Each user's first basket among the `held_out` events, if something came before it.

    Args:
        timeline: The events.
        held_out: For each of them, whether it is held out.
        most_users: With more users, a fixed random sample of about this many is taken.
    """

    def __init__(self, timeline: Timeline, held_out: np.ndarray, most_users: float = np.inf) -> None:
        self._timeline, self._held_out, self._share = timeline, held_out, 1.0
        self._users = sum(len(cases.rows) for cases in self._cases())
        self._share = most_users / max(self._users, 1)

    def __bool__(self) -> bool:
        return self._users > 0

    def _cases(self, columns: tuple[str, ...] = ()) -> Iterator[_Cases]:
        for block in self._timeline.blocks(columns):
            taken = np.flatnonzero(block.of(self._held_out) & block.goals)
            rows = taken[np.unique(block.user_start[taken], return_index=True)[1]]
            starts, stops = block.window(rows, MAX_HISTORY_LENGTH)
            kept = (stops > starts) & (np.random.default_rng(block.first).random(len(rows)) < self._share)
            if kept.any():
                firsts = np.searchsorted(taken, rows := rows[kept])
                ends = np.searchsorted(block.basket_start[taken], rows, side="right")
                baskets = [np.unique(block.items[taken[a:b]]) for a, b in zip(firsts, ends, strict=True)]
                yield _Cases(block, rows, (starts[kept], stops[kept]), baskets)

    def of_lister(self, name: str, lister: Lister, k: int) -> tuple[dict[str, np.ndarray], pd.DataFrame]:
        """`top_metrics` of its lists under this name and of each source's own, and a row for each user.

        That row holds their `history`, `basket` and `list` as codes, and the `shortlist_recall`.
        """
        columns = tuple(column.name for column in lister.description.user_columns)
        items = pd.Index(self._timeline.catalog[0].to_pylist())
        codes = np.append(items.get_indexer(lister.catalog.names), -1)
        parts, users = [], []
        with progress("Measuring lists", int(self._users * min(self._share, 1))) as advance:
            for block, rows, window, baskets in self._cases(columns):
                request = BatchSource(block.batch(rows, columns, window=window))
                lists = Lists(*map(np.concatenate, zip(*lister.lists(request), strict=True)))
                each = [lists.items, *lists.by_source.transpose(1, 0, 2)]
                parts.append([top_metrics(codes[positions[:, :k]], baskets, k) for positions in each])
                facts = {
                    "history": [
                        block.counted_items[max(a, b - _EVENTS_KEPT) : b].copy()
                        for a, b in zip(*window, strict=True)
                    ],
                    "basket": baskets,
                    "list": list(codes[lists.items[:, :k]]),
                    "shortlist_recall": top_metrics(codes[lists.items], baskets, lister.length)[:, 2],
                }
                users.append(pd.DataFrame(facts))
                advance(len(rows))
        names = [name, *(f"{source} alone" for source in lister.sources)]
        return dict(zip(names, np.concatenate(parts, axis=1), strict=True)), pd.concat(
            users, ignore_index=True
        )

    def of_baselines(self, known: np.ndarray, k: int, exclude_seen: bool) -> dict[str, np.ndarray]:
        """The same for popularity among the `known` events and their latest tenth, and buy-again."""
        popular, lately = self._by_popularity(known)
        found: dict[str, list[np.ndarray]] = {name: [] for name in BASELINES}
        places = np.argsort(lately)
        for block, rows, _, baskets in self._cases():
            lists, had = np.full((len(found), len(rows), k), -1), block.had
            for user, row in enumerate(rows):
                earlier = np.arange(block.user_start[row], block.basket_start[row])
                own = _by_baskets(block, earlier[block.goals[earlier]], places)
                skipped = block.items[earlier[had[earlier]]] if exclude_seen else own[:0]
                again = np.concatenate([own[:k], _without(lately, own, k)])[:k]
                for place, items in enumerate(
                    (_without(popular, skipped, k), _without(lately, skipped, k), again)
                ):
                    lists[place, user, : len(items)] = items
            for name, each in zip(found, lists, strict=True):
                found[name].append(top_metrics(each, baskets, k))
        return {name: np.concatenate(parts) for name, parts in found.items() if parts}

    def _by_popularity(self, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def events() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for block in self._timeline.blocks():
                kept = block.of(known) & block.goals
                yield block.items[kept], block.times[kept]

        every = 1 + len(known) // 1_000_000
        sample = np.concatenate([times[::every] for _, times in events()])
        lately = np.quantile(sample, 1 - _RECENT_SHARE, method="lower") if len(sample) else 0
        counts = np.zeros((2, len(self._timeline.catalog)), np.int64)
        for items, times in events():
            np.add.at(counts[0], items, 1)
            np.add.at(counts[1], items[times >= lately], 1)
        return np.argsort(-counts[0], kind="stable"), np.lexsort(-counts)


def against_random_items(model: keras.Model, timeline: Timeline, events: np.ndarray) -> dict[str, float]:
    """The AUC of a sample of the events against random items, if the log has no label to measure by."""
    recipe, draws = timeline.recipe, np.random.default_rng(0).random(len(events), np.float32)
    events = events & (draws * events.sum() < _EVENTS_FOR_AUC)
    if not (recipe.negatives and events.any()):
        return {}
    outcomes = outcomes_of(model, EventRows(timeline, events, uniform_negatives), recipe)[recipe.label]
    with warnings.catch_warnings(action="ignore"):  # Users who have had every item have no negative.
        figures = summarize(outcomes, "binary", intervals=True)
    return {name: figure for name, figure in figures.items() if "auc" in name or name == "rows"}


def summarized(by_method: Mapping[str, np.ndarray], k: int) -> dict[str, dict[str, float]]:
    """Means over the users, and a 95% interval for the NDCG."""
    return {
        name: {
            **dict(zip(TOP_METRICS, figures.mean(axis=0).tolist(), strict=True)),
            "ndcg_low": float(figures[:, -1].mean() - Z * figures[:, -1].std() / len(figures) ** 0.5),
            "ndcg_high": float(figures[:, -1].mean() + Z * figures[:, -1].std() / len(figures) ** 0.5),
            "k": k,
            "users": len(figures),
        }
        for name, figures in by_method.items()
    }


def _by_baskets(block: UserBlock, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The distinct items of some events: by their number of baskets, then the latest, then their `places`."""
    pairs = np.unique(block.basket_start[rows] * len(places) + block.items[rows])[::-1]
    items, latest, counts = np.unique(pairs % len(places), return_index=True, return_counts=True)
    return items[np.lexsort((places[items], -(pairs[latest] // len(places)), -counts))]


def _without(ranking: np.ndarray, skipped: np.ndarray, k: int) -> np.ndarray:
    head = ranking[: k + len(skipped)]
    return head[(head[:, None] != skipped).all(axis=1)][:k]
